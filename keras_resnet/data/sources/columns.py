"""Which of a table's columns hold the split, the group and the targets."""

import re

import numpy as np

from keras_resnet.console import log
from keras_resnet.data.sources.listing import Options
from keras_resnet.data.sources.sheets import Sheet, word
from keras_resnet.data.sources.split_names import HELD_OUT, TEST, TRAIN, VALIDATION, split_in
from keras_resnet.data.sources.tree import class_name
from keras_resnet.errors import InputError, some
from keras_resnet.tasks import Labels
from keras_resnet.tasks.labels import NUMBER

LABEL_NAMES = (  # In order of precedence.
    "label",
    "labels class category tags target",
    "classes classname labelname categoryname tag targets",
    "classid classindex labelid categoryid",
)
SPLIT_NAMES = "split splits set subset partition usage phase stage mode dataset fold kfold".split()
GROUP_WORDS = "patient subject person participant case lesion study video clip".split()  # The widest first.
GROUP_NAME = re.compile(f"({'|'.join(GROUP_WORDS)})(id|no|number|name)?")
ROW_NUMBER_NAME = re.compile(r"|id|index|unnamed\d*|indexlevel\d+")
YES, NO = ("1", "1.0", "true", "yes", "y", "x"), ("0", "0.0", "false", "no", "n")
FEWEST_TO_TELL = 10  # In fewer rows, a column's values may all differ by chance.


def split_column(sheet: Sheet, options: Options) -> tuple[str | None, np.ndarray | None]:
    """Its name, and each row's split. It is known by its values, or by its name where those are yes and no."""
    found = {}
    for name, cells in sheet.without(*options.label).columns.items():
        if _label_rank(name) < len(LABEL_NAMES) or len(values := set(cells.tolist())) > 100:
            continue
        words = {value: split_in(value) for value in values}
        if options.named_splits:
            if values >= set(options.named_splits):
                found[name] = {value: value for value in values}
        elif flags := _split_flags(sheet, name, values):
            found[name] = flags
        elif _holds_splits(name, set(words.values())):
            found[name] = {value: words[value] or "" for value in values}
    ranks = {name: [*SPLIT_NAMES, word(name)].index(word(name)) for name in found}
    best = [name for name in found if ranks[name] == min(ranks.values())]
    if not best or (options.pools_splits and "" in found[best[0]].values()):
        return next(iter(best), None), None
    each = [np.array([found[name][cell] for cell in sheet.columns[name]], object) for name in best]
    splits = each[0]
    for name, other in zip(best[1:], each[1:], strict=True):
        if not _split_flags(sheet, name, set(found[name])) and (other != splits).any():
            raise InputError(f"{sheet.source}: the split could be {some(best)}. Call just one of them 'split'.")
        splits = np.where((splits == TRAIN) | np.isin(other, TEST), other, splits)  # As for is_valid beside is_test.
    for row in np.flatnonzero(splits == "")[:1]:
        raise InputError(
            f"{sheet.place(row)}: {best[0]} must be train, val or test; got {sheet.columns[best[0]][row]!r}. "
            "Correct it, name the values with --splits=TRAIN,HELD_OUT, or pass --splits=none."
        )
    return best[0], splits


def _holds_splits(name: str, words: set[str | None]) -> bool:
    if word(name) in ("split", "partition") or (word(name) in SPLIT_NAMES and any(words)):
        return True
    return TRAIN in words and None not in words and not words.isdisjoint(HELD_OUT)


def _split_flags(sheet: Sheet, name: str, values: set[str]) -> dict[str, str]:
    """For a column such as is_valid. A bare `train` among other flags is a tag."""
    split = split_in(re.sub(r"(?i)^is[_ ]?", "", name))
    if split not in (TRAIN, *HELD_OUT) or not {value.lower() for value in values} <= {*YES, *NO, ""}:
        return {}
    if not word(name).startswith("is"):
        others = sheet.without(*filter(split_in, sheet.columns)).columns
        is_named = any(_label_rank(other) < len(LABEL_NAMES) for other in others)
        if not others or (not is_named and any(set(cells) <= {"0", "1"} for cells in others.values())):
            return {}
    yes, no = (TRAIN, VALIDATION[0]) if split == TRAIN else (VALIDATION[0] if split in VALIDATION else split, TRAIN)
    return {value: yes if value.lower() in YES else no for value in values}


def group_column(sheet: Sheet, options: Options) -> str | None:
    """The stated one, or one with a name such as patient_id whose values recur."""
    if options.group:
        return options.group if options.group in sheet.columns else None
    names = sheet.without(*options.label).columns if len(sheet.columns) > 1 else ()  # A lone column is the target.
    matches = {name: GROUP_NAME.fullmatch(word(name)) for name in names}
    ranks = {name: GROUP_WORDS.index(match[1]) for name, match in matches.items() if match}
    recurring = [name for name in ranks if 1 < len(set(sheet.columns[name].tolist())) < len(sheet)]
    return min(recurring, key=ranks.__getitem__, default=None)


