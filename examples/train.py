"""Train a ResNet and export it: `python examples/train.py --strategy=mirrored`. See --help."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[:1] = ["keras-resnet", "train"]
    runpy.run_module("keras_resnet", run_name="__main__")
