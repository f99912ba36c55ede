"""A way around a stall in oneDNN on CPUs without AVX-512.

For one float32 image and a kernel that is a variable, TensorFlow asks for a kernel layout that only oneDNN's reference
code takes there, at a thousandth of the speed. Two images get the usual code.
"""

from collections.abc import Callable
from typing import Any

import keras

from keras_resnet import hardware


def never_alone(function: Callable[[Any], Any], images: Any) -> Any:
    """`function(images)`. Where a single image would stall, it is computed beside a blank one."""
    if images.shape[0] not in (None, 1) or not hardware.stalls_on_single_images():
        return function(images)
    import tensorflow as tf

    def own_rows(x: tf.Tensor) -> tf.Tensor:
        rows = tf.slice(x, [0] * x.shape.rank, [count, *[-1] * (x.shape.rank - 1)])
        return tf.ensure_shape(rows, [images.shape[0], *x.shape[1:]])

    count = tf.shape(images)[0]
    company = tf.pad(images, [[0, tf.cast(count == 1, tf.int32)], [0, 0], [0, 0], [0, 0]])
    return keras.tree.map_structure(own_rows, function(tf.ensure_shape(company, [None, *images.shape[1:]])))


def protect_keras_convolutions() -> None:
    """This package turns oneDNN on for the whole process, so it must spare every model in it, not only its own."""
    if keras.backend.backend() != "tensorflow" or not hardware.onednn_lacks_avx512():
        return
    stock = keras.layers.Conv2D.convolution_op

    def convolution_op(layer: keras.layers.Conv2D, inputs: Any, kernel: Any) -> Any:
        return never_alone(lambda images: stock(layer, images, kernel), inputs)

    keras.layers.Conv2D.convolution_op = convolution_op
