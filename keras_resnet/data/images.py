"""Images that can be read in any order, which is what lets a run resume at any step."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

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


@dataclasses.dataclass(frozen=True)
class Encoded(_Columns):
    """Image files, or records in TFRecord files."""

    paths: np.ndarray
    offsets: np.ndarray  # Where the record starts, or WHOLE_FILE.
    stamps: np.ndarray  # Size and modification time, which tell whether a check still holds.
    record_key: str | None = None  # The feature that holds a record's image.

    channels = 3  # As they are decoded.

    @classmethod
    def of_files(cls, names: Sequence[str], paths: Sequence[str]) -> "Encoded":
        return cls(
            np.array(names, object),
            np.array(paths, object),
            np.full(len(paths), WHOLE_FILE),
            np.fromiter(map(stamp, paths), np.dtype((np.int64, 2)), len(paths)),
        )

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        with tf.device("CPU"):
            paths = tf.constant([os.fsencode(path) for path in self.paths], tf.string)
            offsets = tf.constant(self.offsets)
        return lambda row: self._read(tf.gather(paths, row), tf.gather(offsets, row))

    def read(self, row: int) -> bytes:
        if self.offsets[row] == WHOLE_FILE:
            with open(self.paths[row], "rb") as file:
                return file.read()
        return self._record(tf.constant(self.paths[row]), tf.constant(self.offsets[row])).numpy()

    def _read(self, path: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
        if self.record_key is None:
            return tf.io.read_file(path)
        return tf.cond(offset < 0, lambda: tf.io.read_file(path), lambda: self._record(path, offset))

    def _record(self, path: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
        spec = {"output_types": [tf.string], "output_shapes": [[]]}
        records = tf.raw_ops.TFRecordDatasetV2(filenames=path, compression_type="", buffer_size=0, byte_offsets=offset)
        first = tf.raw_ops.TakeDataset(input_dataset=records, count=1, **spec)
        (record,) = tf.raw_ops.DatasetToSingleElement(dataset=first, **spec)
        feature = {self.record_key: tf.io.FixedLenFeature([], tf.string)}
        return tf.io.parse_single_example(record, feature)[self.record_key]


Images = Pixels | Encoded


def stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:  # A dangling link, say. Reading it will report that.
        return 0, 0
    return status.st_size, status.st_mtime_ns
