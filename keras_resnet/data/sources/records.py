"""TFRecord files, indexed so that their images can be read in any order."""

import gzip
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.console import progress
from keras_resnet.data.images import Encoded, stamp
from keras_resnet.data.streams import ready
from keras_resnet.errors import InputError, first_line
from keras_resnet.storage import replacing, tensorflow_can_open

HEADER_BYTES, FOOTER_BYTES = 12, 4  # A length with its checksum, and the record's checksum.
GZIP_MAGIC = b"\x1f\x8b\x08"
BATCH = 64


def unique_name(paths: Sequence[str]) -> str:
    """For what is made from these files, and holds until they change."""
    return hashlib.sha256(repr([(os.path.basename(path), stamp(path)) for path in paths]).encode()).hexdigest()[:16]


def features_of(record: bytes) -> dict[str, list[Any]]:
    features = tf.train.Example.FromString(record).features.feature
    return {key: list(getattr(f, kind).value) if (kind := f.WhichOneof("kind")) else [] for key, f in features.items()}


def uncompressed(path: str, workspace: Any) -> str:
    with open(path, "rb") as file:
        if file.read(len(GZIP_MAGIC)) != GZIP_MAGIC:
            return path
    if not (plain := workspace() / f"{unique_name([path])}-{Path(path).stem}").exists():
        try:
            with replacing(plain) as partial, gzip.open(path) as source, partial.open("wb") as target:
                shutil.copyfileobj(source, target)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is damaged ({error}). Download or write it again.") from error
    return str(plain)


def scan(path: str) -> Iterator[tuple[int, bytes, dict[str, list[Any]]]]:
    """Each record's position, bytes and features."""
    if not tensorflow_can_open(path):
        raise InputError(f"On Windows, TensorFlow cannot open {path}. Move it to a path with only ASCII letters.")
    position = 0
    try:
        for batch in ready(tf.data.TFRecordDataset(os.fsencode(path)).batch(BATCH)).as_numpy_iterator():
            for record in batch:
                yield position + HEADER_BYTES, record, features_of(record)
                position += HEADER_BYTES + len(record) + FOOTER_BYTES
    except Exception as error:  # TensorFlow's for the file, and protobuf's for a record.
        raise InputError(
            f"{path} is damaged, or is not a TFRecord file of tf.train.Example ({first_line(error)}). "
            "Download or write it again."
        ) from error


def index(
    name: str, shards: Sequence[str], image_key: str, keys: Sequence[str], cache: Path | None
) -> tuple[Encoded, dict[str, list[list[Any]]]]:
    """Where the images lie, and each record's values for `keys`."""
    saved = cache and cache / f"records-{unique_name(shards)}-{zlib.crc32(repr([image_key, *keys]).encode()):x}.npz"
    if saved and saved.exists():
        with np.load(saved) as stored:
            places, values = stored["places"], json.loads(stored["values"].tobytes())
    else:
        rows, values = [], {key: [] for key in keys}
        with progress(f"Indexing {name}", None) as bar:
            for number, shard in enumerate(shards):
                for start, record, features in scan(shard):
                    image = next(iter(features.get(image_key, ())), b"")
                    rows.append((number, start + record.find(image), len(image)))
                    for key in keys:
                        values[key].append([_plain(value) for value in features.get(key, ())])
                    bar.update()
        places = np.array(rows, np.int64).reshape(-1, 3)
        if saved:
            with replacing(saved) as partial:
                np.savez(partial, places=places, values=np.frombuffer(json.dumps(values).encode(), np.uint8))
    return Encoded.of_spans(name, shards, *places.T), values


def pack(name: str, images: Iterable[bytes], path: Path) -> Encoded:
    """Image files that exist only in memory or in another format, one after another in a file of their own."""
    lengths = []
    with replacing(path) as partial, partial.open("wb") as file, progress(f"Reading {name}", None) as bar:
        for image in images:
            lengths.append(file.write(image))
            bar.update()
    sizes = np.array(lengths, np.int64)
    return Encoded.of_spans(name, [str(path)], np.zeros(len(sizes), int), np.cumsum(sizes) - sizes, sizes)


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(str(np.float32(value)))  # As it was written, without float32's trailing digits.
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
