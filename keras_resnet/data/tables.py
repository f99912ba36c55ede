"""CSV files of `path,label`, with an optional `split` column."""

import csv
import io
import os
import unicodedata
from pathlib import Path

from keras_resnet.data.folders import HELD_OUT_NAMES, IMAGE_SUFFIXES, TRAIN_NAMES, Labelled, class_name, labelled_files
from keras_resnet.data.images import Data
from keras_resnet.errors import InputError, some

COLUMN_NAMES = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "category"),
    "split": ("split",),
}
DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 20

Rows = list[tuple[int, list[str]]]  # (line number, cells)


def open_table(table: Path, held_out_only: bool) -> Data:
    rows, columns = _rows_and_columns(table)
    splits: dict[str, Labelled] = {}
    seen: dict[str, tuple[int, str, str]] = {}
    spellings: dict[str, tuple[int, str]] = {}
    missing = []
    for line, cells in rows:
        values = {name: cells[i] if i < len(cells) else "" for name, i in columns.items()}
        if blank := [name for name, value in values.items() if not value]:
            raise InputError(f"{table}, line {line} has no {blank[0]}. Fill it in, or delete the line.")
        label, split = class_name(" ".join(values["label"].split())), values.get("split", "train").lower()
        if split not in TRAIN_NAMES + HELD_OUT_NAMES:
            raise InputError(f"{table}, line {line}: split must be train, val or test; got {split!r}.")
        first_line, spelling = spellings.setdefault(_loosely(label), (line, label))
        if spelling != label:
            raise InputError(
                f"{table} has the label {spelling!r} on line {first_line} and {label!r} on line {line}. "
                "Spell them alike if they are one class, or more differently if they are two."
            )
        if (path := _locate(table.parent, values["path"])) is None:
            missing.append(f"\n  line {line}: {values['path']}")
        elif (first := seen.setdefault(path, (line, label, split)))[0] == line:
            splits.setdefault("train" if split in TRAIN_NAMES else split, []).append((path, label))
        elif first[1:] != (label, split):
            raise InputError(f"{table}: lines {first[0]} and {line} disagree about {path}. Keep one.")
    if missing:
        raise InputError(f"{table} lists files that do not exist. Paths start from its own folder.{''.join(missing)}")
    split = next((name for name in HELD_OUT_NAMES if name in splits), "all")
    if held_out_only and split in splits:
        return labelled_files(table, table.parent, splits[split], split=split)
    if "train" not in splits:
        raise InputError(f"{table} lists no training images. Add lines of path,label.")
    return labelled_files(table, table.parent, splits["train"], splits.get(split), split)


def _loosely(label: str) -> str:
    """What is left of a label after the changes that typing and spreadsheets make."""
    label = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label))).rstrip(".")
    whole, _, fraction = label.partition(".")
    is_whole_number = whole.isdecimal() and not fraction.strip("0")
    return str(int(whole)) if is_whole_number else label.casefold()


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


def _rows_and_columns(table: Path) -> tuple[Rows, dict[str, int]]:
    """The data rows, and where each column is: from the header, or path first if there is none."""
    try:
        text = table.read_text("utf-8-sig")
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
            rows = [row for row in rows if any(row[1])]
            for position, (_, cells) in enumerate(rows[:MAX_TITLE_LINES]):
                if columns := _header(table, cells):
                    body = [row for row in rows[position + 1 :] if row[1] != cells]
                    return _no_wider(table, body, cells), columns
                if len(cells) == 2 and _names_an_image(table.parent, cells[0]):
                    return _no_wider(table, rows[position:], cells), {"path": 0, "label": 1}
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{table} is not UTF-8 CSV ({error}). Save it as 'CSV UTF-8'.") from error
    raise InputError(f"{table} has no columns called path and label. Add that header, and save it as 'CSV UTF-8'.")


def _header(table: Path, cells: list[str]) -> dict[str, int] | None:
    words = ["".join(filter(str.isalpha, cell.lower())) for cell in cells]
    found = {
        column: [i for i, word in enumerate(words) if word == column]
        or [i for i, word in enumerate(words) if word in names]
        for column, names in COLUMN_NAMES.items()
    }
    if not (found["path"] and found["label"]):
        return None
    for column, places in found.items():
        if len(places) > 1:
            raise InputError(
                f"{table}: the {column} column could be {some([cells[i] for i in places])}. "
                f"Call just one of them {column!r}."
            )
    return {column: places[0] for column, places in found.items() if places}


def _no_wider(table: Path, rows: Rows, first: list[str]) -> Rows:
    for line, cells in rows:
        if any(cells[len(first) :]):
            raise InputError(f"{table}, line {line} has too many values. Put quotes around any with a comma.")
    return rows
