"""Going through a set of images once, in order, without losing sight of those that fail."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.console import log, progress
from keras_resnet.data import decoding, pillow, views
from keras_resnet.data.images import Encoded, Images, Pixels
from keras_resnet.data.pillow import Unreadable
from keras_resnet.data.streams import PARALLEL_READS, no_autograph, ready
from keras_resnet.errors import InputError
from keras_resnet.framing import Framing

MAX_FILE_BYTES = 2**31 - 1
CHUNK = 32


def read_encoded(
    images: Encoded,
    from_bytes: Callable[[tf.Tensor], Sequence[tf.Tensor]],
    from_picture: Callable[[tf.Tensor, bytes], Sequence[tf.Tensor]],
    least_side: int,
    chunk: int = CHUNK,
) -> Iterator[Sequence[Any] | Unreadable]:
    """For each image, what `from_bytes` makes of it or, if TensorFlow cannot decode it, `from_picture`."""
    read = images.reader()

    def retry(row: int) -> Sequence[Any] | Unreadable:
        try:
            if images.stamps[row, 0] > MAX_FILE_BYTES:
                raise Unreadable("the file is larger than 2 GB")
            data = images.read(row)
            return [part.numpy() for part in from_picture(tf.constant(pillow.decode(data, least_side)), data)]
        except Unreadable as error:
            return error
        except OSError as error:
            return Unreadable(error.strerror)
        except tf.errors.OpError as error:
            return Unreadable(error.message)

    rows = tf.data.Dataset.from_tensor_slices(np.flatnonzero(images.stamps[:, 0] <= MAX_FILE_BYTES))
    decoded = rows.map(no_autograph(lambda row: (row, *from_bytes(read(row)))), PARALLEL_READS)
    chunks = ready(decoded.ignore_errors().batch(chunk)).as_numpy_iterator()
    results = (result for columns in chunks for result in zip(*columns, strict=True))
    expected = 0
    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        for row, *result in itertools.chain(results, [(len(images),)]):
            for start in range(expected, row, PARALLEL_READS):
                yield from pool.map(retry, range(start, min(start + PARALLEL_READS, row)))
            if result:
                yield result
            expected = row + 1


def read_views(
    images: Images, view: Callable[[tf.Tensor], Sequence[tf.Tensor]], least_side: int, chunk: int = CHUNK
) -> Iterator[Sequence[Any] | Unreadable]:
    """`view` of each picture. Use `chunk=1` if its shapes vary."""
    if isinstance(images, Encoded):
        return read_encoded(
            images,
            lambda data: view(decoding.decode(data, least_side)),
            lambda picture, _: view(picture),
            least_side,
            chunk,
        )
    read = images.reader()
    viewed = tf.data.Dataset.range(len(images)).map(no_autograph(lambda row: tuple(view(read(row)))), PARALLEL_READS)
    chunks = ready(viewed.batch(chunk)).as_numpy_iterator()
    return (result for columns in chunks for result in zip(*columns, strict=True))


def read_centers(images: Images, framing: Framing, channels: int) -> Iterator[Sequence[Any] | Unreadable]:
    if is_framed(images, framing, channels):
        return zip(images.pixels, strict=True)  # type: ignore[union-attr]
    return read_views(images, lambda picture: [views.center(picture, framing, channels)], framing.short_side)


def is_framed(images: Images, framing: Framing, channels: int) -> bool:
    """Whether the pictures already are their own centre views."""
    shape = (*framing.shape, channels)
    return isinstance(images, Pixels) and images.pixels.shape[1:] == shape and framing.crop_fraction >= 1


def load_centers(images: Images, framing: Framing, channels: int) -> Pixels:
    """The centre views of images that have been checked, in memory."""
    if isinstance(images, Pixels) and is_framed(images, framing, channels):
        return images
    pixels = np.empty((len(images), *framing.shape, channels), np.uint8)
    with progress("Loading", len(images)) as bar:
        for row, result in enumerate(read_centers(images, framing, channels)):
            if isinstance(result, Unreadable):
                raise InputError(f"{images.names[row]} cannot be read: {result}.")
            pixels[row] = result[0]
            bar.update()
    return Pixels(images.names, images.labels, pixels)


def report_broken(broken: Sequence[tuple[str, Unreadable]], skip: bool) -> None:
    """Name every broken file: in an error or, when they are to be skipped, in the log."""
    if not broken:
        return
    listing = "".join(f"\n  {name}: {reason}" for name, reason in broken)
    count = f"{len(broken):,} file{'s' * (len(broken) > 1)}"
    if not skip:
        raise InputError(f"{count} cannot be read. Repair or remove them, or pass --skip_broken.{listing}")
    log.warning("Skipping %s that cannot be read:%s", count, listing)
