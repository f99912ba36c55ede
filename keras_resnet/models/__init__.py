"""Layers, blocks and builders, and the anatomy of any Keras model."""
