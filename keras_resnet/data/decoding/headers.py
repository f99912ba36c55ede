"""Reading image headers with TensorFlow ops, so that it also happens inside an exported graph."""

from collections.abc import Callable

import tensorflow as tf

from keras_resnet.data.streams import as_written

UPRIGHT = 1
ORIENTATION_TAG = 0x0112
ABSENT = -1


def number(data: tf.Tensor, at: tf.Tensor | int, length: int, little_endian: bool = False) -> tf.Tensor:
    """The unsigned integer at a position. Bytes past the end count as zeros."""
    digits = tf.io.decode_raw(piece(data, at, length), tf.uint8, fixed_length=length)
    places = [256**i for i in range(length)]
    return tf.reduce_sum(tf.cast(digits, tf.int64) * (places if little_endian else places[::-1]))


def piece(data: tf.Tensor, at: tf.Tensor | int, length: tf.Tensor | int = -1) -> tf.Tensor:
    """`length` bytes from a position, or all the rest."""
    end = tf.cast(tf.strings.length(data), tf.int64)
    return tf.strings.substr(data, tf.minimum(tf.cast(at, tf.int64), end), tf.cast(length, tf.int64))


def _find(
    data: tf.Tensor, marker: bytes, first: int, marker_at: int, following: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """The position of the first segment that has `marker`, or ABSENT."""
    absent = tf.constant(ABSENT, tf.int64)

    def walk() -> tf.Tensor:
        end = tf.cast(tf.strings.length(data), tf.int64)
        (at,) = tf.while_loop(
            lambda at: (at < end) & tf.not_equal(piece(data, at + marker_at, len(marker)), marker),
            lambda at: (following(at),),
            (tf.constant(first, tf.int64),),
        )
        return tf.where(at < end, at, absent)

    # Most files lack the marker, and one search is far cheaper than the walk.
    parts = tf.raw_ops.StringSplitV2(input=data[tf.newaxis], sep=marker, maxsplit=1).values
    return tf.cond(tf.size(parts) > 1, walk, lambda: absent)


def _orientation_at(data: tf.Tensor, segment: tf.Tensor, header_length: int) -> tf.Tensor:
    return tf.cond(
        tf.equal(segment, ABSENT),
        lambda: tf.constant(UPRIGHT),
        lambda: _exif_orientation(piece(data, segment + header_length, 1 << 17)),
    )


def _exif_orientation(exif: tf.Tensor) -> tf.Tensor:
    """Orientation 1 to 8 from an EXIF block. A damaged block counts as upright, as in viewers."""
    exif = piece(exif, tf.where(tf.equal(piece(exif, 0, 4), b"Exif"), 6, 0))
    little = tf.equal(piece(exif, 0, 2), b"II")

    def field(at: tf.Tensor | int, length: int) -> tf.Tensor:
        return tf.where(little, number(exif, at, length, True), number(exif, at, length))

    directory = field(4, 4)
    stop = directory + 2 + 12 * field(directory, 2)
    (entry,) = tf.while_loop(
        lambda at: (at < stop) & tf.not_equal(field(at, 2), ORIENTATION_TAG),
        lambda at: (at + 12,),
        (directory + 2,),
    )
    is_long = tf.equal(field(entry + 2, 2), 4)
    value = tf.where(is_long, field(entry + 8, 4), field(entry + 8, 2))
    return tf.where((entry < stop) & (value >= 1) & (value <= 8), tf.cast(value, tf.int32), UPRIGHT)


@tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)  # Its loops would be slow eagerly.
@as_written
def jpeg_orientation(data: tf.Tensor) -> tf.Tensor:
    def following(at: tf.Tensor) -> tf.Tensor:
        kind = number(data, at, 2)
        is_padding = tf.equal(kind, 0xFFFF) | (kind < 0xFF00)
        after = tf.where(is_padding, at + 1, at + 2 + number(data, at + 2, 2))
        return tf.where(tf.equal(kind, 0xFFDA), tf.int64.max // 2, after)  # The pixels start there.

    return _orientation_at(data, _find(data, b"Exif\0\0", 2, 4, following), 10)


def _png_chunk(data: tf.Tensor, name: bytes) -> tf.Tensor:
    return _find(data, name, 8, 4, lambda at: at + 12 + number(data, at, 4))


def png_orientation(data: tf.Tensor) -> tf.Tensor:
    return _orientation_at(data, _png_chunk(data, b"eXIf"), 8)


def png_has_alpha(data: tf.Tensor) -> tf.Tensor:
    return (number(data, 25, 1) >= 4) | tf.not_equal(_png_chunk(data, b"tRNS"), ABSENT)


def png_is_deep(data: tf.Tensor) -> tf.Tensor:
    return tf.equal(piece(data, 0, 4), b"\x89PNG") & tf.equal(piece(data, 24, 1), b"\x10")


def png_size(data: tf.Tensor) -> tf.Tensor:
    return tf.stack([number(data, 20, 4), number(data, 16, 4)])


def _webp_chunk(data: tf.Tensor, name: bytes) -> tf.Tensor:
    return _find(data, name, 12, 0, lambda at: at + 8 + (number(data, at + 4, 4, True) + 1) // 2 * 2)


def webp_orientation(data: tf.Tensor) -> tf.Tensor:
    return _orientation_at(data, _webp_chunk(data, b"EXIF"), 8)


def webp_is_animated(data: tf.Tensor) -> tf.Tensor:
    return tf.equal(piece(data, 12, 4), b"VP8X") & tf.equal(number(data, 20, 1) // 2 % 2, 1)


def webp_first_frame(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A still WebP of an animation's first frame, and its (top, left). TensorFlow 2.20 crashes on the whole."""
    frame = tf.maximum(_webp_chunk(data, b"ANMF"), 0) + 8
    still_with_alpha = b"\x10\0\0\0"
    # The file once more at the end fills up the length that its header states.
    parts = [piece(data, 0, 20), still_with_alpha, piece(data, frame + 6, 6), piece(data, frame + 16), data]
    return tf.strings.join(parts), 2 * tf.stack([number(data, frame + 3, 3, True), number(data, frame, 3, True)])


def webp_size(data: tf.Tensor) -> tf.Tensor:
    kind, packed = piece(data, 12, 4), number(data, 21, 4, True)
    extended = tf.stack([number(data, 27, 3, True), number(data, 24, 3, True)]) + 1
    lossless = tf.stack([packed // 2**14, packed]) % 2**14 + 1
    lossy = tf.stack([number(data, 28, 2, True), number(data, 26, 2, True)]) % 2**14
    return tf.where(tf.equal(kind, b"VP8X"), extended, tf.where(tf.equal(kind, b"VP8L"), lossless, lossy))


def gif_size(data: tf.Tensor, at: tf.Tensor | int = 6) -> tf.Tensor:
    return tf.stack([number(data, at + 2, 2, True), number(data, at, 2, True)])


def gif_first_frame(data: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Two GIFs of the first frame alone, with its transparent colour made white and black, and that frame's size.

    TensorFlow would unpack every frame, and paint transparent pixels black.
    """

    def palette_length(flags_at: tf.Tensor | int) -> tf.Tensor:
        flags = number(data, flags_at, 1)
        return flags // 128 * 3 * tf.bitwise.left_shift(tf.constant(2, tf.int64), flags % 8)

    def after_blocks(start: tf.Tensor) -> tf.Tensor:
        (at,) = tf.while_loop(lambda at: number(data, at, 1) > 0, lambda at: (at + 1 + number(data, at, 1),), (start,))
        return at + 1

    def skip_extension(at: tf.Tensor, control: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return after_blocks(at + 2), tf.where(tf.equal(number(data, at + 1, 1), 0xF9), at, control)

    shared = palette_length(10)
    frame, control = tf.while_loop(
        lambda at, _: tf.equal(number(data, at, 1), 0x21),
        skip_extension,
        (13 + shared, tf.constant(ABSENT, tf.int64)),
    )
    own = palette_length(frame + 9)
    palette = piece(data, tf.where(own > 0, frame + 10, 13), tf.where(own > 0, own, shared))
    clear = 3 * number(data, control + 6, 1)
    has_clear = (control > 0) & tf.equal(number(data, control + 3, 1) % 2, 1) & (clear < tf.where(own > 0, own, shared))
    pixels = frame + 10 + own
    body = piece(data, pixels, after_blocks(pixels + 1) - pixels)

    def painted(colour: bytes) -> tf.Tensor:
        colours = tf.strings.join([piece(palette, 0, clear), colour, piece(palette, clear + 3)])
        colours = tf.where(has_clear, colours, palette)
        start = [piece(data, 0, 13), tf.where(own > 0, piece(data, 13, shared), colours), piece(data, frame, 10)]
        return tf.strings.join([*start, tf.where(own > 0, colours, b""), body, b";"])

    return [painted(b"\xff\xff\xff"), painted(b"\0\0\0")], gif_size(data, frame + 5)
