"""Augmentation by a layer or a function of the user's, made a function of the step's seed."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf


def apply_layer(layer: Callable[..., Any], pictures: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    states = [variable for variable in getattr(layer, "variables", ()) if variable.name == "seed_generator_state"]
    seeds = tf.random.stateless_uniform([len(states) + 1, 2], seed, 0, 2**30, tf.int64)
    given = tf.cast(pictures, tf.float32)
    with keras.StatelessScope([(state, tf.cast(seeds[i], state.dtype)) for i, state in enumerate(states)]):
        changed = layer(given, training=True) if isinstance(layer, keras.Layer) else layer(given)
    return tf.ensure_shape(tf.cast(changed, tf.float32), pictures.shape)
