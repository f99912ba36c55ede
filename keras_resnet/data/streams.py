"""The tf.data settings that every pipeline here uses."""

import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

# Each call in flight may hold a whole photo. A few more than the cores keep those busy.
PARALLEL_READS = min(2 * (os.cpu_count() or 1), 64)


def no_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Our graph code uses tf.cond itself, and converting it would only cost seconds at start-up."""
    return tf.autograph.experimental.do_not_convert(function)


def ready(batches: tf.data.Dataset, rewrite: bool = True) -> tf.data.Dataset:
    """Prefetch, with buffers of a fixed size.

    Autotuning would let them grow to half of the machine's memory, and its sleeping thread holds
    up the end of an iteration for as long as a minute. `rewrite` lets TensorFlow optimise the graph,
    which for the decoder's takes a second.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = rewrite
    return batches.prefetch(2).with_options(options)
