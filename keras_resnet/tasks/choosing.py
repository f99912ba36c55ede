"""Deciding which task a set of targets is. It is done here, and nowhere else."""

import collections
import re
from typing import Any, NoReturn

import numpy as np

from keras_resnet.console import leave_out
from keras_resnet.errors import InputError, require_choice
from keras_resnet.tasks.labels import Labels, spaces_separate, split_tags
from keras_resnet.tasks.multi_label import MultiLabel
from keras_resnet.tasks.regression import Regression
from keras_resnet.tasks.single_label import SingleLabel
from keras_resnet.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.kind: task for task in (SingleLabel, MultiLabel, Regression)}
FEW_VALUES = 10  # So few different decimals, each used again and again, may be grades or codes.
# As a spreadsheet shows numbers: with their thousands set apart, a currency or a unit.
DRESSED_NUMBER = re.compile(r"[-+]?[$€£¥]? ?\d{1,3}(([,.' ]\d{3})*|\d*)([.,]\d+)? ?([%$€£¥]|[a-zµ°]{0,3}|°[CF])")
HTML_ENTITY = re.compile(r"&#?\w+;")


def task_named(kind: str) -> type[Task] | None:
    """None for "auto"."""
    require_choice("task", kind, ["auto", *TASKS])
    return TASKS.get(kind)


def task_from_notes(notes: dict[str, Any]) -> Task:
    fields = {name: tuple(values) for name, values in notes.items() if name != "kind"}
    return TASKS[notes["kind"]](**fields)


def read_targets(labels: Labels, stated: type[Task] | None = None) -> tuple[Task, np.ndarray, np.ndarray]:
    """The task, the rows that have a target, and their targets in the form that the task takes."""
    rows = np.flatnonzero(~labels.marked_missing())
    kind = stated
    if kind is None and len(filled := rows[~labels.rows_with({""})[rows]]):
        kind = _evident_task(labels.take(filled))
    rows = rows[~kind.blank(labels.take(rows))] if kind and len(rows) else rows[:0]
    missing = np.setdiff1d(np.arange(len(labels.cells)), rows)
    tags = "" if stated or len(labels.columns) > 1 else " If a blank means no tags, pass --task=multi_label."
    if kind is None or len(missing) > len(rows):
        raise InputError(
            f"{len(missing):,} of {len(labels.cells):,} images have no label, first at {labels.place(missing[0])}. "
            f"Fill them in or delete them, or choose another column with --label.{tags}"
        )
    leave_out("images with a missing label", [labels.place(row) for row in missing])
    task, targets = kind.read(labels.take(rows))
    return task, rows, targets


def _evident_task(labels: Labels) -> type[Task]:
    if labels.classes is not None:
        return SingleLabel
    numbers = labels.numbers()
    if len(labels.columns) > 1:
        return _of_columns(labels, numbers)
    if np.isfinite(numbers).mean() > 0.5 or not labels.is_text:
        if (numbers[np.isfinite(numbers)] % 1).any():
            return _of_decimals(labels)
        if np.isfinite(numbers).all() or not labels.is_text:
            return SingleLabel
    return _of_words(labels)


def _of_columns(labels: Labels, numbers: np.ndarray) -> type[Task]:
    if np.isin(numbers[np.isfinite(numbers)], (0, 1)).all():
        return SingleLabel if (labels.flags().sum(axis=1) == 1).all() else MultiLabel
    if np.allclose(numbers.sum(axis=1), 1, atol=0.01) and numbers.min() >= 0:
        raise InputError(
            f"The targets add up to 1 in every row, as at {labels.place(0)}. If they are classes, give each image "
            "its one class. If they are amounts to predict, pass --task=regression."
        )
    return Regression


def _of_decimals(labels: Labels) -> type[Task]:
    values = labels.distinct()
    if any("," in value for value in values) and len(values) <= 10 * FEW_VALUES and _share_parts(values, ","):
        if 2 * len(values) <= len(labels.cells):
            _ask(labels, Regression, MultiLabel)
    elif labels.is_text and len(values) <= FEW_VALUES and 3 * len(values) <= len(labels.cells):
        _ask(labels, SingleLabel, Regression)
    return Regression


def _of_words(labels: Labels) -> type[Task]:
    values = labels.distinct()
    is_called_tags = labels.columns[0].lower() == "tags"
    if any(value.startswith("[") and value.endswith("]") and ("'" in value or '"' in value) for value in values):
        return MultiLabel
    if is_called_tags or any(";" in HTML_ENTITY.sub("", value) or "|" in value for value in values):
        return MultiLabel
    if len(values) > FEW_VALUES and all(map(DRESSED_NUMBER.fullmatch, values)):
        raise InputError(
            f"Labels such as {labels.quoted()} ({labels.place(0)}) look like numbers with separators or units. "
            "Write them like 1250.5, or pass --task=single_label if they are classes."
        )
    if _share_parts(values, ",") or spaces_separate(values):
        _ask(labels, SingleLabel, MultiLabel)
    return SingleLabel


def _share_parts(values: list[str], separator: str) -> bool:
    """Whether a part turns up in several labels, as a tag does and the parts of "tench, Tinca tinca" do not."""
    counts = collections.Counter(part for value in values for part in set(split_tags(value, separator)))
    return 10 * sum(count > 1 for count in counts.values()) > len(counts)


def _ask(labels: Labels, *tasks: type[Task]) -> NoReturn:
    options = ", or ".join(f"--task={task.kind} if they are {task.plural}" for task in tasks)
    raise InputError(f"Labels such as {labels.quoted()} ({labels.place(0)}) can be read in two ways. Pass {options}.")
