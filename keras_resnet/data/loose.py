"""Pictures as a program has them at hand: paths, bytes, PIL images and arrays."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_resnet.console import leave_out
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.decoding.pillow import Unreadable
from keras_resnet.data.images import Encoded, Images, Pixels
from keras_resnet.data.reading import FEW, MAX_FILE_BYTES, require_channels
from keras_resnet.data.sources.arrays import as_pixels
from keras_resnet.data.sources.tree import Folder
from keras_resnet.data.streams import PARALLEL_READS
from keras_resnet.errors import InputError, Location, local_path
from keras_resnet.framing import PixelRange

Picture = Path | bytes | Image.Image | np.ndarray


@dataclasses.dataclass(frozen=True)
class Loose:
    names: list[Any]  # A file's path, or else the place in the list.
    pictures: list[Picture]

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray) -> "Loose":
        return Loose([self.names[row] for row in rows], [self.pictures[row] for row in rows])


def gather(given: Any, channels: int, pixel_range: PixelRange | None) -> tuple[Loose | Images, bool]:
    """The pictures, and whether one was given by itself."""
    if hasattr(given, "__array__"):  # Tensors too.
        given = np.asarray(given)
    if isinstance(given, np.ndarray) and given.dtype.kind in "uifb":
        is_one = given.ndim < 3 or (given.ndim == 3 and (given.shape[-1] <= 4 or given.shape[-1] == channels))
        if not is_one:
            return _batch(given, channels, pixel_range), False
    else:
        is_one = isinstance(given, str | os.PathLike | bytes | bytearray | memoryview | Image.Image)
        is_one = is_one or hasattr(given, "read") or not hasattr(given, "__iter__")
    items = [given] if is_one else list(given)
    pictures = [picture for item in items for picture in _pictures_in(item, channels, pixel_range)]
    if items and not pictures:
        raise InputError(f"There are no images in {', '.join(map(str, items))}. Name some.")
    names = [str(picture) if isinstance(picture, Path) else row for row, picture in enumerate(pictures)]
    if len(pictures) > FEW and all(isinstance(picture, Path) for picture in pictures):
        return Encoded.of_files(list(map(str, names)), list(map(str, names))), False
    return Loose(names, pictures), is_one and not (isinstance(given, str | os.PathLike) and os.path.isdir(given))


def existing_path(name: Location) -> Path:
    if not (path := local_path("files", name)).exists():
        raise InputError(f"{path} does not exist. Name image files, or folders of them.")
    return path


def _batch(array: np.ndarray, channels: int, pixel_range: PixelRange | None) -> Loose | Pixels:
    if array.ndim == 3 and len(array) == channels == 3:
        raise InputError(
            f"An array of shape {array.shape} could be one picture with its channels first, or three grey ones. "
            "Put the channels last."
        )
    pixels = as_pixels(array, pixel_range)
    if len(pixels) > FEW and pixels.shape[-1] in (1, 3, channels):
        return Pixels(np.arange(len(pixels)).astype(object), pixels)
    return Loose(list(range(len(pixels))), [_from_pixels(picture, channels) for picture in pixels])


def _pictures_in(item: Any, channels: int, pixel_range: PixelRange | None) -> list[Picture]:
    if isinstance(item, str | os.PathLike):
        path = existing_path(item)
        if not path.is_dir():
            return [path]
        folder = Folder.read(str(path))
        leave_out("files that are not images", folder.all_others())
        return list(map(Path, folder.all_images()))
    if isinstance(item, Image.Image):
        return [item]
    if isinstance(item, bytes | bytearray | memoryview) or hasattr(item, "read"):
        return [bytes(item.read() if hasattr(item, "read") else item)]
    if not hasattr(item, "__array__"):
        raise InputError(f"A picture must be a path, bytes, a PIL image or an array; got {type(item).__name__}.")
    return [_from_pixels(as_pixels(np.asarray(item)[np.newaxis], pixel_range)[0], channels)]


def _from_pixels(picture: np.ndarray, channels: int) -> Picture:
    has_alpha = picture.shape[-1] in (2, 4) and channels in (1, 3)
    if has_alpha:
        return Image.fromarray(picture)
    require_channels(picture.shape[-1], channels)
    return picture


class Viewer:
    """Gives `view` of loose pictures. For many, it is traced once, so that a call costs only its arithmetic."""

    def __init__(self, view: Callable[[tf.Tensor], Sequence[tf.Tensor]], decoder: Decoder, for_many: bool) -> None:
        self.decoder, self.for_many = decoder, for_many
        self._view = view
        self._of_bytes = lambda data: view(decoder.in_graph(data))
        self._traced: dict[int | None, Callable[..., Any]] = {}  # By channels; None is for bytes.

    def __call__(self, pictures: list[Picture]) -> Iterator[Sequence[Any] | Unreadable]:
        if len(pictures) == 1:
            yield self._one(pictures[0])
            return
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            for start in range(0, len(pictures), 4 * PARALLEL_READS):
                yield from pool.map(self._one, pictures[start : start + 4 * PARALLEL_READS])

    def _one(self, picture: Picture) -> Sequence[Any] | Unreadable:
        try:
            if isinstance(picture, Path):
                if picture.stat().st_size > MAX_FILE_BYTES:
                    raise Unreadable("the file is larger than 2 GB")
                picture = picture.read_bytes()
            if isinstance(picture, bytes):
                with contextlib.suppress(tf.errors.OpError):
                    return self._run(None, picture)
            if not isinstance(picture, np.ndarray):
                picture = self.decoder.with_pillow(picture)
            return self._run(picture.shape[-1], picture)
        except Unreadable as error:
            return error
        except OSError as error:
            return Unreadable(error.strerror)

    def _run(self, channels: int | None, value: Any) -> Sequence[Any]:
        view = self._view if channels else self._of_bytes
        if self.for_many and channels not in self._traced:
            spec = tf.TensorSpec([None, None, channels], tf.uint8) if channels else tf.TensorSpec([], tf.string)
            self._traced[channels] = tf.function(view, autograph=False).get_concrete_function(spec)
        with tf.device("CPU"):
            return [part.numpy() for part in self._traced.get(channels, view)(tf.constant(value))]
