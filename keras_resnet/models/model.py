"""The model class that builders return."""

import collections
import contextlib
import dataclasses
import re
import sys
import warnings
from collections.abc import Iterator
from os import PathLike
from typing import Any

import keras
from keras.src.models.functional import Functional
from keras.src.utils.naming import to_snake_case

from keras_resnet.architecture import MAX_BLOCKS
from keras_resnet.errors import InputError, some
from keras_resnet.models.heads import Classifier, notes_of
from keras_resnet.models.layers import ImageNormalization
from keras_resnet.models.walking import layers_of, walk_layers
from keras_resnet.weights.finding import read_weights_file
from keras_resnet.weights.weights import HEAD, Weights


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

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # Keras saves the graph only under this signature.
        with _deep_recursion():
            super().__init__(*args, **kwargs)

    def load_weights(self, filepath: str | PathLike[str], skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Load a Keras, `keras.applications` or timm file. On an error, nothing has changed."""
        weights = read_weights_file(filepath)
        copy_weights(weights, self, skip_mismatch=skip_mismatch)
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
        return notes_of(self)["class_names"]

    @property
    def pyramid_level_inputs(self) -> dict[str, str]:
        """The name of each stage's last layer, by pyramid level. keras-cv's tasks read this."""
        return _stage_outputs(self)


# The legacy .h5 format records a model's bare class name.
keras.saving.get_custom_objects()["ResNetModel"] = ResNetModel


def copy_weights(weights: Weights, model: keras.Model, *, head: bool = True, skip_mismatch: bool = False) -> None:
    """Check everything, then assign. With `head=False`, the model keeps its own head."""
    normalization = layers_of(model, ImageNormalization)[0]
    normalization.require_architecture(weights.architecture, f"The weights in {weights.source}")
    ours = {layer.name: layer for layer in walk_layers(model) if layer.weights}
    weights = dataclasses.replace(weights, arrays=_named_by_place(weights, model) | weights.arrays)
    if not head:
        ours.pop(HEAD, None)
    misfits = [name for name, layer in ours.items() if not _fits(layer, weights)]
    if misfits and not skip_mismatch:
        raise InputError(
            f"The weights in {weights.source} do not fit these layers: {some(misfits)}. "
            "For other classes, channels or tasks, pass them to a builder as weights=."
        )
    if misfits:
        warnings.warn(f"Skipped layers that {weights.source} does not fit: {some(misfits, 20)}.", stacklevel=3)
    for name in ours.keys() - misfits:
        ours[name].load_own_variables({str(number): array for number, array in enumerate(weights.arrays[name])})
        if isinstance(ours[name], Classifier):
            ours[name].adopt_notes(weights.head_notes)
    normalization.framing, normalization.pretrained = weights.framing, True
    normalization.trained_on = weights.trained_on


def _named_by_place(weights: Weights, model: keras.Model) -> dict[str, Any]:
    """The arrays that a sharded file knows only by their layer's class and its number within that class."""
    counts: collections.Counter[str] = collections.Counter()
    found = {}
    for layer in model.layers:
        kind = to_snake_case(type(layer).__name__)
        if arrays := weights.arrays.get(f"#{kind}_{counts[kind]}" if counts[kind] else f"#{kind}"):
            found[layer.name] = arrays
        counts[kind] += 1
    return found


def _fits(layer: keras.Layer, weights: Weights) -> bool:
    is_tasked = isinstance(layer, Classifier) and weights.activation is not None
    if is_tasked and layer.activation.__name__ not in ("linear", weights.activation):
        return False  # A softmax over tags or numbers would be nonsense.
    # Files hold a kernel with its LoRA update merged in.
    shapes = [tuple(weight.shape) for weight in layer.weights if not weight.name.startswith("lora_")]
    return shapes == [array.shape for array in weights.arrays.get(layer.name, [])]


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
