"""What every source is told, and what it finds."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from keras_resnet.data.images import Images
from keras_resnet.data.sources.split_names import ALL, TRAIN, UNUSED, split_in
from keras_resnet.framing import PixelRange
from keras_resnet.tasks import Labels, Task

NONE, FOLDER = "none", "folder"  # Values of --splits, --group and --label.


@dataclasses.dataclass(frozen=True)
class Options:
    task: type[Task] | None = None
    label: tuple[str, ...] = ()
    group: str | None = None
    splits: tuple[str, ...] = ()
    skip_broken: bool = False
    cache: Path | None = None  # For what is unpacked or slow to index.
    held_out_only: bool = False
    # What a model or a run has on record. It settles what would otherwise be asked.
    classes: tuple[str, ...] = ()
    held_out: str | None = None
    pixel_range: PixelRange | None = None

    @property
    def pools_splits(self) -> bool:
        return self.splits == (NONE,)

    @property
    def named_splits(self) -> tuple[str, ...]:
        return () if self.pools_splits else self.splits

    def is_split(self, name: str) -> bool:
        return name in self.named_splits if self.named_splits else split_in(name) is not None

    def is_training(self, name: str) -> bool:
        return name == self.named_splits[0] if self.named_splits else split_in(name) == TRAIN

    def split_along(self, names: Iterable[str]) -> str | None:
        """The first of a path's parts that names a split."""
        return next(filter(self.is_split, names), None)

    @functools.cached_property
    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="keras-resnet-")

    def workspace(self) -> Path:
        return self.cache or Path(self.scratch.name)


@dataclasses.dataclass(frozen=True)
class Part:
    images: Images
    labels: Labels
    groups: np.ndarray | None = None  # Text, and blank for an image in no group.


Parts = dict[str, Callable[[], Part | None]]  # By split. Each is read only if it is used; None has no labels.


@dataclasses.dataclass(frozen=True)
class Listing:
    parts: Parts
    channels: int = 3
    pixel_range: PixelRange | None = None


def is_unlabelled(labels: Labels) -> bool:
    """Test sets withhold their labels with blanks or with -1."""
    return bool(labels.marked_missing().all()) or set(labels.cells.ravel().tolist()) in ({""}, {"-1"}, {-1})


def by_split(
    images: Callable[[np.ndarray], Images],
    labels: Labels,
    splits: np.ndarray | None,
    groups: np.ndarray | None,
    options: Options,
) -> Parts:
    """`images` gives those of some rows."""

    def part(rows: np.ndarray) -> Part:
        taken = labels.take(rows)
        if taken.classes is not None:
            present = set(taken.cells[:, 0].tolist())
            taken = dataclasses.replace(taken, classes=tuple(name for name in taken.classes if name in present))
        return Part(images(rows), taken, None if groups is None else groups[rows])

    rows_of = {ALL: np.arange(len(labels.cells))}
    if splits is not None:
        rows_of = {name: np.flatnonzero(splits == name) for name in dict.fromkeys(splits.tolist())}
    if options.pools_splits:
        usable = [
            name for name in rows_of if split_in(name) != UNUSED and not is_unlabelled(labels.take(rows_of[name]))
        ]
        if usable:
            rows_of[ALL] = np.sort(np.concatenate([rows_of.pop(name) for name in usable]))
    return {name: functools.partial(part, rows) for name, rows in rows_of.items()}
