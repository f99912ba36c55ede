"""Targets as a source holds them, before it is decided what they are."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

import numpy as np

from keras_resnet.errors import InputError, some

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
COMMA_NUMBER = re.compile(r"[-+]?\d+(,\d+)?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})?")
TRUTHS = {"true": "1", "false": "0"}
TAG_SEPARATORS = (";", "|", ",")
# What spreadsheets, pandas, R and databases write for a missing value.
MISSING = re.compile(r"#[A-Z/0]+[!?]|#?N/A|n/a|#?NA|<NA>|-?(NaN|nan)|NAN|NULL|null|\\N|\?")
NOT_A_NUMBER = re.compile(r"none|na|n\.a\.|unknown|missing|[-.\u2013\u2014]", re.IGNORECASE)
LARGEST_NUMBER = 1e18  # Its square still fits in float32.


@dataclasses.dataclass(frozen=True)
class Labels:
    cells: np.ndarray  # (images, columns), of text or of numbers.
    columns: tuple[str, ...]
    place: Callable[[int], str]  # Where a row stands, for messages.
    classes: tuple[str, ...] | None = None  # If the source itself says that these are its classes, in this order.

    @classmethod
    def of_classes(cls, numbers: np.ndarray, classes: Iterable[str], place: Callable[[int], str]) -> "Labels":
        """The number -1 is a missing label."""
        classes = tuple(classes)
        return cls(np.array([*classes, ""], object)[numbers, np.newaxis], ("label",), place, classes)

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        """Of one or two splits."""
        first, last = parts[0], parts[-1]
        if first.columns != last.columns:
            raise InputError(
                f"{first.place(0)} has the targets {some(first.columns)}, and {last.place(0)} has "
                f"{some(last.columns)}. Give both splits the same form of labels."
            )
        classes = first.classes
        if classes and classes != last.classes:
            classes = in_natural_order([*classes, *(last.classes or last.texts())])
        count, cells = len(first.cells), np.concatenate([part.cells for part in parts])
        return cls(cells, first.columns, lambda n: first.place(n) if n < count else last.place(n - count), classes)

    def take(self, rows: np.ndarray) -> "Labels":
        return dataclasses.replace(self, cells=self.cells[rows], place=lambda row: self.place(rows[row]))

    def marked_missing(self) -> np.ndarray:
        """The rows with #N/A, NaN or the like. A blank cell is for the task to judge."""
        if not self.is_text:
            return np.any(np.isnan(self.cells.astype(np.float64)), axis=1)
        texts = set(self.cells.ravel().tolist())
        if self.classes is not None:
            return self.rows_with(texts - set(self.classes))
        marks = set(filter(MISSING.fullmatch, texts))
        words = {text for text in texts - marks if text and not NUMBER.fullmatch(text)}
        if len(words) < len(texts - marks - {""}) and all(map(NOT_A_NUMBER.fullmatch, words)):
            marks |= words
        elif words and all(len(word) == 2 and word.isupper() for word in words):
            marks.discard("NA")  # A code among codes, such as a continent's.
        return self.rows_with(marks)

    def rows_with(self, texts: set[str]) -> np.ndarray:
        if not texts or not self.is_text:
            return np.zeros(len(self.cells), bool)
        return np.frompyfunc(texts.__contains__, 1, 1)(self.cells).astype(bool).any(axis=1)

    @property
    def is_text(self) -> bool:
        return self.cells.dtype.kind in "UO"

    def distinct(self) -> list[str]:
        """The first column's different values, in the order in which they come."""
        return list(dict.fromkeys(self.texts()))

    def texts(self) -> list[str]:
        column = self.cells[:, 0].tolist()
        return column if self.is_text else [str(int(value) if value % 1 == 0 else value) for value in column]

    def numbers(self) -> np.ndarray:
        """Each cell's value, or NaN."""
        if not self.is_text:
            return self.cells.astype(np.float64)
        texts = set(self.cells.ravel().tolist())
        # "1,250" alone could be either; beside a "1,5" it cannot.
        has_decimal_comma = all(map(COMMA_NUMBER.fullmatch, texts)) and not all(map(THOUSANDS.fullmatch, texts))
        plain = {
            text: text.replace(",", ".") if has_decimal_comma else TRUTHS.get(text.lower(), text) for text in texts
        }
        values = {text: float(form) if NUMBER.fullmatch(form) else np.nan for text, form in plain.items()}
        return np.vectorize(values.get, [np.float64])(self.cells)

    def required_numbers(self) -> np.ndarray:
        numbers = self.numbers()
        for row, column in np.argwhere(~(np.abs(numbers) < LARGEST_NUMBER))[:1]:
            self.refuse(row, column, "is not a number. Write it like 1250.5, or delete the row")
        return numbers

    def flags(self) -> np.ndarray:
        numbers = self.numbers()
        for row, column in np.argwhere(~np.isin(numbers, (0, 1)))[:1]:
            self.refuse(row, column, "is neither 0 nor 1. For numbers, pass --task=regression")
        return numbers == 1

    def tag_lists(self) -> list[list[str]]:
        """The first column, split at the first separator that it has anywhere."""
        texts = self.texts()
        marks = TAG_SEPARATORS[:-1] if self.classes else TAG_SEPARATORS  # A class's name may have a comma.
        separator = next((mark for mark in marks if any(mark in text for text in texts)), None)
        if separator is None and (self.classes or not spaces_separate(self.distinct())):
            separator = TAG_SEPARATORS[0]
        return [split_tags(text, separator) for text in texts]

    def require_one_spelling(self, names: Iterable[tuple[int, str]]) -> None:
        """`names` are (row, name). Names that a source declares are taken as they are."""
        rows: dict[str, int] = {}
        for row, name in names if self.classes is None else ():
            rows.setdefault(name, row)
        spellings: dict[str, str] = {}
        for name, row in rows.items():
            if (first := spellings.setdefault(_loosely(name), name)) != name:
                raise InputError(
                    f"The label is {first!r} at {self.place(rows[first])} and {name!r} at {self.place(row)}. "
                    "Spell them alike if they are one class, or more differently if they are two."
                )

    def refuse(self, row: int, column: int, complaint: str) -> NoReturn:
        value = self.cells[row].tolist()[column]
        raise InputError(f"{self.place(row)}: the {self.columns[column]} {value!r} {complaint}.")

    def quoted(self) -> str:
        return some([repr(text) for text in self.distinct()], 3)


