"""From what the user passes as `data` to a data set."""

import dataclasses
import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.console import leave_out
from keras_resnet.data.examples import DataSet, Examples
from keras_resnet.data.images import Encoded
from keras_resnet.data.sources import archives, arrays, datasets, folders, shards, tables, tfds
from keras_resnet.data.sources.listing import NONE, Listing, Options, Part, is_unlabelled
from keras_resnet.data.sources.split_names import ALL, HELD_OUT, TRAIN, VALIDATION, split_in
from keras_resnet.data.sources.tree import Folder
from keras_resnet.errors import InputError, local_path, some
from keras_resnet.tasks import Labels, Task, read_targets


def names_of(value: str | Sequence[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(map(str, value or ()))


def split_names(splits: str | Sequence[str] | None) -> tuple[str, ...]:
    names = names_of(splits.split(",") if isinstance(splits, str) else splits)
    if len(names) > 2 or len(set(names)) < len(names):
        raise InputError(f"splits must be TRAIN, TRAIN,HELD_OUT or none; got {','.join(names)}.")
    return names


def location_of(data: Any) -> str:
    """How a run refers to this data."""
    if isinstance(data, DataSet):
        return data.location
    if not isinstance(data, str | os.PathLike):
        return arrays.SAMPLE if data is None else arrays.ARRAYS
    if data == arrays.SAMPLE or not str(data):
        return str(data)
    if str(data).startswith(tfds.PREFIX):
        return tfds.location_of(str(data))
    return os.path.abspath(local_path("data", data))


def open_data(data: Any, task: type[Task] | None = None, **stated: Any) -> DataSet:
    """List a data set without decoding it. `stated` are `Options`. Without a `task`, the targets decide which it is."""
    if isinstance(data, DataSet):
        return data
    options, location = Options(task, **stated), location_of(data)
    listing = _list(data, location, options)
    split, parts = _choose(listing, location, options)
    labels = Labels.joined([part.labels for part in parts])
    found, rows, targets = read_targets(labels, task)
    groups, examples, start = _group_numbers(parts), [], 0
    for part in parts:
        own = slice(*np.searchsorted(rows, [start, start + len(part.images)]))
        images = part.images if len(rows) == len(labels.cells) else part.images.take(rows[own] - start)
        if isinstance(images, Encoded):
            images = dataclasses.replace(images, scratch=vars(options).get("scratch"))
        examples.append(Examples(images, targets[own], None if groups is None else groups[rows[own]]))
        start += len(part.images)
    train, held_out = examples[0], examples[1] if len(examples) > 1 else None
    if held_out is not None and labels.is_text and (strangers := found.absent_from(train.targets, held_out.targets)):
        raise InputError(
            f"The {split} split of {location} has classes that the training split lacks: "
            f"{some(strangers)}. Rename them to match ({some([n for n in found.names if n not in strangers])}), "
            "or remove them. If they are numbers to predict, pass --task=regression."
        )
    return DataSet(location, found, train, held_out, split, listing.channels, listing.pixel_range)


def _list(data: Any, location: str, options: Options) -> Listing:
    if location in (arrays.SAMPLE, arrays.ARRAYS) or location.startswith(tfds.PREFIX):
        given = {"label": options.label, "group": options.group not in (None, NONE), "splits": options.pools_splits}
        if flags := [name for name, value in given.items() if value]:
            raise InputError(f"{some(flags)} can only go with a table or a folder, and data is neither. Drop it.")
        if location == arrays.ARRAYS:
            return (datasets.open_datasets if datasets.is_dataset(data) else arrays.open_arrays)(data, options)
        return arrays.open_sample() if location == arrays.SAMPLE else tfds.open_tfds(location, options)
    path = Path(location)
    if path.is_file() and path.suffix.lower() == archives.SUFFIX:
        path = archives.unpacked(path, options.workspace())
    if location and path.is_dir():
        tree = Folder.read(str(path))
        # A picture or two on a data set's card do not make it a folder of images.
        if tree.count > 2 or not (found := shards.shards_among(tree.all_others())):
            _require_unpacked(tree)
            return folders.open_folder(tree, options)
        shards.require_whole(found)
        return shards.open_shards(tree.path, found, options)
    if found := shards.shards_among([location] if path.is_file() else glob.glob(location)):
        return shards.open_shards(os.path.commonpath(map(os.path.dirname, found)), found, options)
    if path.is_file() and tables.is_table(path):
        return tables.open_table(path, options)
    raise InputError(
        f"data={str(data)!r} {'is not a data set' if location and path.exists() else 'does not exist'}. "
        "Name a folder of images, a .zip, a CSV or Parquet file, TFRecords, or tfds:NAME."
    )


def _require_unpacked(tree: Folder) -> None:
    packed = [path for path in tree.others if path.lower().endswith((".zip", ".tar", ".tgz", ".gz", ".7z", ".rar"))]
    if not tree.count and packed:
        raise InputError(f"{tree.path} holds no images, but {some(packed)}. Unpack that, or name a .zip as --data.")


def _choose(listing: Listing, location: str, options: Options) -> tuple[str, list[Part]]:
    """What the held-out split is called, and the parts to use: that for training first."""
    names, read = list(listing.parts), {}

    def labelled(candidates: list[str], word: str) -> str | None:
        plain = [name for name in candidates if name.lower() == word]
        for group in (plain, candidates):
            read.update({name: listing.parts[name]() for name in group if name not in read})
            usable = [name for name in group if (part := read[name]) and not is_unlabelled(part.labels)]
            if len(usable) > 1:
                raise InputError(
                    f"{location} has several {word} splits: {some(usable)}. Choose with --splits=TRAIN,HELD_OUT."
                )
            if usable:
                return usable[0]
        return None

    if unknown := [name for name in options.named_splits if name not in names]:
        raise InputError(f"{location} has no split {some(unknown)}. It has {some(names, 20)}. Correct --splits.")
    if stated := options.named_splits:
        for_training, held_out = [stated[0]], stated[-1] if len(stated) > 1 or options.held_out_only else None
        if held_out and not labelled([held_out], held_out):
            raise InputError(f"The split {held_out} of {location} has no labels. Name another with --splits.")
    else:
        for_training = [name for name in names if name == ALL] or [name for name in names if split_in(name) == TRAIN]
        words = sorted(HELD_OUT, key=lambda word: word != options.held_out)
        choices = (labelled([name for name in names if split_in(name) == word], word) for word in words)
        held_out = next(filter(None, choices), None)
    chosen = [held_out] if held_out else []
    if not (held_out and options.held_out_only):
        if not for_training:
            raise InputError(f"{location} has no training images, only {some(names)}. Name them with --splits.")
        chosen.insert(0, labelled(for_training, TRAIN) or for_training[0])
    unlabelled = [name for name in read if name not in chosen]
    leave_out("splits with no labels", unlabelled)
    leave_out(
        "other splits and folders", [n for n in names if n not in (*chosen, *unlabelled) and not options.held_out_only]
    )
    parts = [part for name in chosen if (part := read[name])]
    if len(parts) < len(chosen):
        raise InputError(f"{location} has no labelled training images. Name other data.")
    if held_out is None:
        return ALL, parts
    return next((word for word in HELD_OUT if word == split_in(held_out)), VALIDATION[0]), parts


def _group_numbers(parts: list[Part]) -> np.ndarray | None:
    """An image in no group has a number of its own."""
    if all(part.groups is None for part in parts):
        return None
    names = np.concatenate([np.full(len(part.images), "") if part.groups is None else part.groups for part in parts])
    first_row: dict[str, int] = {}
    return np.array([first_row.setdefault(name, row) if name else row for row, name in enumerate(names.tolist())])
