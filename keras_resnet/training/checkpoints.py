"""Checkpoints: one file each, written atomically, with checksums that show damage."""

import dataclasses
import json
import zipfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_resnet.console import log
from keras_resnet.errors import InputError
from keras_resnet.files import replacing
from keras_resnet.training.progress import Progress

KEPT = 2


def checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-*.npz"))


def save_checkpoint(folder: Path, state: list[tf.Variable], progress: Progress) -> None:
    """Raises FloatingPointError rather than let a diverged state push out a good one."""
    arrays = [variable.numpy() for variable in state]
    if not all(np.isfinite(array).all() for array in arrays):
        raise FloatingPointError
    path = folder / f"step-{progress.step:09d}.npz"
    with replacing(path) as partial:
        np.savez(partial, *arrays, progress=np.bytes_(json.dumps(dataclasses.asdict(progress))))
    saved = checkpoints_in(folder)
    position = saved.index(path) + 1
    # Any later ones are those that a resume passed over as damaged.
    for stale in saved[: max(0, position - KEPT)] + saved[position:]:
        stale.unlink()


def restore_checkpoint(folder: Path, state: list[tf.Variable]) -> Progress:
    """Load the newest checkpoint that is whole."""
    for path in reversed(checkpoints_in(folder)):
        try:
            with np.load(path) as saved:
                arrays = [saved[f"arr_{number}"] for number in range(len(state))]
                progress = Progress(**json.loads(saved["progress"].item()))
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError, OSError, NotImplementedError) as error:
            log.warning("The checkpoint %s is damaged (%s). Falling back to the one before.", path, error)
            continue
        for variable, array in zip(state, arrays, strict=True):
            variable.assign(array)
        return progress
    raise InputError(
        f"No checkpoint in {folder} can be read. Restore one from a backup, or delete that folder to start over."
    )
