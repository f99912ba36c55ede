"""From what the user passes as `data` to a data set."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.data import arrays, folders, pillow, tables, tfds
from keras_resnet.data.images import Data, Images, Pixels
from keras_resnet.errors import InputError, local_path

SIZE_SAMPLE = 64


def open_data(data: Any, *, held_out_only: bool = False, cache: Path | None = None) -> Data:
    """List a data set without decoding it.

    With `held_out_only`, a training split that has a held-out one beside it may be left unlisted.
    `cache` is a folder for an index that is slow to make.
    """
    if isinstance(data, Data):
        return data
    if data is None or (isinstance(data, str) and data == arrays.SAMPLE):
        return arrays.open_sample()
    if not isinstance(data, str | os.PathLike):
        return arrays.open_arrays(data)
    if str(data).startswith(tfds.PREFIX):
        return tfds.open_tfds(str(data).removeprefix(tfds.PREFIX), held_out_only, cache)
    path = Path(os.path.abspath(local_path("data", data)))
    if str(data) and path.is_dir():
        return folders.open_folder(path, held_out_only)
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return tables.open_table(path, held_out_only)
    raise InputError(
        f"data={str(data)!r} {'is not a data set' if path.exists() else 'does not exist'}. "
        "Name a folder with a sub-folder per class, a CSV file of path,label, or tfds:NAME."
    )


def typical_side(images: Images) -> int | None:
    """The median short side of a few images spread through the set, or None if none of them opens."""
    if isinstance(images, Pixels):
        return min(images.pixels.shape[1:3])
    sides = []
    for row in np.unique(np.linspace(0, len(images) - 1, SIZE_SAMPLE).astype(int)):
        try:
            sides.append(min(pillow.size_of(images.read(row))))
        except (pillow.Unreadable, OSError):
            continue  # The full check names it.
    return sorted(sides)[len(sides) // 2] if sides else None
