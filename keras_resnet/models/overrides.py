"""Changing how an existing model runs for the length of a block, without touching Keras's global state."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from keras_resnet.models.inspection import walk_layers

POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


@contextlib.contextmanager
def overriding(layers: Iterable[keras.Layer], attribute: str, value: Any) -> Iterator[None]:
    """Set an attribute of some layers for the length of a block."""
    before = [(layer, getattr(layer, attribute)) for layer in layers]
    try:
        for layer, _ in before:
            setattr(layer, attribute, value)
        yield
    finally:
        for layer, original in before:
            setattr(layer, attribute, original)


@contextlib.contextmanager
def intercepting(layers: Iterable[keras.Layer], hook: Callable[[keras.Layer, Any, Any], Any]) -> Iterator[None]:
    """Each layer's output becomes `hook(layer, input, output)`, however deeply the layer is nested."""

    def hooked(layer: keras.Layer) -> Callable[..., Any]:
        call = layer.call
        return lambda inputs, **kwargs: hook(layer, inputs, call(inputs, **kwargs))

    with contextlib.ExitStack() as stack:
        for layer in layers:
            stack.enter_context(overriding([layer], "call", hooked(layer)))
        yield


@contextlib.contextmanager
def computing_in(model: keras.Model, precision: str) -> Iterator[None]:
    """Feature maps are computed in `precision`; the pooling and the head stay in float32."""
    layers = [layer for layer in walk_layers(model) if not isinstance(layer, keras.layers.InputLayer)]
    spatial = [layer for layer in layers if len(keras.tree.flatten(layer.output)[0].shape) == 4]
    with (
        overriding(layers, "dtype_policy", "float32"),
        overriding(spatial, "dtype_policy", POLICIES[precision]),
    ):
        yield
