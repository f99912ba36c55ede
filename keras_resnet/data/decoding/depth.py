"""Pictures of more than 8 bits: the range of values that becomes 0-255, and the mapping itself."""

import numpy as np
import tensorflow as tf

from keras_resnet.framing import PixelRange

SIXTEEN_BITS: PixelRange = (0.0, 65535.0)
USUAL_TOPS = (1, 255, 1023, 4095, 16383, 65535)
STRAY_SHARE = 0.001  # Of a picture's pixels at either end, such as a sensor's hot ones.
EXTENT_SAMPLES = 2**14
NO_EXTENT = (np.nan, np.nan)


def to_bytes(values: tf.Tensor | np.ndarray, pixel_range: PixelRange) -> tf.Tensor:
    low, high = pixel_range
    levels = (tf.cast(values, tf.float32) - low) * (256 / (high - low))
    return tf.cast(tf.where(levels > 0, tf.minimum(levels, 255), 0.0), tf.uint8)  # NaN becomes black.


def extent_of(values: tf.Tensor | np.ndarray) -> tf.Tensor:
    """The lowest and the highest value, strays aside."""
    flat = tf.reshape(values, [-1])
    # A stride that meets every channel.
    sample = tf.cast(flat[:: tf.size(flat) // EXTENT_SAMPLES // 6 * 6 + 1], tf.float32)
    sample = tf.gather(sample, tf.where(tf.math.is_finite(sample))[:, 0])
    count = tf.cast(tf.math.ceil(STRAY_SHARE * tf.cast(tf.size(sample), tf.float32)), tf.int32)
    low, high = (tf.reduce_min(tf.math.top_k(side * sample, count).values) for side in (-1, 1))
    return tf.stack([-low, high])


def suitable_range(extents: np.ndarray) -> PixelRange | None:
    """For pictures with these extents. A sensor's whole range if they fill half of it, and otherwise their own."""
    extents = extents[np.isfinite(extents).all(axis=1)]
    if not len(extents):
        return None
    # A few odd pictures do not decide for the rest.
    low = float(np.quantile(extents[:, 0], 0.01, method="lower"))
    high = float(np.quantile(extents[:, 1], 0.99, method="higher"))
    top = next((top for top in USUAL_TOPS if high <= top), np.inf)
    if low >= 0 and high - low >= top / 2:
        return 0.0, float(top)
    return low, high if high > low else low + max(1.0, abs(low))
