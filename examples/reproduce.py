"""Repeat one of the paper's experiments: `python examples/reproduce.py degradation --epochs=12`. See --help."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[:1] = ["keras-resnet", "reproduce"]
    runpy.run_module("keras_resnet", run_name="__main__")
