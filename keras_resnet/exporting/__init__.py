"""Serving signatures, and writing checked versions."""
