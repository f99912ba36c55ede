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
from keras_resnet.data import likeness, views
from keras_resnet.data.decoding import depth, headers, pillow
from keras_resnet.data.decoding import graph as decoding
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.decoding.pillow import Unreadable
from keras_resnet.data.examples import Examples
from keras_resnet.data.images import WHOLE_FILE, Encoded, Pixels
from keras_resnet.data.reading import read_encoded
from keras_resnet.errors import some
from keras_resnet.storage import replacing

ENTRY = np.dtype(
    [
        ("stamp", np.int64, 2),
        ("digest", np.uint64),
        ("label", np.int32),
        ("copied", bool),
        ("sketch", np.int8, likeness.SKETCH),
        ("extent", np.float32, 2),  # Of the values in a picture of more than 8 bits, or else NaN.
        ("range", np.float32, 2),  # The one under which the sketch and the copy were made.
    ]
)
SKETCH_PIXELS, SKETCH_BATCH = 2**22, 64
COPY_QUALITY = 95


@dataclasses.dataclass(frozen=True)
class Inventory:
    """The readable images of a data set, by name."""

    names: list[str]
    entries: np.ndarray

    @classmethod
    def empty(cls) -> "Inventory":
        return cls([], np.zeros(0, ENTRY))

    @classmethod
    def load(cls, path: Path) -> "Inventory":
        """It only saves time, so a missing or damaged file counts as an empty one."""
        try:
            with np.load(path) as saved:
                names, stored = saved["names"].tobytes().decode(errors="surrogateescape").split("\0"), saved["entries"]
            if stored.dtype == ENTRY:
                return cls(names, stored)
            entries = np.zeros(len(stored), ENTRY)  # Formats 1 and 2 have no sketches, so their stamps are dropped.
            entries["digest"], entries["label"] = stored["digest"], stored["label"]
            return cls(names, entries)
        except (OSError, ValueError, EOFError, LookupError, zipfile.BadZipFile):
            return cls.empty()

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


def check(examples: Examples, known: Inventory, decoder: Decoder, copies: Path | None = None) -> Checked:
    """Decode the images that `known` does not vouch for. Any `copies` have the decoder's least side."""
    images, targets = examples.images, examples.targets
    labels = targets if targets.ndim == 1 else [zlib.crc32(row.tobytes()) >> 1 for row in targets]
    entries = np.zeros(len(images), ENTRY)
    examples = dataclasses.replace(examples, ids=entries["digest"], sketches=entries["sketch"])
    if isinstance(images, Pixels):
        entries["digest"], entries["label"] = [_digest(picture.tobytes()) for picture in images.pixels], labels
        entries["extent"], size = np.nan, max(1, SKETCH_PIXELS // images.pixels[0].size)
        for start in range(0, len(images), size):
            entries["sketch"][start : start + size] = likeness.sketch(
                likeness.thumbnails(tf.constant(images.pixels[start : start + size])).numpy()
            )
        return Checked(examples, Inventory(images.names.tolist(), entries), [])

    def copy_of(row: int) -> str:
        return f"{copies}/{entries['digest'][row]:016x}-{decoder.least_side}"

    pixel_range = np.array(decoder.pixel_range or depth.SIXTEEN_BITS, np.float32)
    rows = known.rows_of(images.names)
    entries[rows >= 0] = known.entries[rows[rows >= 0]]
    stale = (rows < 0) | (entries["stamp"] != images.stamps).any(axis=1)
    stale |= np.isfinite(entries["extent"][:, 0]) & (entries["range"] != pixel_range).any(axis=1)
    if copies:
        for row in np.flatnonzero(entries["copied"]).tolist():
            stale[row] |= not Path(copy_of(row)).exists()
    entries["stamp"], entries["label"], entries["range"] = images.stamps, labels, pixel_range

    readable, broken = np.ones(len(images), bool), []
    pending = np.flatnonzero(stale)
    with progress("Checking", len(pending)) as bar:
        results = _inspect(images.take(pending), decoder, bool(copies)) if len(pending) else ()
        digests, copied, sketches, extents = (entries[name] for name in ("digest", "copied", "sketch", "extent"))
        outcomes = zip(pending.tolist(), results, strict=True)
        while chunk := list(itertools.islice(outcomes, SKETCH_BATCH)):
            bar.update(len(chunk))
            small = {}
            for row, result in chunk:
                if isinstance(result, Unreadable):
                    readable[row] = False
                    broken.append((images.place(row), result))
                    continue
                digests[row], small[row], extents[row], copy = result
                copied[row] = bool(copy)
                if copy:
                    with replacing(Path(copy_of(row))) as partial:
                        partial.write_bytes(copy)
            if small:
                sketches[list(small)] = likeness.sketch(np.stack(list(small.values())))

    paths, offsets = images.paths.copy(), images.offsets.copy()
    for row in np.flatnonzero(entries["copied"]).tolist() if copies else ():
        paths[row], offsets[row] = copy_of(row), WHOLE_FILE
    inventory = Inventory(list(itertools.compress(images.names, readable)), entries[readable])
    fast = dataclasses.replace(images, paths=paths, offsets=offsets)
    return Checked(dataclasses.replace(examples, copies=fast).take(readable), inventory, broken)


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


def _inspect(images: Encoded, decoder: Decoder, copying: bool) -> Iterator[Sequence[Any] | Unreadable]:
    """For each image: its digest, its thumbnail, the extent of its values, and its copy or b""."""
    copy_side = decoder.least_side

    def digest(data: tf.Tensor | bytes) -> tf.Tensor:
        return tf.bitcast(tf.fingerprint(tf.reshape(data, [1]))[0], tf.uint64)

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
        def of_jpeg() -> list[tf.Tensor]:
            size = decoding.jpeg_size(data)
            is_turned = headers.jpeg_orientation(data) > headers.UPRIGHT
            is_awkward = is_turned | is_large(size) if copying else is_turned
            return tf.cond(is_awkward, lambda: in_full(True), lambda: of_plain_jpeg(size))

        def of_plain_jpeg(size: tf.Tensor) -> list[tf.Tensor]:
            picture = decoding.stored_jpeg(data, size, likeness.DECODED_SIDE)  # It finds the same damage, sooner.
            return [likeness.thumbnails(picture[tf.newaxis])[0], tf.constant(depth.NO_EXTENT), tf.constant(b"")]

        def in_full(is_awkward: bool) -> list[tf.Tensor]:
            picture = decoder.in_graph(data)
            needs_copy = copying & (is_awkward | is_large(tf.shape(picture)[:2]))
            copy = tf.cond(needs_copy, lambda: make_copy(picture), lambda: tf.constant(b""))
            return [likeness.thumbnails(picture[tf.newaxis])[0], decoding.extent(data), copy]

        return [digest(data), *tf.cond(tf.io.is_jpeg(data), of_jpeg, lambda: in_full(False))]

    def from_picture(picture: tf.Tensor, data: bytes) -> list[tf.Tensor]:
        copy = make_copy(picture) if copying else tf.constant(b"")
        return [digest(data), likeness.thumbnails(picture[tf.newaxis])[0], tf.constant(pillow.extent(data)), copy]

    return read_encoded(images, from_bytes, from_picture, decoder)
