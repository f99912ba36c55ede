"""A tf.data.Dataset of images and targets. It is read once, into a file that can be read in any order."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.console import log
from keras_resnet.data.images import Encoded
from keras_resnet.data.sources import records
from keras_resnet.data.sources.arrays import SPLITS, labels_of
from keras_resnet.data.sources.listing import Listing, Options, Part
from keras_resnet.data.sources.split_names import ALL
from keras_resnet.data.sources.tree import class_name
from keras_resnet.errors import InputError, first_line
from keras_resnet.storage import replacing
from keras_resnet.tasks import Labels

OVERSHOOT = 0.25  # Bicubic resizing leaves 0-255 by a little, and preprocess_input by far more.
RECHECKED = 16
MOST_REPEATS, ENDLESS_AFTER = 20, 10_000


def is_dataset(data: Any) -> bool:
    given = data if isinstance(data, tuple | list) and len(data) == 2 else [data]
    return all(isinstance(part, tf.data.Dataset) for part in given)


def open_datasets(data: Any, options: Options) -> Listing:
    """One, or a pair for training and validation."""
    given = dict(zip(SPLITS, data, strict=True)) if isinstance(data, tuple | list) else {ALL: data}
    for dataset in given.values():
        if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise _endless()
    picture, _ = next(_elements(next(iter(given.values()))), (None, None))
    if picture is None:
        raise InputError("The tf.data.Dataset is empty. Pass one with images.")
    channels = 1 if isinstance(picture, np.ndarray) and picture.shape[-1] == 1 else 3
    return Listing(
        {name: functools.partial(_read, name, dataset, options) for name, dataset in given.items()}, channels
    )


def _read(name: str, dataset: tf.data.Dataset, options: Options) -> Part | None:
    """In the order of their content, so that a shuffled data set resumes exactly."""
    digests, targets, distinct, extremes = [], [], set(), [0.0, 0.0]

    def files() -> Iterator[bytes]:
        for picture, target in _elements(dataset):
            if isinstance(picture, np.ndarray) and picture.dtype not in (np.uint8, np.uint16):
                extremes[:] = np.min([extremes[0], picture.min()]), np.max([extremes[1], picture.max()])
                _require_pixels(extremes, is_final=False)
            yield (file := _as_file(picture))
            digests.append(_digest(file))
            distinct.add(digests[-1])
            targets.append(target)
            if len(digests) > max(ENDLESS_AFTER, MOST_REPEATS * len(distinct)):
                raise _endless()

    folder = options.workspace()
    images = records.pack(name, files(), folder / f"dataset-{name}")
    if not len(images):
        return None
    _require_pixels(extremes, is_final=True)
    cells = labels_of(name, targets).cells
    order = np.lexsort((*cells.T, digests))
    images, cells = dataclasses.replace(images.take(order), names=images.names), cells[order]
    again = (_digest(_as_file(picture)) for picture, _ in itertools.islice(_elements(dataset), RECHECKED))
    if not distinct.issuperset(again):
        images, cells = _first_draw(name, images, cells, folder)
    labels = labels_of(name, cells)
    classes = _class_names(dataset)
    if classes and cells.shape[1] == len(classes) and len(classes) > 1:
        labels = dataclasses.replace(labels, columns=classes)
    elif classes and not labels.is_text and cells.shape[1] == 1 and np.isin(cells, range(len(classes))).all():
        labels = Labels.of_classes(cells[:, 0].astype(int), classes, labels.place)
    return Part(images, labels)


def _first_draw(name: str, images: Encoded, cells: np.ndarray, folder: Path) -> tuple[Encoded, np.ndarray]:
    """Of a data set that differs each time, the one that this run began with."""
    log.warning(
        "The tf.data.Dataset gives other pictures each time it is read. The run uses one draw for all epochs, and "
        "resumes exactly only while its cache/ has that. Pass plain images, and your augmentation as augment=."
    )
    kept, index = folder / f"first-draw-{name}", folder / f"first-draw-{name}.npz"
    if not (index.exists() and kept.exists() and (folder.parent / "config.json").exists()):
        os.replace(images.paths[0], kept)
        with replacing(index) as partial:
            np.savez(partial, offsets=images.offsets, lengths=images.stamps[:, 0], cells=cells)
    with np.load(index) as saved:
        shards = np.zeros(len(saved["offsets"]), int)
        return Encoded.of_spans(name, [str(kept)], shards, saved["offsets"], saved["lengths"]), saved["cells"]


def _elements(dataset: tf.data.Dataset) -> Iterator[tuple[np.ndarray | bytes, Any]]:
    """One picture and its target at a time, whether or not the data set is batched."""
    spec = dataset.element_spec
    if isinstance(spec, dict) and {"image", "label"} <= spec.keys():
        dataset = dataset.map(lambda element: (element["image"], element["label"]))
    elif not isinstance(spec, tuple) or len(spec) != 2 or not all(isinstance(part, tf.TensorSpec) for part in spec):
        raise InputError(f"A tf.data.Dataset must give (image, target), or batches of them; got {spec}.")
    try:
        for pictures, targets in dataset.as_numpy_iterator():
            rank = np.ndim(pictures)
            if dataset.element_spec[0].dtype == tf.string:
                yield from zip(pictures, targets, strict=True) if rank else [(pictures, targets)]
                continue
            is_batch = rank == 4 or (
                rank == 3 and pictures.shape[-1] > 4 and np.shape(targets)[:1] == pictures.shape[:1]
            )
            for picture, target in zip(pictures, targets, strict=True) if is_batch else [(pictures, targets)]:
                if picture.ndim not in (2, 3) or np.atleast_3d(picture).shape[-1] > 4:
                    raise InputError(
                        f"The tf.data.Dataset gives pictures of shape {picture.shape}. They must be (height, width, "
                        "channels) with up to 4 channels. Pass others as arrays."
                    )
                yield np.atleast_3d(picture), target
    except tf.errors.OpError as error:
        raise InputError(f"Reading the tf.data.Dataset failed: {first_line(error)} Repair what it reads.") from error


def _as_file(picture: np.ndarray | bytes) -> bytes:
    if isinstance(picture, bytes):
        is_path = b"\0" not in picture and os.path.isfile(picture)
        return Path(os.fsdecode(picture)).read_bytes() if is_path else picture
    if picture.dtype not in (np.uint8, np.uint16):
        picture = np.rint(np.clip(picture, 0, 255)).astype(np.uint8)
    return tf.io.encode_png(picture, compression=1).numpy()


def _require_pixels(extremes: list[float], is_final: bool) -> None:
    low, high = extremes
    is_scaled = is_final and (0 < high <= 1 + OVERSHOOT or low < -OVERSHOOT * high)
    if is_scaled or not -255 * OVERSHOOT <= low <= high <= 255 * (1 + OVERSHOOT):
        raise InputError(
            f"images must be in 0-255, since the model normalises them; these span {low:.3g} to {high:.3g}. "
            "Take Rescaling or preprocess_input out of the tf.data.Dataset, or cast deeper pictures to uint16."
        )


def _class_names(dataset: Any) -> tuple[str, ...]:
    """Those that image_dataset_from_directory has attached, unless a `map` since then may have changed the labels."""
    while (
        not hasattr(dataset, "class_names") and not hasattr(dataset, "_map_func") and hasattr(dataset, "_input_dataset")
    ):
        dataset = dataset._input_dataset
    return tuple(map(class_name, map(str, getattr(dataset, "class_names", None) or ())))


def _digest(file: bytes) -> bytes:
    return hashlib.blake2b(file, digest_size=8).hexdigest().encode()


def _endless() -> InputError:
    return InputError("The tf.data.Dataset repeats for ever. Pass it without .repeat(), and the length as epochs=.")
