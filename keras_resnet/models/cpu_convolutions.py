"""Exact rewrites of a convolution for training. oneDNN's filter gradient runs at half its forward rate or less."""

import functools
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from keras_resnet import hardware

# Outside these, the 3x3 rewrite's transposes cost what it saves.
WIDEST_MAP, LEAST_CHANNELS, LEAST_BATCH = 32, 128, 8

Operation = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def choose_convolution(
    x: tf.Tensor, kernel_shape: Sequence[int], strides: tuple[int, int], padding: str
) -> Operation | None:
    """A function of the input and the kernel, where one has been measured to beat the stock op."""
    # With AVX2 alone the rewrites lose, and with AMX oneDNN has another kernel for the filter gradient.
    if tf.config.get_visible_devices("GPU") or not hardware.cpu_has_bfloat16() or hardware.cpu_has_amx():
        return None
    if tuple(kernel_shape[:2]) == (1, 1):
        return functools.partial(pointwise, strides=strides)
    batch, height, width, channels = x.shape
    if (
        (*kernel_shape[:2], *strides, padding) == (3, 3, 1, 1, "same")
        and x.dtype == tf.bfloat16
        and None not in (height, width)
        and width <= WIDEST_MAP
        and channels >= LEAST_CHANNELS
        and (batch is None or batch >= LEAST_BATCH)
    ):
        return centred_3x3
    return None


def pointwise(x: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int]) -> tf.Tensor:
    """As a matmul, whose gradients are matmuls."""
    if strides != (1, 1):
        x = tf.nn.avg_pool2d(x, 1, strides, "VALID")
    channels, filters = kernel.shape[2:]
    rows = tf.reshape(x, [-1, channels]) @ tf.reshape(kernel, [channels, filters])
    return tf.reshape(rows, [*keras.ops.shape(x)[:3], filters])


def centred_3x3(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, tf.Tensor]]]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.nn.conv2d_transpose(upstream, kernel, tf.shape(x), 1), _filter_gradient(x, upstream)

        return tf.nn.conv2d(x, kernel, 1, "SAME"), gradients

    return convolve(x, tf.identity(kernel))  # Run eagerly, a custom gradient refuses to read a variable.


def _filter_gradient(x: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    """A forward convolution that has `upstream` for its kernel, and the batch for its channels.

    The input's channels lie along the width, a dilation apart, so that output rows are long.
    """
    batch, height, width, channels = keras.ops.shape(x)
    padded = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    columns = tf.transpose(tf.reshape(padded, [batch, (height + 2) * (width + 2) * channels]))
    sums = tf.raw_ops.Conv2D(
        input=tf.reshape(columns, [1, height + 2, (width + 2) * channels, batch]),
        filter=tf.transpose(upstream, [1, 2, 0, 3]),
        strides=[1, 1, 1, 1],
        padding="VALID",
        dilations=[1, 1, channels, 1],
    )
    return tf.reshape(sums, [3, 3, channels, upstream.shape[-1]])
