"""CSV files with a column of paths, one or more of targets, and perhaps one of splits."""

import csv
import io
import os
import unicodedata
from pathlib import Path

import numpy as np

from keras_resnet.data.examples import Listing
from keras_resnet.data.sources.folders import HELD_OUT_NAMES, IMAGE_SUFFIXES, TRAIN_NAMES, class_name, files_under
from keras_resnet.errors import InputError, some
from keras_resnet.tasks import Labels

SUFFIXES = (".csv", ".tsv", ".txt")
COLUMN_NAMES = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "labels", "class", "category", "tags", "target"),
    "split": ("split",),
}
NOT_TARGETS = ("", "id", "index", "unnamed")
DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 20

Rows = list[tuple[int, list[str]]]  # (line number, cells)


def is_table(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in SUFFIXES and not Path(data).is_dir()


def open_table(table: Path, label: list[str], is_task_stated: bool, held_out_only: bool) -> Listing:
    header, rows = _header_and_rows(table)
    path_column, split_column = (_column(table, header, role) for role in ("path", "split"))
    targets = _target_columns(table, header, rows, label, is_task_stated)
    splits: dict[str, list[tuple[str, int, list[str]]]] = {}
    seen: dict[str, tuple[int, list[str], str]] = {}
    missing = []
    for line, cells in rows:
        values = [class_name(" ".join(cells[column].split())) for column in targets]
        split = "train" if split_column is None else cells[split_column].lower()
        if split not in TRAIN_NAMES + HELD_OUT_NAMES:
            raise InputError(f"{table}, line {line}: split must be train, val or test; got {split!r}.")
        if (path := _locate(table.parent, cells[path_column or 0])) is None:
            missing.append(f"\n  line {line}: {cells[path_column or 0]}")
        elif (first := seen.setdefault(path, (line, values, split)))[0] == line:
            splits.setdefault("train" if split in TRAIN_NAMES else split, []).append((path, line, values))
        elif first[1:] != (values, split):
            raise InputError(f"{table}: lines {first[0]} and {line} disagree about {path}. Keep one.")
    if missing:
        raise InputError(f"{table} lists files that do not exist. Paths start from its own folder.{''.join(missing)}")
    split = next((name for name in HELD_OUT_NAMES if name in splits), "all")
    if "train" not in splits and not (held_out_only and split in splits):
        raise InputError(f"{table} lists no training images. Add lines of path,label.")
    parts = [splits[name] for name in ("train", split) if name in splits][-1 if held_out_only else 0 :]
    _, lines, values = zip(*(entry for part in parts for entry in part), strict=True)  # type: ignore[assignment]
    names = tuple(header[column] for column in targets)
    labels = Labels(np.array(values, object), names, lambda row: f"{table}, line {lines[row]}")
    images = [files_under(table.parent, [entry[0] for entry in part]) for part in parts]
    return Listing(str(table), labels, images[0], images[1] if len(images) > 1 else None, split)


def _target_columns(table: Path, header: list[str], rows: Rows, label: list[str], is_task_stated: bool) -> list[int]:
    if unknown := [name for name in label if name not in header]:
        raise InputError(f"{table} has no column {some(unknown)}. For --label, choose from {some(header, 20)}.")
    if label:
        return [header.index(name) for name in label]
    if (named := _column(table, header, "label")) is not None:
        return [named]
    others = {_column(table, header, role) for role in ("path", "split")}
    rest = [column for column, name in enumerate(header) if column not in others and _word(name) not in NOT_TARGETS]
    cells = np.array([[row[column] for column in rest] for _, row in rows], object).reshape(len(rows), len(rest))
    if len(rest) == 1:
        return rest
    numbers = Labels(cells, (), str).numbers() if cells.size else np.full((1, 1), np.nan)
    are_targets = is_task_stated or np.isin(numbers, (0, 1)).all() or (numbers % 1).any(axis=0).all()
    if np.isfinite(numbers).all() and are_targets:
        return rest
    raise InputError(f"{table} has no column called label. Name the target with --label: {some(header, 20)}.")


def _locate(folder: Path, text: str) -> str | None:
    spellings = (
        text,
        text.replace("\\", "/"),
        *(unicodedata.normalize(form, text) for form in ("NFC", "NFD")),
    )
    paths = (os.path.normpath(os.path.join(folder, spelling)) for spelling in spellings)
    return next(filter(os.path.isfile, paths), None)


def _names_an_image(folder: Path, text: str) -> bool:
    return os.path.splitext(text)[1].lower() in IMAGE_SUFFIXES or _locate(folder, text) is not None


def _header_and_rows(table: Path) -> tuple[list[str], Rows]:
    """Without a header, the columns are path and label."""
    try:
        text = table.read_text("utf-8-sig")
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
            rows = [row for row in rows if any(row[1])]
            for position, (_, cells) in enumerate(rows[:MAX_TITLE_LINES]):
                if sum(map(bool, cells)) > 1 and _column(table, cells, "path") is not None:
                    return cells, _as_wide(table, [row for row in rows[position + 1 :] if row[1] != cells], len(cells))
                if len(cells) == 2 and _names_an_image(table.parent, cells[0]):
                    return ["path", "label"], _as_wide(table, rows[position:], 2)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{table} is not UTF-8 CSV ({error}). Save it as 'CSV UTF-8'.") from error
    raise InputError(f"{table} has no columns called path and label. Add that header, and save it as 'CSV UTF-8'.")


def _word(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))


def _column(table: Path, header: list[str], role: str) -> int | None:
    words = list(map(_word, header))
    places = [i for i, word in enumerate(words) if word == role]
    places = places or [i for i, word in enumerate(words) if word in COLUMN_NAMES[role]]
    if len(places) > 1:
        raise InputError(
            f"{table}: the {role} column could be {some([header[i] for i in places])}. Call just one of them {role!r}."
        )
    return places[0] if places else None


def _as_wide(table: Path, rows: Rows, width: int) -> Rows:
    for line, cells in rows:
        if any(cells[width:]):
            raise InputError(f"{table}, line {line} has too many values. Put quotes around any with a comma.")
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
