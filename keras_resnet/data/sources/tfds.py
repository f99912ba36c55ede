"""TensorFlow Datasets, read by record position instead of as a stream."""

import hashlib
import os
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.console import log, progress
from keras_resnet.data.examples import Listing
from keras_resnet.data.images import Encoded, stamp
from keras_resnet.data.sources.folders import HELD_OUT_NAMES
from keras_resnet.data.streams import no_autograph, ready
from keras_resnet.errors import InputError, local_path, some
from keras_resnet.storage import replacing
from keras_resnet.tasks import Labels

PREFIX = "tfds:"
RECORD_FRAME_BYTES = 16  # A length and two checksums.


def open_tfds(name: str, held_out_only: bool, cache: Path | None) -> Listing:
    import tensorflow_datasets as tfds  # Slow to import.

    local_path("data", name)
    try:
        is_folder = (Path(name) / "dataset_info.json").is_file()
        builder = tfds.builder_from_directory(name) if is_folder else tfds.builder(name)
        if not builder.is_prepared():
            log.info("Downloading and preparing %s in %s.", name, builder.data_dir)
            # Looking for a ready copy on Google Cloud can stall for minutes on a machine outside it.
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except Exception as error:  # TFDS raises whatever its downloader or the data set's own code does.
        reason = textwrap.shorten(str(error) or type(error).__name__, 500)
        raise InputError(
            f"TFDS could not provide {name!r}: {reason} Check the name and the network, or set "
            "TFDS_DATA_DIR to where it has been prepared."
        ) from error

    info = builder.info
    local_path("TFDS_DATA_DIR", str(builder.data_dir))
    if info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        raise InputError(f"{name} is stored as {info.file_format.value}. Prepare it with file_format='tfrecord'.")
    image_key, label_key = (_feature(name, info, kind) for kind in (tfds.features.Image, tfds.features.ClassLabel))
    if "train" not in info.splits:
        raise InputError(f"{name} has no train split, only {some(list(info.splits))}. Choose another data set.")

    def index(split: str) -> tuple[Encoded, np.ndarray]:
        return _index(split, [os.fspath(p) for p in info.splits[split].filepaths], image_key, label_key, cache)

    candidates = ((split, index(split)) for split in HELD_OUT_NAMES if split in info.splits)
    # Some test splits withhold their labels, as -1.
    split, held_out = next((pair for pair in candidates if pair[1][1].min() >= 0), ("all", None))
    parts = [held_out] if held_out_only and held_out else [index("train"), *filter(None, [held_out])]
    numbers = np.concatenate([part[1] for part in parts])
    labels = Labels.of_classes(numbers, info.features[label_key].names, lambda row: f"{name}, record {row}")
    channels = 1 if info.features[image_key].shape[-1] == 1 else 3
    location = PREFIX + (os.path.abspath(name) if is_folder else name)
    return Listing(location, labels, parts[0][0], parts[1][0] if len(parts) > 1 else None, split, channels)


def _feature(name: str, info: Any, kind: type) -> str:
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    keys = [key for key in keys if key in (info.supervised_keys or ())] or keys
    if len(keys) != 1:
        raise InputError(f"{name} needs one {kind.__name__} feature; it has {keys}. Use a classification data set.")
    return keys[0]


def _index(
    split: str, shards: list[str], image_key: str, label_key: str, cache: Path | None
) -> tuple[Encoded, np.ndarray]:
    """The records, and their class numbers."""
    stamps = np.array([stamp(shard) for shard in shards])
    saved = cache and cache / f"records-{split}-{hashlib.sha256(stamps.tobytes()).hexdigest()[:16]}.npy"
    if saved and saved.exists():
        table = np.load(saved)
    else:
        table = _scan(split, shards, label_key)
        if saved:
            with replacing(saved) as partial:
                np.save(partial, table)
    shard, length, label = table.T
    starts = np.cumsum(length) - length
    offsets = starts - starts[np.searchsorted(shard, shard)]
    names = np.array([f"{split}[{row}]" for row in range(len(table))], object)
    record_stamps = np.stack([length, stamps[shard, 1]], axis=1)
    return Encoded(names, np.array(shards, object)[shard], offsets, record_stamps, image_key), label


def _scan(split: str, shards: list[str], label_key: str) -> np.ndarray:
    """(shard, length on disk, label) of every record."""

    def describe(shard: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
        labels = tf.io.parse_example(records, {label_key: tf.io.FixedLenFeature([], tf.int64)})[label_key]
        lengths = tf.cast(tf.strings.length(records), tf.int64) + RECORD_FRAME_BYTES
        return tf.stack([tf.fill(tf.shape(labels), shard), lengths, labels], axis=1)

    def scan_shard(shard: tf.Tensor, path: tf.Tensor) -> tf.data.Dataset:
        return tf.data.TFRecordDataset(path).batch(256).map(lambda records: describe(shard, records))

    parts = []
    scanned = tf.data.Dataset.from_tensor_slices(shards).enumerate().flat_map(no_autograph(scan_shard))
    with progress(f"Indexing {split}", None) as bar:
        try:
            for part in ready(scanned).as_numpy_iterator():
                parts.append(part)
                bar.update(len(part))
        except (tf.errors.DataLossError, tf.errors.NotFoundError) as error:
            raise InputError(
                f"The files in {Path(shards[0]).parent} are damaged. Prepare the data set again."
            ) from error
    return np.concatenate(parts)
