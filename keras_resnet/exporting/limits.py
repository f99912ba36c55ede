"""What one request may cost a server. It is judged from the files' headers, before anything is decoded."""

import math

import tensorflow as tf

from keras_resnet.data.decoding.graph import require
from keras_resnet.framing import Shape

PARALLEL_DECODES = 8
# Costs are in pixels of a PNG with transparency, which takes about 35 bytes for each while it is decoded.
MOST_AT_ONCE = 50_000_000
MOST_IN_REQUEST = 1_000_000_000
MOST_FRAMED_PIXELS = 1024 * 224**2


def require_batch(batch: tf.Tensor, shape: Shape) -> tf.Operation:
    most = max(PARALLEL_DECODES, MOST_FRAMED_PIXELS // math.prod(shape))
    return require(tf.shape(batch)[0] <= most, f"A request has at most {most:,} images. Send them in parts.")


def require_affordable(costs: tf.Tensor) -> list[tf.Operation]:
    return [
        require(
            tf.reduce_all(costs <= MOST_AT_ONCE),
            f"An image has more than {MOST_AT_ONCE:,} pixels, or four times that as a JPEG. Scale it down.",
        ),
        require(tf.reduce_sum(costs) <= MOST_IN_REQUEST, "The request's images have too many pixels. Send fewer."),
    ]


def fit_side_by_side(costs: tf.Tensor) -> tf.Tensor:
    """Whether any that are decoded at the same time cost no more than the largest image may."""
    largest = tf.math.top_k(costs, tf.minimum(PARALLEL_DECODES, tf.size(costs))).values
    return tf.reduce_sum(largest) <= MOST_AT_ONCE
