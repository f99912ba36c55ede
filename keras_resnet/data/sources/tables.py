"""Tables that name image files: finding the files, and from rows to labelled splits."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from keras_resnet.console import leave_out
from keras_resnet.data.images import Images
from keras_resnet.data.sources import columns, parquet
from keras_resnet.data.sources.listing import FOLDER, NONE, Listing, Options, Parts, by_split
from keras_resnet.data.sources.locating import Locator, at_path
from keras_resnet.data.sources.sheets import Evidence, Sheet, file_rank, read_text, sample_of
from keras_resnet.data.sources.split_names import ALL, HELD_OUT, TRAIN, split_in
from keras_resnet.data.sources.tree import below, files_under, split_suffix
from keras_resnet.errors import InputError, listed, some
from keras_resnet.tasks import MultiLabel

SUFFIXES = (".csv", ".tsv", ".txt", ".lst", parquet.SUFFIX)
TABLE_FOLDERS = re.compile(r"meta(data)?|annotations?|labels?|lists?|splits?|csvs?|tables?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    sheet: Sheet  # Without the columns of files and of splits.
    written: np.ndarray  # Each row's image as the table has it,
    files: np.ndarray  # and its path, or None.
    splits: np.ndarray | None  # From a column.

    @property
    def is_found(self) -> np.ndarray:
        return self.files.astype(bool)

    def take(self, rows: np.ndarray) -> "Table":
        splits = None if self.splits is None else self.splits[rows]
        return Table(self.sheet.take(rows), self.written[rows], self.files[rows], splits)


def is_table(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in SUFFIXES and not Path(data).is_dir()


def open_table(path: Path, options: Options) -> Listing:
    folder = str(path.parent)
    root = os.path.dirname(folder) if TABLE_FOLDERS.fullmatch(path.parent.name) else folder
    table = read_table(str(path), Locator(root), options, path.stem)
    if table is None:
        raise InputError(
            f"No column of {path} names images in or below {root}. Put the table beside its images, "
            "with a column of their paths or names."
        )
    return labelled_by([table], [ALL], folder, options)


def read_table(path: str, locator: Locator, options: Options, name: str) -> Table | None:
    """None if no column names images. `name` may say which split the table lists."""
    folder, best = os.path.dirname(path), None
    finders: list[Callable[[str], object]] = [functools.partial(at_path, folder), locator.matches]
    for find in finders:
        evidence = _evidence(find)
        sheet = parquet.read_sheet(path) if path.lower().endswith(parquet.SUFFIX) else read_text(path, evidence)
        if sheet and (choice := _file_column(sheet, evidence)) and (best is None or choice[0] > best[0]):
            best = *choice, sheet, find
        if best and best[0] > 0.5:  # Then the others are missing, rather than somewhere else.
            break
    if best is None:
        return None
    _, column, sheet, find = best
    split_column, splits = columns.split_column(sheet.without(column), options)
    if find is finders[0]:
        files = np.array(list(map(find, sheet.columns[column])), object)
    else:
        files = locator.locate(sheet, column, np.full(len(sheet), name, object) if splits is None else splits)
    return Table(sheet.without(column, split_column), sheet.columns[column], files, splits)


def _evidence(find: Callable[[str], object]) -> Evidence:
    return functools.cache(lambda text: 0 if "\0" in text else 2 if find(text) else int(bool(split_suffix(text)[1])))


def _file_column(sheet: Sheet, evidence: Evidence) -> tuple[float, str] | None:
    """The share of rows for which it leads to different images, and its name."""
    samples = {name: sample_of(cells) for name, cells in sheet.columns.items()}
    scores = {name: sum(map(evidence, set(cells))) / (2 * len(cells)) for name, cells in samples.items()}
    if not any(scores.values()):
        return None
    # Row numbers match files that are numbered, so a column of whole file names comes first.
    ranks = {
        name: (not any(split_suffix(cell)[1] for cell in samples[name]), file_rank(name) + (name == ""))
        for name, score in scores.items()
        if score and (score > 0.8 * max(scores.values()) or file_rank(name) < 2)
    }
    first, *rest = (name for name in ranks if ranks[name] == min(ranks.values()))
    if rivals := [name for name in rest if not _name_the_same(samples[first], samples[name])]:
        raise InputError(f"{sheet.source}: the images could be {some([first, *rivals])}. Call just one of them 'path'.")
    first = max([first, *rest], key=lambda name: len(samples[name][0]))
    return sum(evidence(cell) == 2 for cell in samples[first]) / len(samples[first]), first


def _name_the_same(first: list[str], second: list[str]) -> bool:
    return all(a.endswith(b) or b.endswith(a) for a, b in zip(first, second, strict=True))


def labelled_by(tables: list[Table], names: list[str], root: str, options: Options, hint: str = "") -> Listing:
    """`names` are the splits that the tables list, where they have no column for that."""
    tables = [_without_repeats(_without_missing(table, options), options) for table in tables]
    files = np.concatenate([table.files for table in tables])
    sheet = Sheet.joined([table.sheet for table in tables])
    splits: np.ndarray | None = np.concatenate(
        [
            np.full(len(t.files), name, object) if t.splits is None else t.splits
            for t, name in zip(tables, names, strict=True)
        ]
    )
    if len(set(names)) == 1 and all(table.splits is None for table in tables):
        splits = _splits_by_folder(root, files, sheet, options)
    folders = np.array(list(map(os.path.dirname, files)), object) if options.group == FOLDER else None
    return Listing(parts_of(sheet, lambda rows: files_under(root, files[rows]), splits, options, folders, hint))


def parts_of(
    sheet: Sheet,
    images: Callable[[np.ndarray], Images],
    splits: np.ndarray | None,
    options: Options,
    folders: np.ndarray | None = None,
    hint: str = "",
) -> Parts:
    group = columns.group_column(sheet, options)
    if options.group not in (None, NONE) and group is None and folders is None:
        raise InputError(
            f"{sheet.source} has no column {options.group}. For --group, choose from {some(list(sheet.columns), 20)}."
        )
    labels = columns.labels_in(sheet, columns.target_columns(sheet.without(group), options, hint))
    return by_split(images, labels, splits, columns.groups_in(sheet, group) if group else folders, options)


def _splits_by_folder(root: str, files: np.ndarray, sheet: Sheet, options: Options) -> np.ndarray | None:
    """If every listed image lies in a split's folder, and those are not a column's values."""
    split_of = functools.cache(lambda folder: options.split_along(below(root, folder).split(os.sep)))
    splits = [split_of(os.path.dirname(path)) for path in files]
    words = {name and split_in(name) for name in set(splits)}
    if None in splits or not (options.named_splits or (TRAIN in words and words & set(HELD_OUT))):
        return None
    return None if any(cells.tolist() == splits for cells in sheet.columns.values()) else np.array(splits, object)


def _without_missing(table: Table, options: Options) -> Table:
    rows = np.flatnonzero(~table.is_found)
    missing = [f"{table.sheet.unit} {table.sheet.lines[row]}: {table.written[row]}" for row in rows]
    if missing and (not options.skip_broken or len(rows) == len(table.files)):
        raise InputError(
            f"{table.sheet.source} lists files that do not exist. Paths start from its own folder. "
            f"Correct them, or pass --skip_broken.{listed(missing, 5)}"
        )
    leave_out(f"files that {table.sheet.source} lists and that do not exist", missing)
    return table.take(np.flatnonzero(table.is_found))


def _without_repeats(table: Table, options: Options) -> Table:
    """Rows for one file must agree, unless each gives one of its tags."""
    first_row: dict[str, int] = {}
    firsts = np.array([first_row.setdefault(path, row) for row, path in enumerate(table.files)])
    repeats, sheet = np.flatnonzero(firsts != np.arange(len(firsts))), table.sheet
    if not len(repeats) or not columns.candidates(sheet) + list(options.label) + columns.evident_targets(
        sheet, options
    ):
        return table.take(np.unique(firsts))
    targets = [sheet.columns[name] for name in columns.target_columns(sheet, options)]
    if options.task is MultiLabel and len(targets) == 1:
        tags = targets.pop()
        for row in repeats:
            tags[firsts[row]] += f";{tags[row]}"
    for cells in [*targets, *([] if table.splits is None else [table.splits])]:
        for row in repeats[cells[repeats] != cells[firsts[repeats]]][:1]:
            raise InputError(
                f"{sheet.source}: {sheet.unit}s {sheet.lines[firsts[row]]} and {sheet.lines[row]} disagree about "
                f"{table.files[row]}. Keep one or, if each gives a tag, pass --task=multi_label."
            )
    return table.take(np.unique(firsts))
