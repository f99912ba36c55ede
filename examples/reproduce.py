"""Repeat one of the paper's experiments: `python examples/reproduce.py degradation --epochs=12`. See --help."""

import sys

from keras_resnet.cli.main import main

if __name__ == "__main__":
    main(["reproduce", *sys.argv[1:]])
