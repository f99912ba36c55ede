"""What a model is shown of a picture at test time. Evaluation, prediction and the export share it."""

from collections.abc import Sequence

import tensorflow as tf

from keras_resnet.errors import require_choice
from keras_resnet.framing import Framing

VIEWS = ("center", "10crop", "multiscale")
KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic", "lanczos": "lanczos3"}
PAPER_SIZE = 224
PAPER_TEST_SIDES = (224, 256, 384, 480, 640)
MAX_ASPECT = 4  # Of a longer picture, views other than the centre see the middle part.
LUMA = (0.299, 0.587, 0.114)


def resample(
    picture: tf.Tensor, scaled: tf.Tensor, corner: tf.Tensor, size: tf.Tensor, interpolation: str = "bilinear"
) -> tf.Tensor:
    """The window at `corner` of the picture scaled to `scaled`, antialiased as Pillow does it."""
    require_choice("interpolation", interpolation, KERNELS)
    window = tf.raw_ops.ScaleAndTranslate(
        images=picture[tf.newaxis],
        size=size,
        scale=tf.cast(scaled, tf.float32) / tf.cast(tf.shape(picture)[:2], tf.float32),
        translation=-tf.cast(corner, tf.float32),
        kernel_type=KERNELS[interpolation],
        antialias=True,
    )
    pixels = tf.cast(tf.clip_by_value(tf.squeeze(window, 0) + 0.5, 0, 255), tf.uint8)
    return tf.ensure_shape(pixels, [None, None, picture.shape[-1]])


def scaled_size(picture: tf.Tensor, cover: Sequence[int]) -> tf.Tensor:
    """The smallest size of the picture's proportions that covers (height, width)."""
    size = tf.cast(tf.shape(picture)[:2], tf.int64)
    return tf.cast(tf.maximum(size * cover[0] // size[0], size * cover[1] // size[1]), tf.int32)


def _middle(picture: tf.Tensor, scaled: tf.Tensor, most: Sequence[int], framing: Framing) -> tf.Tensor:
    size = tf.minimum(scaled, most)
    corner = tf.round(tf.cast(scaled - size, tf.float32) / 2)
    return resample(picture, scaled, corner, size, framing.interpolation)


def _whole(picture: tf.Tensor, cover: Sequence[int], framing: Framing, channels: int) -> tf.Tensor:
    most = [MAX_ASPECT * side for side in cover]
    return with_channels(_middle(picture, scaled_size(picture, cover), most, framing), channels)


def with_channels(pictures: tf.Tensor, channels: int) -> tf.Tensor:
    """Convert between grey and RGB where the model needs it."""
    if pictures.shape[-1] == channels:
        return pictures
    if channels == 3:
        return tf.repeat(pictures, 3, axis=-1)
    luma = tf.reduce_sum(tf.cast(pictures, tf.float32) * LUMA, axis=-1, keepdims=True)
    return tf.cast(luma + 0.5, tf.uint8)


def center(picture: tf.Tensor, framing: Framing, channels: int) -> tf.Tensor:
    def fit() -> tf.Tensor:
        return _middle(picture, scaled_size(picture, framing.cover), framing.shape, framing)

    if framing.crop_fraction >= 1:  # Small pictures usually are their own view.
        view = tf.cond(tf.reduce_all(tf.equal(tf.shape(picture)[:2], framing.shape)), lambda: picture, fit)
    else:
        view = fit()
    return tf.ensure_shape(with_channels(view, channels), [*framing.shape, channels])


def ten_crops(picture: tf.Tensor, framing: Framing, channels: int) -> list[tf.Tensor]:
    """One batch: the four corners and the centre, each also mirrored."""
    whole = _whole(picture, framing.cover, framing, channels)
    vertical, horizontal = ((slice(None, side), slice(-side, None)) for side in framing.shape)
    corners = [whole[rows, columns] for rows in vertical for columns in horizontal]
    return [_with_mirrors(tf.stack([*corners, center(picture, framing, channels)]))]


def scales(picture: tf.Tensor, framing: Framing, channels: int) -> list[tf.Tensor]:
    """A batch for each of the paper's test scales: the whole picture and its mirror image."""
    wholes = (_whole(picture, (side, side), framing, channels) for side in scale_sides(framing))
    return [_with_mirrors(whole[tf.newaxis]) for whole in wholes]


def scale_sides(framing: Framing) -> list[int]:
    return [side * framing.size // PAPER_SIZE for side in PAPER_TEST_SIDES]


def _with_mirrors(pictures: tf.Tensor) -> tf.Tensor:
    return tf.concat([pictures, tf.reverse(pictures, [2])], axis=0)