def groups_in(sheet: Sheet, column: str | None) -> np.ndarray | None:
    if column is None:
        return None
    cells = sheet.columns[column]
    groups = np.where(Labels(cells[:, np.newaxis], (column,), str).marked_missing(), "", cells)
    log.info(f"Images with the same {column} stay on one side of a split. There are {len(set(groups) - {''}):,}.")
    return groups


def candidates(sheet: Sheet) -> list[str]:
    """The columns that could be targets: not row numbers, ids, free text, or the same in every row."""

    def could_be(name: str, cells: np.ndarray) -> bool:
        values = set(cells.tolist())
        if ROW_NUMBER_NAME.fullmatch(word(name)) or word(name) in SPLIT_NAMES[:4] or _is_split_flag(name):
            return False
        if len(values) < len(cells) or len(cells) < 3:
            return len(values) > 1 or values <= {"0", "1"}
        if all(map(str.isdecimal, values)):
            return not word(name).endswith("id") and max(map(int, values)) - min(map(int, values)) >= len(values)
        return len(cells) < FEWEST_TO_TELL or _are_numbers(cells) or any(";" in value for value in values)

    return [name for name, cells in sheet.columns.items() if could_be(name, cells)]


def is_free_text(sheet: Sheet, name: str) -> bool:
    """Such as captions, authors or addresses, which mostly differ from row to row."""
    cells = sheet.columns[name]
    is_varied = len(cells) >= FEWEST_TO_TELL and 2 * len(set(cells.tolist())) > len(cells)
    return is_varied and _label_rank(name) == len(LABEL_NAMES) and not _are_numbers(cells)


def evident_targets(sheet: Sheet, options: Options) -> list[str]:
    """Empty if nothing settles which they are."""
    ranks = {name: _label_rank(name) for name in sheet.columns}
    named = [name for name in ranks if ranks[name] == min(ranks.values()) < len(LABEL_NAMES)]
    if named:
        return _one_of_equals(sheet, named)
    rest = candidates(sheet)
    if len(rest) < 2:
        return rest
    labels = labels_in(sheet, rest)
    numbers = labels.numbers()[~labels.marked_missing() & ~labels.rows_with({""})]
    are_flags_or_decimals = np.isin(numbers, (0, 1)).all() or (numbers % 1).any(axis=0).all()
    if len(numbers) and np.isfinite(numbers).all() and (options.task or are_flags_or_decimals):
        return rest
    words = [name for name in rest if not _are_numbers(sheet.columns[name])]
    return words if len(words) == 1 and not sheet.has_header else _one_of_equals(sheet, rest)


def target_columns(sheet: Sheet, options: Options, hint: str = "") -> list[str]:
    if unknown := [name for name in options.label if name not in sheet.columns]:
        raise InputError(
            f"{sheet.source} has no column {some(unknown)}. For --label, choose from {some(list(sheet.columns), 20)}."
        )
    rest = [name for name in sheet.columns if not ROW_NUMBER_NAME.fullmatch(word(name))]
    if found := list(options.label) or evident_targets(sheet, options) or (rest if len(rest) == 1 else []):
        return found
    if not rest:
        raise InputError(f"{sheet.source} lists images, but no labels. Add a column called label.{hint}")
    raise InputError(
        f"{sheet.source} has no one column called label. Name the target with --label: {some(rest, 20)}.{hint}"
    )


def labels_in(sheet: Sheet, names: list[str]) -> Labels:
    cells = np.stack([sheet.columns[name] for name in names], axis=1)
    forms = {text: class_name(" ".join(text.split())) for text in set(cells.ravel().tolist())}
    found = {form.lower() for form in forms.values()}
    if len(names) > 1 and any(found <= {*YES, *nos} for nos in ([""], ["-1", "-1.0"], [*NO, ""])):
        blank = "" if found & set(NO) else "0"  # Beside a written no, a blank is not known.
        forms = {text: "1" if form.lower() in YES else "0" if form else blank for text, form in forms.items()}
    cells = np.frompyfunc(forms.get, 1, 1)(cells)
    shown = ("label",) if len(names) == 1 and not sheet.has_header else tuple(map(class_name, names))
    return Labels(cells, shown, sheet.place, sheet.classes.get(names[0]) if len(names) == 1 else None)


def are_one_to_one(first: list[str], second: list[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _one_of_equals(sheet: Sheet, names: list[str]) -> list[str]:
    """Of columns that say the same, such as a class's number and its name, the first in words."""
    columns = [sheet.columns[name].tolist() for name in names]
    is_telling = len(names) == 1 or len(set(columns[0])) < len(sheet)
    if not is_telling or not all(are_one_to_one(columns[0], other) for other in columns[1:]):
        return []
    return [min(names, key=lambda name: _are_numbers(sheet.columns[name]))]


def _is_split_flag(name: str) -> bool:
    return word(name) in ("fold", "kfold") or (word(name).startswith("is") and split_in(name[2:]) is not None)


def _are_numbers(cells: np.ndarray) -> bool:
    values = set(cells.tolist()) - {""}
    return 2 * sum(bool(NUMBER.fullmatch(value.replace(",", "."))) for value in values) > len(values)


def _label_rank(name: str) -> int:
    return next((rank for rank, names in enumerate(LABEL_NAMES) if word(name) in names.split()), len(LABEL_NAMES))
