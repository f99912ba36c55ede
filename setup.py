"""The metadata is in pyproject.toml."""

from setuptools import setup

# The usual build/ would collide with Bazel's BUILD on a disk that ignores case.
setup(options={"build": {"build_base": ".build"}})
