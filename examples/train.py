"""Train a ResNet and export it: `python examples/train.py --strategy=mirrored`. See --help."""

import sys

from keras_resnet.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
