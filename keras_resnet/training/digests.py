"""Digests by which a resume knows the user's own objects again."""

import functools
import hashlib
import types
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_resnet.models.heads import NOTE_NAMES
from keras_resnet.models.walking import layers_of

INCIDENTAL = ("name", "dtype", "pretrained", *NOTE_NAMES)  # Parts of a layer's config that are not its function.
DEEPEST = 6


def digest(arrays: Iterable[np.ndarray]) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(array.tobytes())
    return total.hexdigest()[:16]


def describe(code: Any) -> dict[str, str] | None:
    """A name and a digest by which a resume knows a layer, loss or function again."""
    if code is None:
        return None
    name = code if isinstance(code, str) else getattr(code, "__qualname__", type(code).__name__)
    return {"name": name, "digest": hashlib.sha256(repr(_settings(code, DEEPEST)).encode()).hexdigest()[:16]}


def _settings(value: Any, depth: int) -> Any:
    """The plain values that make an object what it is, without the names and addresses that differ between starts."""
    if isinstance(value, str | int | float | None):
        return value
    if not depth:
        return None
    parts: Any = ()
    if isinstance(value, list | tuple):
        return [_settings(part, depth) for part in value]
    if isinstance(value, dict):
        return [(key, _settings(part, depth - 1)) for key, part in value.items() if key not in INCIDENTAL]
    if isinstance(value, keras.Layer):
        parts = [_layer_settings(layer) for layer in (value, *layers_of(value, keras.Layer))]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, types.FunctionType):
        named = (value.__globals__.get(name) for name in value.__code__.co_names)
        layers = [found for found in named if isinstance(found, keras.Layer | float)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        held = [cell for cell in cells if isinstance(cell, keras.Layer | float | int | str | types.FunctionType)]
        parts = [value.__code__.co_names, value.__code__.co_consts, value.__defaults__, layers, held]
    elif isinstance(value, keras.losses.Loss):
        parts = [getattr(value, "fn", None), getattr(value, "_fn_kwargs", None), _plain(vars(value))]
    return type(value).__name__, _settings(parts, depth - 1)


def _layer_settings(layer: keras.Layer) -> list[Any]:
    if isinstance(layer, keras.Model):  # Its layers and operations speak for it.
        return [type(node).__name__ for node in getattr(layer, "operations", ()) if not isinstance(node, keras.Layer)]
    try:
        config = {} if isinstance(layer, keras.layers.Lambda) else layer.get_config()
    except NotImplementedError:  # Its attributes may change as it runs, so only its type is known.
        config = {}
    return [type(layer).__name__, _plain(config), getattr(layer, "function", None)]


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    def is_plain(value: Any) -> bool:
        return all(map(is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, str | int | float)

    return {key: value for key, value in values.items() if not key.startswith("_") and is_plain(value)}
