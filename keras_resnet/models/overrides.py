"""Changing how an existing model runs for the length of a block, without touching Keras's global state."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from keras_resnet.models.walking import layers_of

POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


@contextlib.contextmanager
def overriding(layers: Iterable[keras.Layer], attribute: str, value: Any) -> Iterator[None]:
    """Set an attribute of some layers for the length of a block."""
    before = [(layer, getattr(layer, attribute, None), attribute in vars(layer)) for layer in layers]
    try:
        for layer, _, _ in before:
            setattr(layer, attribute, value)
        yield
    finally:
        for layer, original, was_own in before:
            if was_own or attribute not in vars(layer):
                setattr(layer, attribute, original)
            else:  # It hid a method, or nothing.
                del vars(layer)[attribute]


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
    """Feature maps are computed in `precision`; the pooling, the head and the user's own code stay in float32."""
    layers = [
        layer
        for layer in layers_of(model, keras.Layer)
        if not isinstance(layer, keras.Model | keras.layers.InputLayer) and layer.quantization_mode is None
    ]
    with (
        overriding(layers, "dtype_policy", "float32"),
        overriding(filter(_takes_half_precision, layers), "dtype_policy", POLICIES[precision]),
    ):
        yield


def _takes_half_precision(layer: keras.Layer) -> bool:
    module = type(layer).__module__
    is_known = module.startswith(("keras.", "keras_resnet.")) and not isinstance(layer, keras.layers.Lambda)
    if not is_known or "preprocessing" in module or not layer._inbound_nodes:
        return False
    return len(keras.tree.flatten(layer.output)[0].shape) == 4
