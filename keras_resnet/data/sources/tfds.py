"""TensorFlow Datasets, read by record position instead of as a stream."""

import functools
import os
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.console import log
from keras_resnet.data.sources import records
from keras_resnet.data.sources.listing import Listing, Options, Part
from keras_resnet.errors import InputError, local_path
from keras_resnet.tasks import Labels

PREFIX = "tfds:"


def location_of(data: str) -> str:
    name = data.removeprefix(PREFIX)
    local_path("data", name)
    return PREFIX + (os.path.abspath(name) if _is_folder(name) else name)


def _is_folder(name: str) -> bool:
    return (Path(name) / "dataset_info.json").is_file()


def open_tfds(location: str, options: Options) -> Listing:
    import tensorflow_datasets as tfds  # Slow to import.

    name = location.removeprefix(PREFIX)
    try:
        builder = tfds.builder_from_directory(name) if _is_folder(name) else tfds.builder(name)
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

    def part(split: str) -> Part:
        shards = [os.fspath(path) for path in info.splits[split].filepaths]
        images, values = records.index(split, shards, image_key, [label_key], options.cache)
        numbers, classes = np.array(values[label_key])[:, 0], info.features[label_key].names
        return Part(images, Labels.of_classes(numbers, classes, lambda row: f"{name}, {split} record {row}"))

    channels = 1 if info.features[image_key].shape[-1] == 1 else 3
    return Listing({str(split): functools.partial(part, str(split)) for split in info.splits}, channels)


def _feature(name: str, info: Any, kind: type) -> str:
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    keys = [key for key in keys if key in (info.supervised_keys or ())] or keys
    if len(keys) != 1:
        raise InputError(f"{name} needs one {kind.__name__} feature; it has {keys}. Use a classification data set.")
    return keys[0]
