"""Data sets in memory: the user's arrays, and the sample that ships with the package."""

from importlib import resources
from typing import Any

import numpy as np

from keras_resnet.data.examples import Listing
from keras_resnet.data.images import Pixels
from keras_resnet.errors import InputError
from keras_resnet.tasks import Labels

ARRAYS = "arrays"
SAMPLE = "sample:fashion-mnist"
SPLITS = ("train", "val")


def open_sample() -> Listing:
    with resources.files("keras_resnet.data").joinpath("sample/fashion_mnist.npz").open("rb") as file:
        sample = dict(np.load(file))
    train, test = (_named(split, sample[f"{split}_images"]) for split in ("train", "test"))
    numbers = np.concatenate([sample["train_labels"], sample["test_labels"]])
    return Listing(SAMPLE, Labels.of_classes(numbers, sample["class_names"].tolist(), str), train, test, "test", 1)


def open_arrays(data: Any) -> Listing:
    """`(images, targets)`, or two such pairs for training and validation, as `keras.datasets` gives."""
    pairs = list(data) if _is_pair(data) and all(isinstance(part, tuple) for part in data) else [data]
    if not all(map(_is_pair, pairs)):
        raise InputError(
            "data must be a folder, a CSV file, 'tfds:NAME', (images, labels) or "
            f"((images, labels), (images, labels)); got a {type(data).__name__}."
        )
    parts = [_named(split, images) for split, (images, _) in zip(SPLITS, pairs, strict=False)]
    cells = [_cells(targets) for _, targets in pairs]
    for images, rows in zip(parts, cells, strict=True):
        if len(images) != len(rows):
            raise InputError(f"There are {len(images):,} images but {len(rows):,} labels. Give one label for each.")
    train, *rest = parts
    channels = train.pixels.shape[-1]
    if rest and (rest[0].pixels.shape[-1], cells[1].shape[1]) != (channels, cells[0].shape[1]):
        raise InputError(
            f"Both splits need the same channels and form of labels; got {train.pixels.shape} with "
            f"{cells[0].shape}, and {rest[0].pixels.shape} with {cells[1].shape}."
        )
    width, names = cells[0].shape[1], np.concatenate([part.names for part in parts])
    columns = getattr(pairs[0][1], "columns", ["label"] if width == 1 else range(width))  # A DataFrame has names.
    labels = Labels(np.concatenate(cells), tuple(map(str, columns)), names.item)
    return Listing(ARRAYS, labels, train, rest[0] if rest else None, "val" if rest else "all", channels)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _cells(targets: Any) -> np.ndarray:
    rows = targets if isinstance(targets, list | tuple) else ()
    if rows and all(isinstance(row, list | tuple | set) and all(isinstance(tag, str) for tag in row) for row in rows):
        targets = ["".join(f"{tag};" for tag in sorted(row)) for row in rows]  # Lists of tags.
    cells = np.asarray(targets)
    if cells.ndim not in (1, 2) or not cells.size:
        raise InputError(f"labels must have one value or one row for each image; got shape {cells.shape}.")
    cells = cells.reshape(len(cells), -1)
    return cells.astype(str) if cells.dtype.kind in "USO" else cells


def as_pixels(values: Any) -> np.ndarray:
    """uint8 pictures of shape (images, height, width, channels)."""
    try:
        images = np.asarray(values)
    except ValueError as error:
        raise InputError("images must all have one shape. Resize them, or pass them as files.") from error
    if images.ndim == 3:
        images = images[..., np.newaxis]
    is_channels_first = images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4
    if images.ndim != 4 or not images.size or is_channels_first or images.dtype.kind not in "uif":
        raise InputError(
            f"images must be numbers of shape (images, height, width, channels); got {images.dtype} {images.shape}."
        )
    if images.dtype == np.uint8:
        return images
    low, high = images.min(), images.max()
    # Standardised and mean-subtracted pixels are negative somewhere.
    if not (low >= 0 and high <= 255) or 0 < high <= 1 + 1e-3:
        raise InputError(
            f"images must be in 0-255, since the model normalises them; these span {low:.3g} to {high:.3g}. "
            "Pass the raw pixels, without preprocess_input, or multiply values in 0-1 by 255."
        )
    return np.rint(images, out=np.empty(images.shape, np.uint8), casting="unsafe")


def _named(split: str, images: Any) -> Pixels:
    pixels = as_pixels(images)
    return Pixels(np.array([f"{split}[{row}]" for row in range(len(pixels))], object), pixels)
