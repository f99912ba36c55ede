"""From a file's bytes to the picture that a viewer shows, with TensorFlow ops alone."""

import functools
from collections.abc import Callable

import tensorflow as tf

from keras_resnet.data.decoding import depth, headers
from keras_resnet.data.streams import as_written
from keras_resnet.framing import PixelRange

MAX_PIXELS = 200_000_000  # A "200 megapixel" phone makes 199.8 million.
JPEG_RATIOS = (1, 2, 4, 8)
JPEG_COST = 0.25  # A progressive one keeps six bytes for each pixel, however far it is shrunk.
JPEG_TRANSFORM = "INTEGER_ACCURATE"
# A JPEG is shrunk while decoding only as far as leaves this much for the proper filter to do.
RESAMPLING_MARGIN = 1.5
PALE = 32  # What is on average this close to white would vanish on it.
TOO_LARGE = f"The image has more than {MAX_PIXELS:,} pixels. Scale it down."


@functools.cache
def decoder(pixel_range: PixelRange) -> Callable[[tf.Tensor, tf.Tensor | int], tf.Tensor]:
    """A tf.function, so that its many branches are traced once, however many pipelines use it."""
    signature = [tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)]
    return tf.function(
        lambda data, side: as_written(decode)(data, side, pixel_range), input_signature=signature, autograph=False
    )


def decode(data: tf.Tensor, least_side: tf.Tensor, pixel_range: PixelRange) -> tf.Tensor:
    """Upright, opaque uint8 RGB from JPEG, PNG, GIF or WebP. Others are refused.

    A large JPEG comes out smaller, though with a short side of at least `least_side`.
    """
    kind = _format_of(data)
    picture, orientation = tf.switch_case(
        kind,
        [lambda: _jpeg(data, least_side), lambda: _png(data, pixel_range), lambda: _gif(data), lambda: _webp(data)],
    )
    return tf.ensure_shape(_upright(picture, orientation), [None, None, 3])


def _format_of(data: tf.Tensor) -> tf.Tensor:
    start = tf.strings.substr(data, 0, 4)
    kinds = tf.stack(
        [tf.io.is_jpeg(data), tf.equal(start, b"\x89PNG"), tf.equal(start, b"GIF8"), tf.equal(start, b"RIFF")]
    )
    message = "The bytes are not a JPEG, PNG, GIF or WebP file. Convert the image to one of these."
    with tf.control_dependencies([require(tf.reduce_any(kinds), message)]):
        return tf.argmax(tf.cast(kinds, tf.int32), output_type=tf.int32)


@as_written
def cost(data: tf.Tensor) -> tf.Tensor:
    """The pixels that its header states. A JPEG's count for less, since it is shrunk while it is decoded."""

    def pixels(size: Callable[[tf.Tensor], tf.Tensor], share: float = 1) -> Callable[[], tf.Tensor]:
        return lambda: share * tf.reduce_prod(tf.cast(size(data), tf.float32))

    others = map(pixels, (headers.png_size, headers.gif_size, headers.webp_size))
    return tf.switch_case(_format_of(data), [pixels(jpeg_size, JPEG_COST), *others])


def require(condition: tf.Tensor, message: str) -> tf.Operation:
    return tf.raw_ops.Assert(condition=condition, data=[message])


