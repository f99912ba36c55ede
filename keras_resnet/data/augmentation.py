"""Training-time augmentation, as plain functions of uniform draws, so that it can be replayed."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_resnet.data.views import PAPER_SIZE, framed, resample
from keras_resnet.framing import Framing

DRAWS = 8  # Per image: two for a window's place, two for its shape, one to flip, three for colour.
FLIP = 4
PADDINGS = {"pad-crop": 4, "shift": 2}
LEAST_SHRINK = 0.75
PAPER_SHORT_SIDES = (256, 480)
ASPECT_LIMIT = 4 / 3
# The principal components of ImageNet's RGB values in 0-1: a column for each, and their eigenvalues.
COLOUR_AXES = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
COLOUR_VALUES = np.array([0.2175, 0.0188, 0.0045])
COLOUR_NOISE = 0.1

Window = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # (picture's size, draws) -> window's size, for a square frame


def scale_jitter(size: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """The square that a 224 crop covers once the short side is scaled to between 256 and 480."""
    low, high = PAPER_SHORT_SIDES
    return tf.fill([2], tf.reduce_min(size) * PAPER_SIZE / (low + (high - low) * draws[2]))


def resized_crop(least_area: float) -> Window:
    def window(size: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        side = tf.sqrt(tf.reduce_prod(size) * (least_area + (1 - least_area) * draws[2]))
        stretch = ASPECT_LIMIT ** (draws[3] - 0.5)
        wanted = side * tf.stack([1 / stretch, stretch])
        return wanted * tf.minimum(1.0, tf.reduce_min(size / wanted))

    return window


# The augmentations that cut a window from the whole picture. The others start from the framed picture.
WINDOWS: dict[str, Window] = {
    "scale-jitter": scale_jitter,
    "light-crop": resized_crop(0.4),
    "resized-crop": resized_crop(0.08),
    "modern": resized_crop(0.08),
}
AUGMENTATIONS = ("none", "flip", "shrink", *PADDINGS, *WINDOWS)


def place_window(window: Window, size: tf.Tensor, draws: tf.Tensor, framing: Framing) -> tf.Tensor:
    """(top, left, height, width), inside the picture, and about as distorted in the frame as a test view is."""
    shape = tf.cast(framing.shape if framing.mode == "crop" else size, tf.float32)
    proportions = shape / tf.reduce_min(shape)
    wanted = window(tf.cast(size, tf.float32) / proportions, draws) * proportions
    extent = tf.clip_by_value(tf.cast(wanted + 0.5, tf.int32), 1, size)
    room = size - extent
    corner = tf.minimum(tf.cast(draws[:2] * tf.cast(room + 1, tf.float32), tf.int32), room)
    return tf.concat([corner, extent], axis=0)


def finish_window(name: str, crop: tf.Tensor, framing: Framing, draws: tf.Tensor) -> tf.Tensor:
    """Scale a window to the model's size, then flip it, and add the paper's colour noise."""
    target = tf.constant(framing.shape)

    def interpolate() -> tf.Tensor:
        scaled = tf.raw_ops.ResizeBilinear(images=crop[tf.newaxis], size=target, half_pixel_centers=True)
        return tf.cast(tf.squeeze(scaled, 0) + 0.5, tf.uint8)

    # Up to a halving, plain interpolation still reads every pixel, and is several times faster.
    skips_pixels = tf.reduce_any(tf.shape(crop)[:2] > 2 * target)
    if framing.mode == "fit":
        picture = framed(crop, framing, crop.shape[-1])
    else:
        picture = tf.cond(skips_pixels, lambda: resample(crop, target, tf.zeros(2), target), interpolate)
    picture = tf.ensure_shape(picture, [*framing.shape, crop.shape[-1]])
    picture = tf.cond(draws[FLIP] < 0.5, lambda: tf.reverse(picture, [1]), lambda: picture)
    if name == "scale-jitter" and crop.shape[-1] == 3:
        strengths = COLOUR_NOISE * tf.math.ndtri(tf.clip_by_value(draws[FLIP + 1 :], 1e-6, 1 - 1e-6))
        shift = tf.linalg.matvec(np.float32(255 * COLOUR_AXES * COLOUR_VALUES), strengths) + 0.5
        # Broadcasting along whole rows is much faster than along three channels.
        rows = tf.cast(tf.reshape(picture, [framing.shape[0], -1]), tf.float32) + tf.tile(shift, target[1:])
        picture = tf.reshape(tf.cast(tf.clip_by_value(rows, 0, 255), tf.uint8), picture.shape)
    return picture


def shift_and_flip(name: str, pictures: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Augment a batch of framed pictures. Every image has its own place, size and flip."""
    if name == "none":
        return pictures
    flipped = draws[:, FLIP : FLIP + 1] < 0.5
    if name == "flip":
        return tf.where(flipped[..., tf.newaxis, tf.newaxis], tf.reverse(pictures, [2]), pictures)
    padding = PADDINGS.get(name, 1)
    margins = [[0, 0], [padding, padding], [padding, padding], [0, 0]]
    padded = tf.pad(pictures, margins, "REFLECT" if name == "shift" else "CONSTANT")

    def sources(axis: int) -> tf.Tensor:
        """For each image and each place along the axis, the place in `padded` that it shows."""
        side, draw = pictures.shape[1 + axis], draws[:, axis : axis + 1]
        if name in PADDINGS:
            return tf.cast(draw * (2 * padding + 1), tf.int32) + tf.range(side)
        scale = 1 - (1 - LEAST_SHRINK) * draws[:, 2 + axis : 3 + axis]
        places = (tf.range(0.5, side) - draw * (1 - scale) * side) / scale
        return tf.clip_by_value(tf.cast(places + padding, tf.int32), 0, side + padding)

    columns = sources(1)
    columns = tf.where(flipped, columns[:, ::-1], columns)
    return tf.gather(tf.gather(padded, sources(0), axis=1, batch_dims=1), columns, axis=2, batch_dims=1)
