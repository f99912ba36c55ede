"""A ResNet's first layer, which carries what is known about its weights; shortcut A; a pooling for probes."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_resnet.architecture import Architecture
from keras_resnet.errors import InputError
from keras_resnet.framing import Framing
from keras_resnet.weights.weights import NOTES_KEY, Preprocessing, decode_notes

ROOT_FLOOR = 1e-4  # It keeps the gradient finite.


def require_channels_last(shape: Sequence[int | None], layout: str) -> None:
    """`layout` is the one that the user works in."""
    first, channels = shape[0], shape[-1]
    is_picture = channels is not None and channels <= 4
    if not is_picture and (layout == "channels_first" or first in (1, 3) or channels is None):
        raise InputError(
            f"The input's shape must be (height, width, channels), with known channels; got {tuple(shape)}. "
            "channels_first is not supported: put the channels last."
        )


class NotesInWeights(keras.layers.Layer):
    """A layer whose notes travel in files that hold weights only."""

    def notes(self) -> dict[str, Any]:
        raise NotImplementedError

    def adopt_notes(self, notes: dict[str, Any]) -> None:
        raise NotImplementedError

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store[NOTES_KEY] = np.frombuffer(json.dumps(self.notes()).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        stored = {key: store[key] for key in store.keys()}  # noqa: SIM118 (a store is not iterable)
        if NOTES_KEY in stored:
            self.adopt_notes(decode_notes(stored.pop(NOTES_KEY)))
        super().load_own_variables(stored)


@keras.saving.register_keras_serializable("keras_resnet")
class ImageNormalization(NotesInWeights):
    """Maps pixels in 0-255 to `(x - mean) / std`, and records the architecture, the framing,
    whether the weights were loaded or trained, and on which images.

    A one-channel input broadcasts against three means, so grey pictures can use RGB weights.
    """

    def __init__(
        self,
        channels: int,
        architecture: dict[str, Any],
        framing: dict[str, Any],
        pretrained: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.channels = channels
        self.architecture = Architecture.of(**architecture)
        self.framing = Framing(**framing)
        self.pretrained = pretrained
        self.trained_on: str | None = None
        self.mean = self._statistic("mean", Preprocessing.mean)
        self.std = self._statistic("std", Preprocessing.std)
        self.built = True

    def _statistic(self, name: str, rgb: Sequence[float]) -> keras.Variable:
        values = 255 * (np.array(rgb) if self.channels == 3 else np.full(self.channels, np.mean(rgb)))
        initializer = keras.initializers.Constant(values)
        return self.add_weight(name=name, shape=values.shape, initializer=initializer, trainable=False, autocast=False)

    def call(self, images: Any) -> Any:
        images = keras.ops.cast(images, self.variable_dtype)
        if images.shape[-1] != self.channels:
            images = keras.ops.tile(images, (1, 1, 1, self.channels))
        # Broadcasting along whole rows is several times faster than along three channels.
        shape = keras.ops.shape(images)
        mean, scale = (keras.ops.tile(values, [shape[2]]) for values in (self.mean, 1 / self.std))
        rows = (keras.ops.reshape(images, (-1, shape[2] * self.channels)) - mean) * scale
        return keras.ops.reshape(keras.ops.cast(rows, self.compute_dtype), (-1, *shape[1:]))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*input_shape[:-1], self.channels)

    def notes(self) -> dict[str, Any]:
        return {**self._settings(), "trained_on": self.trained_on}  # That goes with the weights, and not to a clone.

    def _settings(self) -> dict[str, Any]:
        return {
            "channels": self.channels,
            "architecture": dataclasses.asdict(self.architecture),
            "framing": dataclasses.asdict(self.framing),
            "pretrained": self.pretrained,
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._settings()}

    def adopt_notes(self, notes: dict[str, Any]) -> None:
        self.require_architecture(Architecture.of(**notes["architecture"]), "These weights")
        self.framing = Framing(**notes["framing"])
        self.pretrained = notes.get("pretrained", True)
        self.trained_on = notes.get("trained_on")

    def require_architecture(self, of_weights: Architecture, source: str) -> None:
        if wrong := of_weights.contradictions(**dataclasses.asdict(self.architecture)):
            raise InputError(
                f"{source} cannot go into this model: it has {'; '.join(wrong)}. "
                "Pass them as weights= to the matching builder, without those options."
            )


@keras.saving.register_keras_serializable("keras_resnet")
class PaddedIdentity(keras.layers.Layer):
    """The paper's option A: take every `stride`-th pixel, and append channels of zeros."""

    def __init__(self, filters: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.stride = stride

    def call(self, x: Any) -> Any:
        if self.stride > 1:  # A one-pixel window is a strided slice, on a much faster kernel.
            x = keras.ops.average_pool(x, 1, self.stride, data_format="channels_last")
        return keras.ops.pad(x, [(0, 0), (0, 0), (0, 0), (0, self.filters - x.shape[-1])])

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        sides = (None if side is None else -(-side // self.stride) for side in input_shape[1:3])
        return (input_shape[0], *sides, self.filters)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": self.filters, "stride": self.stride}


@keras.saving.register_keras_serializable("keras_resnet")
class RootPooling(keras.layers.GlobalAveragePooling2D):
    """The square roots of the channels' means, at unit length. A few strong channels then cannot drown the rest."""

    def call(self, inputs: Any) -> Any:
        means = keras.ops.relu(super().call(inputs))
        return keras.ops.sqrt(means / (keras.ops.sum(means, axis=-1, keepdims=True) + ROOT_FLOOR) + ROOT_FLOOR**2)