def _within_limit(data: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """`data`, available only once its stated size has been checked."""
    with tf.control_dependencies([require(tf.reduce_prod(tf.cast(size, tf.float64)) <= MAX_PIXELS, TOO_LARGE)]):
        return tf.identity(data)


def jpeg_size(data: tf.Tensor) -> tf.Tensor:
    return tf.io.extract_jpeg_shape(data)[:2]


def _jpeg(data: tf.Tensor, least_side: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    return stored_jpeg(data, jpeg_size(data), least_side), headers.jpeg_orientation(data)


def stored_jpeg(data: tf.Tensor, size: tf.Tensor, least_side: tf.Tensor | int) -> tf.Tensor:
    """Not yet turned upright."""
    data = _within_limit(data, size)
    room = tf.cast(tf.reduce_min(size), tf.float32) / (RESAMPLING_MARGIN * tf.cast(least_side, tf.float32))
    halvings = tf.reduce_sum(tf.cast(room >= JPEG_RATIOS[1:], tf.int32))
    decoders = [
        functools.partial(tf.io.decode_jpeg, data, channels=3, ratio=ratio, dct_method=JPEG_TRANSFORM)
        for ratio in JPEG_RATIOS
    ]
    return tf.switch_case(halvings, decoders)


def _png(data: tf.Tensor, pixel_range: PixelRange) -> tuple[tf.Tensor, tf.Tensor]:
    data = _within_limit(data, headers.png_size(data))

    def read(channels: int) -> tf.Tensor:
        def deep() -> tf.Tensor:
            values = tf.io.decode_png(data, channels, tf.uint16)
            opacity = depth.to_bytes(values[..., 3:], depth.SIXTEEN_BITS)
            return tf.concat([depth.to_bytes(values[..., :3], pixel_range), opacity], axis=-1)

        return tf.cond(headers.png_is_deep(data), deep, lambda: tf.io.decode_png(data, channels))

    # Asked for four channels, TensorFlow makes opaque images of under 8 bits nearly transparent.
    picture = tf.cond(headers.png_has_alpha(data), lambda: opaque(read(4)), lambda: read(3))
    return picture, headers.png_orientation(data)


def extent(data: tf.Tensor) -> tf.Tensor:
    """Of the values in a 16-bit PNG. NaN for other files."""
    return tf.cond(
        headers.png_is_deep(data),
        lambda: depth.extent_of(tf.io.decode_png(_within_limit(data, headers.png_size(data)), 3, tf.uint16)),
        lambda: tf.constant(depth.NO_EXTENT),
    )


def _gif(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    size = headers.gif_size(data)
    frames, frame_size = headers.gif_first_frame(_within_limit(data, size))
    message = "The GIF's first frame does not fill the picture. Convert it to PNG."
    with tf.control_dependencies([require(tf.reduce_all(tf.equal(size, frame_size)), message)]):
        on_white, on_black = map(tf.identity, frames)
    picture = _decode_still(on_white, 3)

    def with_transparency() -> tf.Tensor:
        is_solid = tf.equal(picture[..., :1], _decode_still(on_black, 3)[..., :1])
        return opaque(tf.concat([picture, 255 * tf.cast(is_solid, tf.uint8)], axis=-1))

    return tf.cond(tf.equal(on_white, on_black), lambda: picture, with_transparency), tf.constant(headers.UPRIGHT)


def _webp(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    size = headers.webp_size(data)

    def still(data: tf.Tensor) -> tf.Tensor:
        return _decode_still(_within_limit(data, headers.webp_size(data)), 0)

    def first_frame() -> tf.Tensor:
        frame, corner = headers.webp_first_frame(_within_limit(data, size))
        picture = still(frame)
        shape = tf.shape(picture, tf.int64)
        rgba = tf.pad(picture, [[0, 0], [0, 0], [0, 4 - shape[2]]], constant_values=255)
        return tf.pad(rgba, tf.pad(tf.stack([corner, size - corner - shape[:2]], axis=1), [[0, 1], [0, 0]]))

    picture = tf.cond(headers.webp_is_animated(data), first_frame, lambda: still(data))
    picture = tf.cond(tf.equal(tf.shape(picture)[-1], 4), lambda: opaque(picture), lambda: picture)
    return picture, headers.webp_orientation(data)


def _decode_still(data: tf.Tensor, channels: int) -> tf.Tensor:
    # Older servers know DecodeImage, and would refuse a whole model that names DecodeWebP.
    picture = tf.raw_ops.DecodeImage(contents=data, channels=channels, expand_animations=False)
    return tf.ensure_shape(picture, [None, None, None])


def opaque(rgba: tf.Tensor) -> tf.Tensor:
    """On white or, if all that there is to see is nearly white itself, on black."""
    colours, opacity = tf.cast(rgba[..., :3], tf.float32), tf.cast(rgba[..., 3:], tf.float32) / 255
    ink = (255 - tf.reduce_min(colours, axis=-1, keepdims=True)) * opacity
    # A white shape with a dark outline or mark is visible as it is.
    is_pale = (tf.reduce_sum(ink) < PALE * tf.reduce_sum(opacity)) & (tf.reduce_max(ink) < 3 * PALE)
    ground = tf.where(is_pale, 0.0, 255.0)
    return tf.cast(ground + 0.5 + (colours - ground) * opacity, tf.uint8)


def _upright(picture: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def turn() -> tf.Tensor:
        turned = tf.cond(orientation >= 5, lambda: tf.transpose(picture, [1, 0, 2]), lambda: picture)
        # For each orientation, whether rows and columns are then reversed.
        flips = [(0, 0), (0, 1), (1, 1), (1, 0)] * 2
        return tf.reverse(turned, tf.where(tf.gather(flips, orientation - 1))[:, 0])

    return tf.cond(tf.equal(orientation, headers.UPRIGHT), lambda: picture, turn)
