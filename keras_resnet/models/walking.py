"""Finding layers in a model, however it is nested."""

from collections.abc import Iterator
from typing import TypeVar

import keras

LayerType = TypeVar("LayerType")


def walk_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Every layer in order, with nested models opened."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from walk_layers(layer)
        else:
            yield layer


def layers_of(model: keras.Layer, kind: type[LayerType] | tuple[type[LayerType], ...]) -> list[LayerType]:
    """In order and once each, including those inside a layer of the user's own."""
    found: dict[int, LayerType] = {}
    for layer in model._flatten_layers(include_self=False, recursive=False):
        matches = [layer] if isinstance(layer, kind) else []
        found |= {id(match): match for match in matches + layers_of(layer, kind)}
    return list(found.values())
