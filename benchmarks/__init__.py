"""keras_resnet against its peers. Run `python -m benchmarks --help` in a checkout."""
