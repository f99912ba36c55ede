"""From what the user passes as `data` to a data set."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_resnet.data.examples import DataSet, Examples, Listing
from keras_resnet.data.sources import arrays, folders, tables, tfds
from keras_resnet.errors import InputError, local_path, some
from keras_resnet.tasks import Task, read_targets


def open_data(
    data: Any,
    task: type[Task] | None = None,
    label: str | Sequence[str] | None = None,
    *,
    held_out_only: bool = False,
    cache: Path | None = None,
) -> DataSet:
    """List a data set without decoding it. Without a `task`, the targets decide which it is.

    With `held_out_only`, a training split that has a held-out one beside it may be left unlisted.
    `cache` is a folder for an index that is slow to make.
    """
    if isinstance(data, DataSet):
        return data
    listing = _list(data, [label] if isinstance(label, str) else list(label or ()), task, held_out_only, cache)
    found, targets = read_targets(listing.labels, task)
    train, held_out = Examples(listing.train, targets[: len(listing.train)]), None
    if listing.held_out is not None:
        held_out = Examples(listing.held_out, targets[len(train) :])
        if listing.labels.is_text and (strangers := found.absent_from(train.targets, held_out.targets)):
            raise InputError(
                f"The {listing.split} split of {listing.location} has classes that the training split lacks: "
                f"{some(strangers)}. Rename them to match ({some([n for n in found.names if n not in strangers])}), "
                "or remove them. If they are numbers to predict, pass --task=regression."
            )
    return DataSet(listing.location, found, train, held_out, listing.split, listing.channels)


def _list(data: Any, label: list[str], task: type[Task] | None, held_out_only: bool, cache: Path | None) -> Listing:
    is_named = isinstance(data, str | os.PathLike)
    if tables.is_table(data) and local_path("data", data).is_file():
        return tables.open_table(_absolute(data), label, task is not None, held_out_only)
    if label and not tables.is_table(data):
        raise InputError(f"label={some(label)} names a table's column, and data is not a table. Drop it.")
    if data is None or (is_named and data == arrays.SAMPLE):
        return arrays.open_sample()
    if not is_named:
        return arrays.open_arrays(data)
    if str(data).startswith(tfds.PREFIX):
        return tfds.open_tfds(str(data).removeprefix(tfds.PREFIX), held_out_only, cache)
    if str(data) and (path := _absolute(data)).is_dir():
        return folders.open_folder(path, held_out_only)
    raise InputError(
        f"data={str(data)!r} {'is not a data set' if _absolute(data).exists() else 'does not exist'}. "
        "Name a folder with a sub-folder per class, a CSV file of path,label, or tfds:NAME."
    )


def _absolute(data: Any) -> Path:
    return Path(os.path.abspath(local_path("data", data)))
