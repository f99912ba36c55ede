"""Images that can be read in any order, which is what lets a run resume at any step."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from keras_resnet.data.streams import as_written
from keras_resnet.storage import tensorflow_can_open

WHOLE_FILE = -1


@dataclasses.dataclass(frozen=True)
class _Columns:
    names: np.ndarray  # What users know each image by. They stay the same if the data set moves.

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray | slice) -> Self:
        columns = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return dataclasses.replace(self, **columns)


@dataclasses.dataclass(frozen=True)
class Pixels(_Columns):
    """Pictures of one size, in memory."""

    pixels: np.ndarray

    @property
    def channels(self) -> int:
        return self.pixels.shape[-1]

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        with tf.device("CPU"):
            pixels = tf.constant(self.pixels)
        return lambda rows: tf.gather(pixels, rows)

    def each(self, plan: tf.data.Dataset) -> tuple[tf.data.Dataset, Callable[[tf.Tensor], tf.Tensor]]:
        """As for `Encoded`, with pictures in place of bytes."""
        return _with_handles(plan, lambda rows: rows), self.reader()


@dataclasses.dataclass(frozen=True)
class Encoded(_Columns):
    """Image files, by themselves or inside larger files such as TFRecords."""

    paths: np.ndarray
    offsets: np.ndarray  # Where the image starts, or WHOLE_FILE.
    stamps: np.ndarray  # Its size and its file's modification time, which tell whether a check still holds.
    scratch: object = None  # A temporary folder with the files, which lasts as long as something refers to it.

    channels = 3  # As they are decoded.

    @classmethod
    def of_files(cls, names: Sequence[str], paths: Sequence[str]) -> "Encoded":
        return cls(
            np.array(names, object),
            np.array(paths, object),
            np.full(len(paths), WHOLE_FILE),
            np.fromiter(map(stamp, paths), np.dtype((np.int64, 2)), len(paths)),
        )

    @classmethod
    def of_spans(
        cls, name: str, files: Sequence[str], numbers: np.ndarray, offsets: np.ndarray, lengths: np.ndarray
    ) -> "Encoded":
        """`numbers` say which of the files has each image."""
        times = np.array([stamp(path)[1] for path in files], np.int64)[numbers]
        return cls(
            numbered(name, len(numbers)), np.array(files, object)[numbers], offsets, np.stack([lengths, times], 1)
        )

    def each(self, plan: tf.data.Dataset) -> tuple[tf.data.Dataset, Callable[[tf.Tensor], tf.Tensor]]:
        """From batches of (rows, ...) to single (handle, row, ...), and the function from a handle to its bytes."""
        if (self.offsets == WHOLE_FILE).all() and all(map(tensorflow_can_open, self.paths)):
            with tf.device("CPU"):
                here = os.getcwd()  # A service's workers start elsewhere.
                paths = tf.constant([os.fsencode(os.path.join(here, path)) for path in self.paths], tf.string)
            return _with_handles(plan, lambda rows: tf.gather(paths, rows)), tf.io.read_file

        def read(rows: tf.Tensor) -> tf.Tensor:  # TensorFlow has no quick op for a part of a file.
            return tf.ensure_shape(tf.numpy_function(self._read_spans, [rows], tf.string), rows.shape)

        return _with_handles(plan, read), lambda data: data

    def _read_spans(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self.read(row) for row in rows.tolist()], object)

    def read(self, row: int) -> bytes:
        with open(self.paths[row], "rb", buffering=0) as file:
            if self.offsets[row] == WHOLE_FILE:
                return file.read()
            file.seek(self.offsets[row])
            return file.read(self.stamps[row, 0])

    def place(self, row: int) -> str:
        return self.paths[row] if self.offsets[row] == WHOLE_FILE and self.scratch is None else self.names[row]


Images = Pixels | Encoded


def _with_handles(plan: tf.data.Dataset, handles: Callable[[tf.Tensor], tf.Tensor]) -> tf.data.Dataset:
    return plan.map(as_written(lambda rows, *rest: (handles(rows), rows, *rest))).prefetch(1).unbatch()


def numbered(name: str, count: int) -> np.ndarray:
    return np.array([f"{name}[{row}]" for row in range(count)], object)


def stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:  # A dangling link, say. Reading it will report that.
        return 0, 0
    return status.st_size, status.st_mtime_ns
