"""Checkpoints: one file each, written atomically, with checksums that show damage."""

import dataclasses
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_resnet.console import log
from keras_resnet.errors import InputError
from keras_resnet.runs.migrations import migrate_checkpoint
from keras_resnet.runs.progress import Progress
from keras_resnet.storage import replacing

KEPT = 2


def checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-*.npz"))


def save_checkpoint(folder: Path, arrays: dict[str, np.ndarray], progress: Progress) -> None:
    """Raises FloatingPointError rather than let a diverged state push out a good one."""
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise FloatingPointError
    path = folder / f"step-{progress.step:09d}.npz"
    with replacing(path) as partial:
        np.savez(partial, **arrays, progress=np.bytes_(json.dumps(dataclasses.asdict(progress))))  # type: ignore[arg-type]
    saved = checkpoints_in(folder)
    position = saved.index(path) + 1
    # Any later ones are those that a resume passed over as damaged.
    for stale in saved[: max(0, position - KEPT)] + saved[position:]:
        stale.unlink()


def read_checkpoint(folder: Path, names: Sequence[str]) -> tuple[dict[str, np.ndarray], Progress]:
    """The newest that is whole. `names` are those of the arrays that the run has."""
    for path in reversed(checkpoints_in(folder)):
        try:
            with np.load(path) as saved:
                arrays = dict(saved)
            arrays, fields = migrate_checkpoint(arrays, json.loads(arrays.pop("progress").item()), names)
            return arrays, Progress(**fields)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError, OSError, NotImplementedError) as error:
            log.warning("The checkpoint %s is damaged (%s). Falling back to the one before.", path, error)
    raise InputError(
        f"No checkpoint in {folder} can be read. Restore one from a backup, or delete that folder to start over."
    )
