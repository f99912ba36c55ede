"""The tf.data settings that every pipeline here uses."""

import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import control_flow_util_v2

# Each call in flight may hold a whole photo. A few more than the cores keep those busy.
PARALLEL_READS = min(2 * (os.cpu_count() or 1), 64)

_being_traced: list[Callable[..., Any]] = []  # They nest, and threads may trace at once.


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """For graph code that runs once per image.

    It uses tf.cond itself, and AutoGraph would only cost seconds at start-up. Each branch stays a function:
    lowered to switches, as is TensorFlow's way, the branches that an image does not take would double its cost.
    """

    def traced(*arguments: Any) -> Any:
        _being_traced.append(function)
        control_flow_util_v2._DISABLE_LOWER_USING_SWITCH_MERGE = True
        try:
            return function(*arguments)
        finally:
            _being_traced.remove(function)
            control_flow_util_v2._DISABLE_LOWER_USING_SWITCH_MERGE = bool(_being_traced)

    return tf.autograph.experimental.do_not_convert(traced)


def ready(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Prefetch, with buffers of a fixed size.

    Autotuning would let them grow to half of the machine's memory, and its sleeping thread holds
    up the end of an iteration for as long as a minute.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.prefetch(2).with_options(options)
