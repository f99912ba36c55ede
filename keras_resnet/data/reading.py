"""Going through a set of images once, in order, without losing sight of those that fail."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.console import log, progress
from keras_resnet.data import views
from keras_resnet.data.decoding import pillow
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.decoding.pillow import Unreadable
from keras_resnet.data.images import Encoded, Images, Pixels
from keras_resnet.data.streams import PARALLEL_READS, as_written, ready
from keras_resnet.errors import InputError, listed
from keras_resnet.framing import Framing

MAX_FILE_BYTES = 2**31 - 1
CHUNK = 32
FEW = 64  # For more images, a tf.data pipeline earns the half second that it takes to set up.
MOST_NAMED = 50
SIZE_SAMPLE = 64
IN_MEMORY_PIXELS, IN_MEMORY_BYTES = 64**2, 2**29  # Pictures this small are decoded once, if they fit in this.
STATISTICS_PIXELS = 2**26  # About how many pixels the mean and deviation are taken from.


def read_encoded(
    images: Encoded,
    from_bytes: Callable[[tf.Tensor], Sequence[tf.Tensor]],
    from_picture: Callable[[tf.Tensor, bytes], Sequence[tf.Tensor]],
    decoder: Decoder,
    chunk: int = CHUNK,
) -> Iterator[Sequence[Any] | Unreadable]:
    """For each image, what `from_bytes` makes of it or, if TensorFlow cannot decode it, `from_picture`."""

    def by_itself(row: int, has_failed: bool = False) -> Sequence[Any] | Unreadable:
        try:
            if images.stamps[row, 0] > MAX_FILE_BYTES:
                raise Unreadable("the file is larger than 2 GB")
            data = images.read(row)
            with tf.device("CPU"):
                if not has_failed:
                    with contextlib.suppress(tf.errors.OpError):
                        return [part.numpy() for part in from_bytes(tf.constant(data))]
                return [part.numpy() for part in from_picture(tf.constant(decoder.with_pillow(data)), data)]
        except Unreadable as error:
            return error
        except OSError as error:
            return Unreadable(error.strerror)
        except tf.errors.OpError as error:
            return Unreadable(error.message)

    def each_by_itself(rows: range, has_failed: bool) -> Iterator[Sequence[Any] | Unreadable]:
        for start in range(0, len(rows), chunk):
            yield from pool.map(by_itself, rows[start : start + chunk], itertools.repeat(has_failed))

    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        if len(images) <= FEW:
            yield from each_by_itself(range(len(images)), False)
            return
        rows = tf.data.Dataset.from_tensor_slices(np.flatnonzero(images.stamps[:, 0] <= MAX_FILE_BYTES))
        (singles, read), expected = images.each(rows.batch(CHUNK)), 0
        decoded = singles.map(as_written(lambda handle, row: (row, *from_bytes(read(handle)))), PARALLEL_READS)
        chunks = ready(decoded.ignore_errors().batch(chunk)).as_numpy_iterator()
        for row, *result in (result for columns in chunks for result in zip(*columns, strict=True)):
            if row > expected:
                yield from each_by_itself(range(expected, row), True)
            yield result
            expected = row + 1
        yield from each_by_itself(range(expected, len(images)), True)


def read_views(
    images: Images, view: Callable[[tf.Tensor], Sequence[tf.Tensor]], decoder: Decoder, shapes_vary: bool = False
) -> Iterator[Sequence[Any] | Unreadable]:
    """`view` of each picture."""
    chunk = 1 if shapes_vary else CHUNK
    if isinstance(images, Encoded):
        return read_encoded(
            images,
            lambda data: view(decoder.in_graph(data)),
            lambda picture, _: view(picture),
            decoder,
            chunk,
        )
    read = images.reader()
    viewed = tf.data.Dataset.range(len(images)).map(as_written(lambda row: tuple(view(read(row)))), PARALLEL_READS)
    chunks = ready(viewed.batch(chunk)).as_numpy_iterator()
    return (result for columns in chunks for result in zip(*columns, strict=True))


def read_framed(images: Images, framing: Framing, channels: int) -> Iterator[Sequence[Any] | Unreadable]:
    return read_views(images, *views.viewing("center", framing, channels))


def is_framed(images: Images, framing: Framing, channels: int) -> bool:
    """Whether the pictures already are as the model sees them."""
    shape = (*framing.shape, channels)
    return isinstance(images, Pixels) and images.pixels.shape[1:] == shape and framing.crop_fraction >= 1


def load_framed(images: Images, framing: Framing, channels: int) -> Pixels:
    """Images that have been checked, as the model sees them, in memory."""
    if isinstance(images, Pixels) and is_framed(images, framing, channels):
        return images
    pixels = np.empty((len(images), *framing.shape, channels), np.uint8)
    with progress("Loading", len(images)) as bar:
        for row, result in enumerate(read_framed(images, framing, channels)):
            if isinstance(result, Unreadable):
                raise InputError(f"{images.names[row]} cannot be read: {result}.")
            pixels[row] = result[0]
            bar.update()
    return Pixels(images.names, pixels)


def in_memory_if_small(images: Images, framing: Framing, channels: int) -> Images:
    pixels = math.prod(framing.shape)
    is_small = pixels <= IN_MEMORY_PIXELS and len(images) * pixels * channels <= IN_MEMORY_BYTES
    return load_framed(images, framing, channels) if is_small else images


def pixel_statistics(images: Images, framing: Framing, channels: int) -> list[np.ndarray]:
    """The mean and the deviation of each channel."""
    count = max(1, STATISTICS_PIXELS // math.prod(framing.shape))
    rows = np.sort(np.random.default_rng(0).permutation(len(images))[:count])
    pixels, levels = load_framed(images.take(rows), framing, channels).pixels, np.arange(256)
    histograms = [
        sum(np.bincount(part[..., channel].ravel(), minlength=256) for part in np.array_split(pixels, 64))
        for channel in range(channels)
    ]
    shares = np.array(histograms) / pixels[..., 0].size
    mean = shares @ levels
    return [mean, np.sqrt(np.maximum(shares @ levels**2 - mean**2, 1))]


def sample_sizes(images: Images) -> np.ndarray:
    """The (height, width) of a few images spread through the set."""
    if isinstance(images, Pixels):
        return np.array([images.pixels.shape[1:3]])
    sizes = []
    for row in np.unique(np.linspace(0, len(images) - 1, SIZE_SAMPLE).astype(int)):
        with contextlib.suppress(Unreadable, OSError):  # The full check names it.
            sizes.append(pillow.size_of(images.read(row)))
    return np.array(sizes or [Framing().shape])


def typical_side(sizes: np.ndarray) -> int:
    """The median short side."""
    return int(np.sort(sizes.min(axis=1))[len(sizes) // 2])


def require_channels(found: int, channels: int) -> None:
    if found != channels and {found, channels} != {1, 3}:
        raise InputError(f"The model takes {channels} channels, and the images have {found}. Make them agree.")


def report_broken(broken: Sequence[tuple[str, Unreadable]], skip: bool) -> None:
    """Name the broken files: in an error or, when they are to be skipped, in the log."""
    if not broken:
        return
    listing = listed([f"{name}: {reason}" for name, reason in broken], MOST_NAMED)
    count = f"{len(broken):,} file{'s' * (len(broken) > 1)}"
    if not skip:
        raise InputError(f"{count} cannot be read. Repair or remove them, or pass --skip_broken.{listing}")
    log.warning("Skipping %s that cannot be read:%s", count, listing)
