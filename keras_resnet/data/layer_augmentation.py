"""Augmentation by Keras's layers, made a function of the step's seed."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_resnet.tasks import Task


class LazyRandAugment(keras.layers.RandAugment):
    """Runs the operations that were drawn. The stock layer runs all eleven each time, and keeps one result."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.equalization._custom_histogram_fixed_width = _histogram  # Keras's makes a pass for each bin.

    def transform_images(self, images: tf.Tensor, transformation: Any, training: bool = True) -> tf.Tensor:
        def transform(pictures: tf.Tensor, name: str, draws: Any) -> tf.Tensor:
            return tf.cast(getattr(self, name).transform_images(pictures, draws), self.compute_dtype)

        def apply_next(done: tf.Tensor, pictures: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            choices = [functools.partial(transform, pictures, *item) for item in transformation["transforms"].items()]
            return done + 1, tf.ensure_shape(tf.switch_case(transformation["layer_idxes"][done], choices), images.shape)

        if not training:
            return images
        return tf.while_loop(lambda done, _: done < self.num_ops, apply_next, (0, images))[1]


def _histogram(values: tf.Tensor, value_range: tuple[int, int], nbins: int) -> tf.Tensor:
    low, high = value_range
    bins = tf.clip_by_value(tf.cast((values - low) * (nbins - 1) / (high - low), tf.int32), 0, nbins - 1)
    return tf.ensure_shape(tf.math.bincount(tf.reshape(bins, [-1]), minlength=nbins), [nbins])


class LayerAugmentation:
    """Keras layers applied to a batch, with their random state set from the step's seed."""

    def __init__(self, name: str, layer: Callable[..., Any] | None, task: Task) -> None:
        self.task = task
        self.layers = [] if layer is None else [layer]
        self.mixers = []
        if name == "modern":
            self.layers.append(LazyRandAugment(value_range=(0, 255), dtype="float32"))
            self.mixers = [keras.layers.MixUp(0.2, dtype="float32"), keras.layers.CutMix(dtype="float32")]

    def __call__(self, pictures: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Labels come back as they are or, once images have been mixed, as rows of floats."""
        if not self.layers:
            return pictures, labels
        states = [
            variable
            for layer in (*self.layers, *self.mixers)
            for variable in getattr(layer, "variables", ())
            if variable.name == "seed_generator_state"
        ]
        seeds = tf.random.stateless_uniform([len(states) + 1, 2], seed, 0, 2**30, tf.int64)
        shape, pictures = pictures.shape, tf.cast(pictures, tf.float32)
        with keras.StatelessScope([(state, tf.cast(seeds[i], state.dtype)) for i, state in enumerate(states)]):
            for layer in self.layers:
                pictures = layer(pictures, training=True) if isinstance(layer, keras.Layer) else layer(pictures)
            if self.mixers:
                batch = {"images": pictures, "labels": self.task.dense(labels)}
                mixed = [mixer(dict(batch), training=True) for mixer in self.mixers]
                use_first = tf.equal(seeds[-1, 0] % 2, 0)
                pictures, labels = (tf.where(use_first, mixed[0][key], mixed[1][key]) for key in batch)
        return tf.ensure_shape(tf.cast(pictures, tf.float32), shape), labels
