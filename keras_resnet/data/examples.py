"""Images with their targets, whatever the source."""

import dataclasses
from typing import Any

import numpy as np

from keras_resnet.data.images import Images
from keras_resnet.framing import PixelRange
from keras_resnet.tasks import Task


@dataclasses.dataclass(frozen=True)
class Examples:
    images: Images
    targets: np.ndarray  # In the form that the task takes.
    groups: np.ndarray | None = None  # Images with the same number stay on one side of a split.
    # From the check:
    ids: np.ndarray | None = None  # A digest of each image's content.
    sketches: np.ndarray | None = None  # What each roughly looks like.
    copies: Images | None = None  # The same pictures in a form that is quicker to read in every epoch.
    # From a comparison with the images that a model has trained on:
    families: np.ndarray | None = None  # One number for a picture, its copies and its group.
    is_copy: np.ndarray | None = None  # Of one of those images.

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def quickest(self) -> Images:
        return self.images if self.copies is None else self.copies

    def take(self, rows: np.ndarray | slice) -> "Examples":
        columns: dict[str, Any] = {name: column for name, column in vars(self).items() if column is not None}
        for name, column in columns.items():
            columns[name] = column[rows] if isinstance(column, np.ndarray) else column.take(rows)
        return Examples(**columns)

    def sample(self, most: int, strata: np.ndarray | None = None) -> "Examples":
        """At most that many, always the same ones, taken from each stratum in turn."""
        order = np.random.default_rng(0).permutation(len(self))
        if strata is not None:
            order = order[np.argsort(strata[order], kind="stable")]
            place_in_stratum = np.arange(len(self)) - np.searchsorted(strata[order], strata[order])
            order = order[np.argsort(place_in_stratum, kind="stable")]
        return self.take(np.sort(order[:most]))


@dataclasses.dataclass(frozen=True)
class DataSet:
    """With no `held_out` part, `train` is all there is."""

    location: str
    task: Task
    train: Examples
    held_out: Examples | None = None
    split: str = "all"
    channels: int = 3
    pixel_range: PixelRange | None = None  # The one under which arrays of more than 8 bits have been converted.

    @property
    def parts(self) -> list[Examples]:
        return [part for part in (self.train, self.held_out) if part is not None]

    def with_parts(self, parts: list[Examples]) -> "DataSet":
        return dataclasses.replace(self, train=parts[0], held_out=parts[1] if len(parts) > 1 else None)

    def as_task(self, task: Task) -> "DataSet":
        """With targets in the order of another task's names, such as a model's."""
        parts = [dataclasses.replace(part, targets=task.translate(self.task, part.targets)) for part in self.parts]
        return dataclasses.replace(self, task=task).with_parts(parts)
