"""Questions about any model that contains a ResNet, such as a user's own head on one of ours."""

import dataclasses
from collections.abc import Iterator
from typing import TypeVar

import keras

from keras_resnet.errors import InputError
from keras_resnet.framing import Framing
from keras_resnet.models.layers import Classifier, ImageNormalization

LayerType = TypeVar("LayerType")


def walk_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Every layer in order, with nested models opened."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from walk_layers(layer)
        else:
            yield layer


def layers_of(model: keras.Model, kind: type[LayerType]) -> list[LayerType]:
    return [layer for layer in walk_layers(model) if isinstance(layer, kind)]


def head_of(model: keras.Model) -> keras.layers.Dense:
    dense = layers_of(model, keras.layers.Dense)
    if not dense:
        raise InputError(
            f"The model {model.name!r} has no Dense layer to classify with. "
            "Build it with include_top=True, or add pooling and a Dense head."
        )
    return dense[-1]


def class_names_of(model: keras.Model) -> list[str] | None:
    dense = layers_of(model, keras.layers.Dense)
    if dense and isinstance(dense[-1], Classifier) and dense[-1].class_names is not None:
        return list(dense[-1].class_names)
    return None


def framing_of(model: keras.Model) -> Framing:
    """The framing that the weights came with, at the model's input size if that is fixed."""
    found = layers_of(model, ImageNormalization)
    framing = found[0].framing if found else Framing()
    height, width, _ = input_shape_of(model)
    if height and width:
        return dataclasses.replace(framing, size=height, width=None if width == height else width)
    return framing


def input_shape_of(model: keras.Model) -> tuple[int | None, int | None, int]:
    inputs = getattr(model, "inputs", None) if isinstance(model, keras.Model) else None
    if not inputs or len(inputs) != 1 or len(inputs[0].shape) != 4 or len(model.outputs) != 1:
        raise InputError(
            "model must be a functional or Sequential Keras model with one output and one "
            f"keras.Input((height, width, channels)); got {model!r}."
        )
    return inputs[0].shape[1:]


def output_activation(model: keras.Model) -> str:
    """The name of the function that the model applies last, such as "softmax" or "linear"."""
    for layer in reversed(list(walk_layers(model))):
        if isinstance(layer, keras.layers.Softmax):
            return "softmax"
        name = getattr(getattr(layer, "activation", None), "__name__", "linear")
        if name != "linear" or isinstance(layer, keras.layers.Dense):
            return name
    return "linear"


def puts_out_logits(model: keras.Model) -> bool:
    return output_activation(model) != "softmax"