def split_tags(text: str, separator: str | None) -> list[str]:
    """Also reads a Python list, which is how pandas writes one."""
    is_list = text.startswith("[") and text.endswith("]")
    parts = (text[1:-1] if is_list else text).split(separator)
    return [tag for part in parts if (tag := part.strip(" '\"" if is_list else None))]


def spaces_separate(labels: list[str]) -> bool:
    """Whether these look like words in free combination, rather than names such as "golden retriever"."""
    phrases = [label.split() for label in labels if label]
    alone = {words[0] for words in phrases if len(words) == 1}
    combines_labels = any(len(words) > 1 and set(words) <= alone for words in phrases)
    outnumber_words = len(phrases) > len({word for words in phrases for word in words})
    return len(set(map(len, phrases))) > 1 and (outnumber_words or (combines_labels and len(alone) * 2 >= len(phrases)))


def in_natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """Alphabetical, unless all are whole numbers: then 2 comes before 10."""
    ordered = sorted(set(names))
    return tuple(sorted(ordered, key=int) if all(name.isdecimal() for name in ordered) else ordered)


def _loosely(label: str) -> str:
    """What is left of a label after the changes that typing and spreadsheets make."""
    label = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label))).rstrip(".")
    whole, _, fraction = label.partition(".")
    is_whole_number = whole.isdecimal() and not fraction.strip("0")
    return str(int(whole)) if is_whole_number else label.casefold()
