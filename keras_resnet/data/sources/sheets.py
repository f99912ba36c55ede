"""Tables as columns of text, and reading them from CSV files and plain lists."""

import collections
import csv
import dataclasses
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_resnet.data.sources.tree import IMAGE_SUFFIXES
from keras_resnet.errors import InputError

WHOLE_LINE, SPACES = "", " "
DELIMITERS = (",", ";", "\t", "|", WHOLE_LINE, SPACES)
FILE_NAMES = (
    "path",
    "file filename filepath image imagepath",
    "filepaths filenames imagename imageid img images",
    "id",
)
SAMPLE_ROWS = 60
NAME_THEN_REST = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(.*)", re.IGNORECASE)

Evidence = Callable[[str], int]  # 2 for text that leads to an image, 1 for other text with an image's suffix.
Row = tuple[int, list[str]]  # (line number, cells)


@dataclasses.dataclass(frozen=True)
class Sheet:
    columns: dict[str, np.ndarray]
    sources: np.ndarray  # For each row: the file that it stands in,
    lines: np.ndarray  # and where.
    has_header: bool = True
    classes: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # Where a column declares its own.
    unit: str = "line"

    @classmethod
    def joined(cls, sheets: Sequence["Sheet"]) -> "Sheet":
        """By column name. A 0/1 column that a sheet of such columns lacks is 0 there; any other is blank."""
        names = dict.fromkeys(name for sheet in sheets for name in sheet.columns)
        flags = {name for sheet in sheets for name, cells in sheet.columns.items() if set(cells) <= {"0", "1"}}
        flags = flags if len(flags) > 1 else set()

        def column(sheet: Sheet, name: str) -> np.ndarray:
            if name in sheet.columns:
                return sheet.columns[name]
            return np.full(len(sheet), "0" if name in flags and flags & sheet.columns.keys() else "", object)

        return dataclasses.replace(
            sheets[0],
            columns={name: np.concatenate([column(sheet, name) for sheet in sheets]) for name in names},
            sources=np.concatenate([sheet.sources for sheet in sheets]),
            lines=np.concatenate([sheet.lines for sheet in sheets]),
        )

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def source(self) -> str:
        return self.sources[0]

    def place(self, row: int) -> str:
        return f"{self.sources[row]}, {self.unit} {self.lines[row]}"

    def take(self, rows: np.ndarray) -> "Sheet":
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return dataclasses.replace(self, columns=columns, sources=self.sources[rows], lines=self.lines[rows])

    def without(self, *names: str | None) -> "Sheet":
        return dataclasses.replace(self, columns={name: c for name, c in self.columns.items() if name not in names})


def word(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def file_rank(name: str) -> int:
    """How surely a column of this name holds the images. 0 is surest."""
    return next((rank for rank, names in enumerate(FILE_NAMES) if word(name) in names.split()), len(FILE_NAMES))


def sample_of(items: Sequence[str] | np.ndarray) -> list[str]:
    """The first items, and some from all over."""
    first = SAMPLE_ROWS // 2
    return [*items[:first], *items[first :: max(1, len(items) // first)]]


def read_text(path: str, evidence: Evidence) -> Sheet | None:
    """None if nothing in it names an image. The delimiter is the one under which most cells do."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line} is not UTF-8. Save the file as 'CSV UTF-8'.") from error
    lines = [line[: csv.field_size_limit()] for line in sample_of(text.split("\n"))]

    def score(delimiter: str) -> int:
        rows = [cells for line in lines for _, cells in _rows(path, line, delimiter)]
        cells = {pair for row in rows if len(row) > 1 or delimiter == WHOLE_LINE for pair in enumerate(row)}
        totals: collections.Counter[int] = collections.Counter()
        for column, cell in cells:
            totals[column] += evidence(cell)
        return max(totals.values(), default=0)

    if not score(delimiter := max(DELIMITERS, key=score)):
        return None
    rows = list(_rows(path, text, delimiter))
    for line, cells in rows:
        swallowed = [later for cell in cells if "\n" in cell for later in cell.split("\n")[1:]]
        if any(evidence(cell.strip(' "')) for later in swallowed for cell in later.split(delimiter)):
            raise _unclosed(path, line)
    header, rows = _header_and_body(rows, evidence)
    if delimiter == SPACES and len({len(cells) for _, cells in rows}) > 1:  # A label of several words.
        rows = [(line, [cells[0], " ".join(cells[1:])]) for line, cells in rows]
    widths = collections.Counter(len(cells) for _, cells in rows)
    width = len(header) if header else widths.most_common(1)[0][0]
    grid = np.full((len(rows), width), "", object)
    for row, (line, found) in enumerate(rows):
        if any(found[width:]):
            raise InputError(f"{path}, line {line} has too many values. Put quotes around any with {delimiter!r}.")
        grid[row, : len(found)] = found[:width]
    names = _distinct(header or [str(number + 1) for number in range(width)])
    columns = {name: column for name, column in zip(names, grid.T, strict=True) if any(column)}
    return Sheet(columns, np.full(len(rows), path, object), np.array([line for line, _ in rows]), bool(header))


def _rows(path: str, text: str, delimiter: str) -> Iterator[Row]:
    """Those that are not blank, each with the line that it starts on."""
    if delimiter in (WHOLE_LINE, SPACES):
        for line, content in enumerate(map(str.strip, text.split("\n")), 1):
            if content and delimiter == WHOLE_LINE:
                yield line, [content.strip('"')]
            elif content:
                match = NAME_THEN_REST.fullmatch(content)
                yield line, [match[1].strip('"'), *match[2].split()] if match else content.split()
        return
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _unclosed(path, line) from error


def _unclosed(path: str, line: int) -> InputError:
    return InputError(f'{path}, line {line} opens a quote (") and does not close it. Close or remove it.')


def _header_and_body(rows: list[Row], evidence: Evidence) -> tuple[list[str], list[Row]]:
    """Titles may come first. Then comes any header, and then rows, of which the first may name missing files."""
    first = next((place for place, (_, cells) in enumerate(rows) if any(map(evidence, cells))), 0)
    example = rows[first][1]
    column = max(range(len(example)), key=lambda place: evidence(example[place]))
    filled = min(2, sum(map(bool, example)))
    before = [place for place in range(first) if sum(map(bool, rows[place][1])) >= filled]
    named = [place for place in before if min(map(file_rank, rows[place][1])) < len(FILE_NAMES)]
    wordy = [place for place in before if not re.search(r"\d", "".join(rows[place][1][column : column + 1]))]
    if not (named or wordy):
        return [], rows[before[0] if before else first :]
    start = (named or wordy)[-1]
    header = rows[start][1]
    return header, [row for row in rows[start + 1 :] if row[1] != header]


def _distinct(names: Iterable[str]) -> list[str]:
    """A name that is repeated gets an apostrophe."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "'"
        found.append(name)
    return found
