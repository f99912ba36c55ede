"""Data sets whose images lie inside a few large files: TFRecords, or Parquet."""

import collections
import functools
import itertools
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_resnet.data.images import Encoded
from keras_resnet.data.sources import columns, parquet, records
from keras_resnet.data.sources.listing import Listing, Options, Part
from keras_resnet.data.sources.sheets import Sheet
from keras_resnet.data.sources.split_names import ALL, HELD_OUT, split_in
from keras_resnet.data.sources.tables import parts_of
from keras_resnet.data.sources.tree import IMAGE_MAGIC, below
from keras_resnet.errors import InputError, some
from keras_resnet.tasks import MultiLabel

RECORD_NAME = re.compile(r".*\.(tfrecords?|tfrec|tfr|records?)([-.]\d+(-of-\d+)?)?(\.gz)?|.*-\d+-of-\d+(\.gz)?", re.I)
SHARD_NUMBER = re.compile(r"(.*)-(\d+)-of-(\d+)")
IMAGE_KEY, LABEL_KEY = "image/encoded", "image/class/label"
NAME_KEYS = ("image/class/synset", "image/class/text")
DESCRIPTIVE_KEYS = re.compile(r"image/(height|width|channels|format|colorspace|filename|source_id|key/.*|object/.*)")

Reader = Callable[[str, list[str], Options], tuple[Encoded, Sheet]]


def shards_among(paths: list[str]) -> list[str]:
    found = [path for path in paths if RECORD_NAME.fullmatch(os.path.basename(path))]
    return found or [path for path in paths if path.lower().endswith(parquet.SUFFIX) and parquet.image_column(path)]


def open_shards(root: str, paths: list[str], options: Options) -> Listing:
    """A file's name or folder gives its split. The shards of each must come from one folder."""
    read: Reader = _read_parquet if paths[0].lower().endswith(parquet.SUFFIX) else _read_records
    by_split = collections.defaultdict(list)
    for path in sorted(paths):
        *folders, name = below(root, path).split(os.sep)
        found = options.split_along([*re.split(r"[-.]", name), *folders[::-1]]) if len(paths) > 1 else None
        by_split[ALL if found is None or options.pools_splits else found].append(path)
    for shards in by_split.values():
        if len(folders := sorted(set(map(os.path.dirname, shards)))) > 1 and not options.pools_splits:
            raise InputError(f"There are shards of the same split in {some(folders)}. Name one folder as --data.")

    def parts(name: str) -> dict[str, Callable[[], Part | None]]:
        images, sheet = read(name, by_split[name], options)
        if not len(sheet):
            raise InputError(f"{by_split[name][0]} holds no images. Name other data.")
        if split_in(name) in HELD_OUT and not (
            set(options.label) & sheet.columns.keys() or columns.evident_targets(sheet, options)
        ):
            return {ALL: lambda: None}
        column, splits = columns.split_column(sheet, options) if len(by_split) == 1 else (None, None)
        return parts_of(sheet.without(column), images.take, splits, options)

    if len(by_split) == 1:
        return Listing(parts(*by_split))
    return Listing({name: functools.partial(lambda name: parts(name)[ALL](), name) for name in by_split})


def require_whole(paths: list[str]) -> None:
    """A download that has stopped half way must not pass for the data set."""
    numbered = collections.defaultdict(list)
    for match in filter(None, map(SHARD_NUMBER.match, paths)):
        numbered[match[1], int(match[3])].append(match[2])
    for (start, total), found in numbered.items():
        if len(found) < total:
            raise InputError(
                f"Only {len(found):,} of the {total:,} shards of {start} are there. Fetch the rest or, to use just "
                f"these, name them with a pattern: --data='{os.path.join(os.path.dirname(start), '*-of-*')}'."
            )


def _read_parquet(name: str, paths: list[str], options: Options) -> tuple[Encoded, Sheet]:
    column = parquet.image_column(paths[0]) or ""
    sheet = Sheet.joined([parquet.read_sheet(path, column) for path in paths])
    images = itertools.chain.from_iterable(parquet.images_in(path, column) for path in paths)
    return records.pack(name, images, options.workspace() / f"images-{records.unique_name(paths)}"), sheet


def _read_records(name: str, paths: list[str], options: Options) -> tuple[Encoded, Sheet]:
    shards = [records.uncompressed(path, options.workspace) for path in paths]
    first: dict[str, list[Any]] = next(
        (features for shard in shards for _, _, features in records.scan(shard)), {IMAGE_KEY: []}
    )
    files = [
        key for key, found in first.items() if found and isinstance(found[0], bytes) and IMAGE_MAGIC.match(found[0])
    ]
    if IMAGE_KEY not in first and len(files) != 1:
        raise InputError(
            f"{paths[0]} needs each image as the bytes of a JPEG or PNG file, under {IMAGE_KEY!r}. "
            f"Its records have {some(sorted(first), 20)}."
        )
    image_key = IMAGE_KEY if IMAGE_KEY in first else files[0]
    stated = (*options.label, options.group)
    keys = [
        key
        for key in sorted(first.keys() - {image_key, *files})
        if key in stated or not DESCRIPTIVE_KEYS.fullmatch(key)
    ]
    images, values = records.index(name, shards, image_key, keys, options.cache)
    found: dict[str, np.ndarray] = {}
    for key, rows in values.items():
        is_single = max(map(len, rows), default=0) < 2 and options.task is not MultiLabel
        found |= parquet.text_columns(key, [next(iter(row), None) for row in rows] if is_single else rows)
    if LABEL_KEY in found and not options.label:
        numbers = found[LABEL_KEY]
        names = (found[key] for key in NAME_KEYS if key in found and all(found[key]))
        found["label"] = next(
            (each for each in names if columns.are_one_to_one(each.tolist(), numbers.tolist())), numbers
        )
    shard_of = {shard: number for number, shard in enumerate(shards)}
    numbers = np.array([shard_of[shard] for shard in images.paths], int)
    places = np.arange(len(images)) - np.searchsorted(numbers, numbers) + 1
    return images, Sheet(found, np.array(paths, object)[numbers], places, unit="record")
