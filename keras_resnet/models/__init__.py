"""Layers, blocks, builders and pretrained weights. They run on every Keras backend."""
