"""Data sets in memory: the user's arrays, and the sample that ships with the package."""

import functools
import os
from importlib import resources
from typing import Any

import numpy as np

from keras_resnet.data.decoding import depth
from keras_resnet.data.images import Encoded, Images, Pixels, numbered
from keras_resnet.data.sources.listing import Listing, Options, Part
from keras_resnet.data.sources.split_names import ALL
from keras_resnet.errors import InputError, listed
from keras_resnet.framing import PixelRange
from keras_resnet.tasks import Labels

ARRAYS = "arrays"
SAMPLE = "sample:fashion-mnist"
SPLITS = ("train", "val")
RANGE_SAMPLE = 1000


def open_sample() -> Listing:
    with resources.files("keras_resnet.data").joinpath("sample/fashion_mnist.npz").open("rb") as file:
        sample = dict(np.load(file))

    def part(split: str) -> Part:
        labels = Labels.of_classes(sample[f"{split}_labels"], sample["class_names"].tolist(), str)
        return Part(_named(split, sample[f"{split}_images"], None), labels)

    return Listing({split: functools.partial(part, split) for split in ("train", "test")}, channels=1)


def open_arrays(data: Any, options: Options) -> Listing:
    """`(images, targets)`, or two such pairs for training and validation, as `keras.datasets` gives."""
    is_split = _is_pair(data) and all(isinstance(part, tuple) and not _are_paths(part) for part in data)
    pairs = list(data) if is_split else [data]
    if not all(map(_is_pair, pairs)):
        raise InputError(
            "data must be a folder, a table, 'tfds:NAME', a tf.data.Dataset, (images, labels), (paths, labels), "
            f"or two of the last three for training and validation; got a {type(data).__name__}."
        )
    pixel_range = options.pixel_range
    if not pixel_range and not options.held_out_only and not _are_paths(pairs[0][0]):
        pixel_range = _range_of(_as_array(pairs[0][0]))
    parts = []
    for split, (given, targets) in zip(SPLITS, pairs, strict=False):
        images: Images = _files(given) if _are_paths(given) else _named(split, given, pixel_range)
        labels = labels_of(split, targets)
        if len(images) != len(labels.cells):
            raise InputError(f"There are {len(images):,} images but {len(labels.cells):,} labels. Give one for each.")
        parts.append(Part(images, labels))
    channels = [part.images.channels for part in parts]
    if len(set(channels)) > 1:
        raise InputError(f"Both splits need the same channels; got {channels[0]} and {channels[1]}.")
    names = SPLITS if is_split else [ALL]
    found = {name: functools.partial(parts.__getitem__, number) for number, name in enumerate(names)}
    return Listing(dict(found), channels[0], pixel_range)


def _are_paths(images: Any) -> bool:
    return hasattr(images, "__len__") and isinstance(next(iter(images), None), str | os.PathLike)


def _files(paths: Any) -> Encoded:
    names = list(map(str, paths))
    images = Encoded.of_files(names, [os.path.abspath(os.path.expanduser(name)) for name in names])
    if not images.stamps.any():
        raise InputError(f"None of the paths exists. They start from {os.getcwd()}.{listed(names, 3)}")
    return images


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def labels_of(split: str, targets: Any) -> Labels:
    rows = targets if isinstance(targets, list | tuple) else ()
    if rows and all(isinstance(row, list | tuple | set) and all(isinstance(tag, str) for tag in row) for row in rows):
        targets = ["".join(f"{tag};" for tag in sorted(row)) for row in rows]  # Lists of tags.
    cells = np.asarray(targets)
    if cells.ndim not in (1, 2) or not cells.size:
        raise InputError(f"labels must have one value or one row for each image; got shape {cells.shape}.")
    cells = cells.reshape(len(cells), -1)
    if cells.dtype.kind in "USO":
        cells = np.array([_text(cell) for cell in cells.ravel().tolist()]).reshape(cells.shape)
    columns = getattr(targets, "columns", ["label"] if cells.shape[1] == 1 else range(cells.shape[1]))  # A DataFrame's.
    return Labels(cells, tuple(map(str, columns)), lambda row: f"{split}[{row}]")


def _text(cell: Any) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else "NaN" if cell is None else str(cell)


def _as_array(values: Any) -> np.ndarray:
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
    return images


def _range_of(images: np.ndarray) -> PixelRange | None:
    """For values that 8 bits cannot hold. Negative floats are taken to be preprocessed."""
    if images.dtype == np.uint8 or not images.max() > 255 or (images.dtype.kind == "f" and images.min() < 0):
        return None
    return depth.suitable_range(np.array(list(map(depth.extent_of, images[:: -(-len(images) // RANGE_SAMPLE)]))))


def as_pixels(values: Any, pixel_range: PixelRange | None) -> np.ndarray:
    """uint8 pictures of shape (images, height, width, channels). Any `pixel_range` applies to all other types."""
    images = _as_array(values)
    if images.dtype == np.uint8:
        return images
    if pixel_range:
        parts = np.array_split(images, min(len(images), images.size // 2**24 + 1))
        return np.concatenate([depth.to_bytes(part.astype(np.float32), pixel_range) for part in parts])
    low, high = images.min(), images.max()
    # Standardised and mean-subtracted pixels are negative somewhere.
    if not (low >= 0 and high <= 255) or 0 < high <= 1 + 1e-3:
        raise InputError(
            f"images must be in 0-255, since the model normalises them; these span {low:.3g} to {high:.3g}. "
            "Pass the raw pixels, without preprocess_input, or multiply values in 0-1 by 255."
        )
    return np.rint(images, out=np.empty(images.shape, np.uint8), casting="unsafe")


def _named(split: str, images: Any, pixel_range: PixelRange | None) -> Pixels:
    pixels = as_pixels(images, pixel_range)
    return Pixels(numbered(split, len(pixels)), pixels)
