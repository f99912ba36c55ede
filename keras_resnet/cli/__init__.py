"""The `keras-resnet` command: flags and printing."""
