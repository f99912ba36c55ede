"""The model class that builders return."""

import contextlib
import re
import sys
from collections.abc import Iterator
from os import PathLike
from typing import Any

import keras
from keras.src.models.functional import Functional

from keras_resnet.errors import InputError
from keras_resnet.models.architecture import MAX_BLOCKS
from keras_resnet.models.inspection import class_names_of
from keras_resnet.models.layers import ImageNormalization
from keras_resnet.models.weight_files import read_weights_file


@contextlib.contextmanager
def _deep_recursion() -> Iterator[None]:
    """Keras maps a graph with one Python frame per layer, and ResNet-1202 has 4,200 in a row."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 20 * MAX_BLOCKS)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@keras.saving.register_keras_serializable("keras_resnet")
class ResNetModel(Functional):
    """A functional model that refuses weights of another variant."""

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        with _deep_recursion():
            super().__init__(inputs, outputs, name, **kwargs)

    def load_weights(self, filepath: str | PathLike[str], skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Load a Keras, `keras.applications` or timm file. On an error, nothing has changed."""
        weights = read_weights_file(filepath)
        weights.copy_to(self, skip_mismatch=skip_mismatch)
        if weights.has_optimizer and self.compiled:
            super().load_weights(filepath, skip_mismatch=skip_mismatch, **kwargs)

    @property
    def input_spec(self) -> keras.InputSpec:
        # The network is convolutional up to its pooling, so its input's size is only a default.
        if isinstance(self.layers[1], ImageNormalization):
            return keras.InputSpec(ndim=4, axes={-1: self.inputs[0].shape[-1]})
        return Functional.input_spec.fget(self)

    @input_spec.setter
    def input_spec(self, value: Any) -> None:
        Functional.input_spec.fset(self, value)

    @property
    def class_names(self) -> list[str] | None:
        return class_names_of(self)

    @property
    def pyramid_level_inputs(self) -> dict[str, str]:
        """The name of each stage's last layer, by pyramid level. keras-cv's tasks read this."""
        return _stage_outputs(self)


def _stage_outputs(model: keras.Model) -> dict[str, str]:
    matches = (re.fullmatch(r"conv(\d+)_block\d+_out", layer.name) for layer in model.layers)
    return {f"P{match[1]}": match[0] for match in matches if match}


def feature_pyramid(model: keras.Model) -> keras.Model:
    """A model that shares `model`'s weights and puts out each stage's map: `{"P2": ..., "P5": ...}`."""
    levels = _stage_outputs(model)
    if not levels:
        raise InputError(f"feature_pyramid needs the ResNet itself; {model.name!r} has no residual stages.")
    outputs = {level: model.get_layer(name).output for level, name in levels.items()}
    return ResNetModel(model.input, outputs, name=f"{model.name}_pyramid")
