"""What a model is shown of a picture at test time. Evaluation, prediction and the export share it."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.errors import require_choice
from keras_resnet.framing import Framing

VIEWS = ("center", "mirror", "10crop", "multiscale")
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


def _all_of(picture: tf.Tensor, shape: Sequence[int], framing: Framing) -> tf.Tensor:
    """The whole picture in that shape: stretched, or in its own proportions on black."""
    frame = size = tf.constant(shape)
    if framing.mode == "fit":
        own = tf.cast(tf.shape(picture)[:2], tf.float32)
        size = tf.clip_by_value(tf.cast(own * tf.reduce_min(shape / own) + 0.5, tf.int32), 1, frame)
    scaled = resample(picture, size, tf.zeros(2), size, framing.interpolation)
    before = (frame - size) // 2
    margins = tf.pad(tf.stack([before, frame - size - before], axis=1), [[0, 1], [0, 0]])
    return tf.ensure_shape(tf.pad(scaled, margins), [*shape, picture.shape[-1]]) if framing.mode == "fit" else scaled


def _enlarged(picture: tf.Tensor, cover: Sequence[int], framing: Framing, channels: int) -> tf.Tensor:
    """The picture at a size that covers `cover`, in the proportions that the model knows."""
    if framing.mode != "crop":
        return with_channels(_all_of(picture, cover, framing), channels)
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


def framed(picture: tf.Tensor, framing: Framing, channels: int) -> tf.Tensor:
    def fit() -> tf.Tensor:
        if framing.mode != "crop":
            return _all_of(picture, framing.shape, framing)
        return _middle(picture, scaled_size(picture, framing.cover), framing.shape, framing)

    if framing.crop_fraction >= 1:  # Small pictures usually are their own view.
        view = tf.cond(tf.reduce_all(tf.equal(tf.shape(picture)[:2], framing.shape)), lambda: picture, fit)
    else:
        view = fit()
    return tf.ensure_shape(with_channels(view, channels), [*framing.shape, channels])


def viewing(views: str, framing: Framing, channels: int) -> tuple[Callable[[tf.Tensor], list[tf.Tensor]], Decoder]:
    """The function that gives one of `VIEWS`, and the decoder that gives it enough detail."""
    side = max(scale_shapes(framing)[-1]) if views == "multiscale" else framing.short_side
    several = {"mirror": mirrored, "multiscale": scales, "10crop": ten_crops}.get(views)

    def view(picture: tf.Tensor) -> list[tf.Tensor]:
        return several(picture, framing, channels) if several else [framed(picture, framing, channels)]

    return view, Decoder(side, framing.pixel_range)


def mirrored(picture: tf.Tensor, framing: Framing, channels: int) -> list[tf.Tensor]:
    return [_with_mirrors(framed(picture, framing, channels)[tf.newaxis])]


def ten_crops(picture: tf.Tensor, framing: Framing, channels: int) -> list[tf.Tensor]:
    """One batch: the four corners and the centre, each also mirrored."""
    whole = _enlarged(picture, framing.cover, framing, channels)
    vertical, horizontal = ((slice(None, side), slice(-side, None)) for side in framing.shape)
    corners = [whole[rows, columns] for rows in vertical for columns in horizontal]
    return [_with_mirrors(tf.stack([*corners, framed(picture, framing, channels)]))]


def scales(picture: tf.Tensor, framing: Framing, channels: int) -> list[tf.Tensor]:
    """A batch for each of the paper's test scales: the whole picture and its mirror image."""
    wholes = (_enlarged(picture, shape, framing, channels) for shape in scale_shapes(framing))
    return [_with_mirrors(whole[tf.newaxis]) for whole in wholes]


def scale_shapes(framing: Framing) -> list[list[int]]:
    return [[side * scale // PAPER_SIZE for side in framing.shape] for scale in PAPER_TEST_SIDES]


def _with_mirrors(pictures: tf.Tensor) -> tf.Tensor:
    return tf.concat([pictures, tf.reverse(pictures, [2])], axis=0)
