"""Data sets in memory: the user's arrays, and the sample that ships with the package."""

from importlib import resources
from typing import Any

import numpy as np

from keras_resnet.data.images import Data, Pixels
from keras_resnet.errors import InputError, some

ARRAYS = "arrays"
SAMPLE = "sample:fashion-mnist"
MAX_CLASSES = 100_000


def open_sample() -> Data:
    with resources.files(__package__).joinpath("sample/fashion_mnist.npz").open("rb") as file:
        sample = dict(np.load(file))
    train, test = (
        _labelled(split, sample[f"{split}_images"], sample[f"{split}_labels"]) for split in ("train", "test")
    )
    return Data(SAMPLE, sample["class_names"].tolist(), train, test, "test", channels=1)


def open_arrays(data: Any) -> Data:
    """`(images, labels)`, or two such pairs for training and validation, as `keras.datasets` gives."""
    pairs = list(data) if _is_pair(data) and all(isinstance(part, tuple) for part in data) else [data]
    if not all(map(_is_pair, pairs)):
        raise InputError(
            "data must be a folder, a CSV file, 'tfds:NAME', (images, labels) or "
            f"((images, labels), (images, labels)); got a {type(data).__name__}."
        )
    labels = [_labels(pair[1]) for pair in pairs]
    if labels[0].dtype.kind == "U":
        class_names = np.unique(labels[0]).tolist()
        if strangers := sorted(set(labels[-1].tolist()) - set(class_names)):
            raise InputError(f"Only the validation labels have {some(strangers)}. Rename or remove them.")
        labels = [np.searchsorted(class_names, part) for part in labels]
    else:
        class_names = [str(label) for label in range(max(part.max() for part in labels) + 1)]
    train, *rest = map(_labelled, ("train", "val"), (pair[0] for pair in pairs), labels)
    channels = train.pixels.shape[-1]
    if rest and rest[0].pixels.shape[-1] != channels:
        raise InputError(f"Both splits need the same channels; got {channels} and {rest[0].pixels.shape[-1]}.")
    return Data(ARRAYS, class_names, train, rest[0] if rest else None, "val" if rest else "all", channels)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _labels(values: Any) -> np.ndarray:
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1 or not len(labels):
        raise InputError(f"labels must have one class for each image; got shape {labels.shape}.")
    if labels.dtype.kind in "USO":
        return labels.astype(str)
    if (wrong := labels[(labels < 0) | (labels >= MAX_CLASSES) | (labels != np.floor(labels))]).size:
        raise InputError(f"labels must be names, or whole numbers from 0 to {MAX_CLASSES - 1:,}; got {wrong[0]}.")
    return labels.astype(np.int32)


def as_pixels(values: Any) -> np.ndarray:
    """uint8 pictures of shape (images, height, width, channels)."""
    images = np.asarray(values)
    if images.ndim == 3:
        images = images[..., np.newaxis]
    if images.ndim != 4 or not images.size or (images.shape[1] in (1, 3) and images.shape[3] > 4):
        raise InputError(f"images must have shape (images, height, width, channels); got {images.shape}.")
    if images.dtype == np.uint8:
        return images
    low, high = images.min(), images.max()
    if not (low >= 0 and 1 < high <= 255):
        raise InputError(
            f"images must be in 0-255, since the model normalises them; these span {low:.3g} to {high:.3g}. "
            "Pass the raw pixels, or multiply values in 0-1 by 255."
        )
    return np.rint(images, out=np.empty(images.shape, np.uint8), casting="unsafe")


def _labelled(split: str, images: Any, labels: np.ndarray) -> Pixels:
    pixels = as_pixels(images)
    if len(pixels) != len(labels):
        raise InputError(f"There are {len(pixels):,} images but {len(labels):,} labels. Give one label for each.")
    names = np.array([f"{split}[{row}]" for row in range(len(labels))], object)
    return Pixels(names, labels.astype(np.int32), pixels)
