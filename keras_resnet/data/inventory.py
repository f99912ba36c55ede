"""Checking every image once before training, and remembering what was found.

Files that would be slow or awkward in every epoch (large, rotated, or readable only by Pillow) get
a small upright copy, which training reads instead.
"""

import dataclasses
import hashlib
import itertools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.console import progress
from keras_resnet.data import views
from keras_resnet.data.decoding import graph as decoding
from keras_resnet.data.decoding import headers
from keras_resnet.data.decoding.pillow import Unreadable
from keras_resnet.data.examples import Examples
from keras_resnet.data.images import WHOLE_FILE, Encoded, Pixels
from keras_resnet.data.reading import read_encoded
from keras_resnet.errors import some
from keras_resnet.storage import replacing

ENTRY = np.dtype([("stamp", np.int64, 2), ("digest", np.uint64), ("label", np.int32), ("copied", bool)])
COPY_QUALITY = 95


@dataclasses.dataclass(frozen=True)
class Inventory:
    """The readable images of a data set, by name."""

    names: list[str]
    entries: np.ndarray

    @classmethod
    def load(cls, path: Path) -> "Inventory":
        """It only saves time, so a missing or damaged file counts as an empty one."""
        try:
            with np.load(path) as saved:
                return cls(saved["names"].tobytes().decode(errors="surrogateescape").split("\0"), saved["entries"])
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            return cls([], np.zeros(0, ENTRY))

    def save(self, path: Path) -> None:
        names = np.frombuffer("\0".join(self.names).encode(errors="surrogateescape"), np.uint8)
        with replacing(path) as partial:
            np.savez(partial, names=names, entries=self.entries)

    def __add__(self, other: "Inventory") -> "Inventory":
        return Inventory(self.names + other.names, np.concatenate([self.entries, other.entries]))

    def fingerprint(self) -> str:
        """Of contents, labels and order. Moving or touching the files does not change it."""
        return hashlib.sha256(self.entries["digest"].tobytes() + self.entries["label"].tobytes()).hexdigest()[:32]

    def rows_of(self, names: np.ndarray | list[str]) -> np.ndarray:
        """Each name's row, or -1."""
        row_of = {name: row for row, name in enumerate(self.names)}
        return np.fromiter((row_of.get(name, -1) for name in names), np.int64, len(names))

    def changes_since(self, earlier: "Inventory") -> str:
        rows = earlier.rows_of(self.names)
        kept = np.flatnonzero(rows >= 0)
        now, then = self.entries[kept], earlier.entries[rows[kept]]
        changes = {
            "added": [self.names[row] for row in np.flatnonzero(rows < 0)],
            "removed": [earlier.names[row] for row in np.flatnonzero(self.rows_of(earlier.names) < 0)],
            "changed": [self.names[row] for row in kept[now["digest"] != then["digest"]]],
            "relabelled": [self.names[row] for row in kept[now["label"] != then["label"]]],
        }
        found = "; ".join(f"{kind} {some(names, 3)}" for kind, names in changes.items() if names)
        return found or "the images are in another order or split"


@dataclasses.dataclass(frozen=True)
class Checked:
    examples: Examples  # Without the broken ones, and with ids and copies.
    inventory: Inventory
    broken: list[tuple[str, Unreadable]]


def check(examples: Examples, known: Inventory, copies: Path | None, copy_side: int) -> Checked:
    """Decode the images that `known` does not vouch for. With no `copies` folder, none are made."""
    images, targets = examples.images, examples.targets
    labels = targets if targets.ndim == 1 else [zlib.crc32(row.tobytes()) >> 1 for row in targets]
    entries = np.zeros(len(images), ENTRY)
    if isinstance(images, Pixels):
        entries["digest"], entries["label"] = [_digest(picture.tobytes()) for picture in images.pixels], labels
        return Checked(Examples(images, targets, entries["digest"]), Inventory(images.names.tolist(), entries), [])

    def copy_of(row: np.integer) -> str:
        return f"{copies}/{entries['digest'][row]:016x}-{copy_side}"

    rows = known.rows_of(images.names)
    entries[rows >= 0] = known.entries[rows[rows >= 0]]
    stale = (rows < 0) | (entries["stamp"] != images.stamps).any(axis=1)
    if copies:
        for row in np.flatnonzero(entries["copied"]):
            stale[row] |= not Path(copy_of(row)).exists()
    entries["stamp"], entries["label"] = images.stamps, labels

    readable, broken = np.ones(len(images), bool), []
    pending = np.flatnonzero(stale)
    with progress("Checking", len(pending)) as bar:
        results = _inspect(images.take(pending), copy_side) if len(pending) else ()
        for row, result in zip(pending, results, strict=True):
            bar.update()
            if isinstance(result, Unreadable):
                readable[row] = False
                broken.append((images.paths[row] if images.record_key is None else images.names[row], result))
                continue
            digest, copy, _ = result
            entries["digest"][row], entries["copied"][row] = digest, bool(copy)
            if copy and copies:
                with replacing(Path(copy_of(row))) as partial:
                    partial.write_bytes(copy)

    paths, offsets = images.paths.copy(), images.offsets.copy()
    for row in np.flatnonzero(entries["copied"]) if copies else ():
        paths[row], offsets[row] = copy_of(row), WHOLE_FILE
    inventory = Inventory(list(itertools.compress(images.names, readable)), entries[readable])
    fast = dataclasses.replace(images, paths=paths, offsets=offsets)
    return Checked(Examples(images, targets, entries["digest"], fast).take(readable), inventory, broken)


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


def _inspect(images: Encoded, copy_side: int) -> Iterator[Sequence[Any] | Unreadable]:
    """For each image: its digest, its copy or b"", and a value that forces it to be decoded."""

    def describe(picture: tf.Tensor, data: tf.Tensor | bytes, copy: tf.Tensor) -> list[tf.Tensor]:
        digest = tf.bitcast(tf.fingerprint(tf.reshape(data, [1]))[0], tf.uint64)
        return [digest, copy, picture[0, 0, 0]]

    def is_large(size: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(size) > 2 * copy_side

    def make_copy(picture: tf.Tensor) -> tf.Tensor:
        def shrunk() -> tf.Tensor:
            size = views.scaled_size(picture, (copy_side, copy_side))
            small = views.resample(picture, size, tf.zeros(2), size, "bicubic")
            return tf.io.encode_jpeg(small, quality=COPY_QUALITY, chroma_downsampling=False)

        too_large = tf.reduce_min(tf.shape(picture)[:2]) > copy_side
        return tf.cond(too_large, shrunk, lambda: tf.io.encode_png(picture, compression=1))

    def from_bytes(data: tf.Tensor) -> list[tf.Tensor]:
        awkward_jpeg = tf.cond(
            tf.io.is_jpeg(data),
            lambda: is_large(decoding.jpeg_size(data)) | (headers.jpeg_orientation(data) > headers.UPRIGHT),
            lambda: tf.constant(False),
        )
        # Decoding a JPEG at an eighth of its size finds the same damage, sooner.
        picture = decoding.decode(data, tf.where(awkward_jpeg, copy_side, 1))
        needs_copy = awkward_jpeg | is_large(tf.shape(picture)[:2])
        return describe(picture, data, tf.cond(needs_copy, lambda: make_copy(picture), lambda: tf.constant(b"")))

    return read_encoded(
        images, from_bytes, lambda picture, data: describe(picture, data, make_copy(picture)), copy_side
    )
