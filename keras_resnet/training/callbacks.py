"""Keras callbacks: those that show a run, and what it takes for the user's to work under one."""

import csv
import functools
import io
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_resnet import console, storage
from keras_resnet.errors import InputError, some
from keras_resnet.runs.progress import Progress
from keras_resnet.tasks import Task

RATE_IS_THE_RECIPES = "the recipe sets the learning rate. Pass a Recipe with another schedule"
UNWORKABLE = {
    "LearningRateScheduler": RATE_IS_THE_RECIPES,
    "ReduceLROnPlateau": RATE_IS_THE_RECIPES,
    "BackupAndRestore": "a run keeps its own checkpoints. The same out= resumes it",
    "OrbaxCheckpoint": "a run keeps its own checkpoints. The same out= resumes it",
    "SwapEMAWeights": "the recipe's optimizer keeps no averages. Drop it",
    "TensorBoard": "a run writes its own, to tensorboard/ in its folder. Drop it",
}
WRITERS = (keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger)
REMEMBERED = ("best", "wait", "best_epoch")
ALIASES = {"top1": "accuracy", "mae": "mean_absolute_error"}  # What Keras calls these.

Logs = dict[str, Any]


class ProgressBar(keras.callbacks.Callback):
    def __init__(self, total_steps: int, first_step: int, batch_size: int) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.bar = console.progress("Training", total_steps * batch_size, initial=first_step * batch_size)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if logs:
            self.bar.set_postfix_str(f"loss {logs['loss']:.3f}", refresh=False)
        self.bar.update(self.batch_size)

    def close(self) -> None:
        self.bar.close()


class History(keras.callbacks.Callback):
    """Shows the newest row, and writes all of them, so that the file is right after a resume too."""

    def __init__(self, path: Path, progress: Progress, task: Task, total_steps: int, measured_on: str) -> None:
        super().__init__()
        self.path, self.progress, self.task = path, progress, task
        self.total_steps, self.measured_on = total_steps, measured_on

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        rows, task, text = self.progress.history, self.task, io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(rows[0])
        writer.writerows([f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows)
        try:
            storage.write_text(self.path, text.getvalue())
        except PermissionError:  # On Windows, a spreadsheet that shows it holds it.
            console.log.warning(f"{self.path} is open in another program, and was not brought up to date.")
        if (row := rows[-1])["step"]:
            console.log.info(
                f"epoch {row['epoch']:.4g}, step {row['step']:,}/{self.total_steps:,}: loss {row['train_loss']:.3f}, "
                f"train {task.headline[task.running_figure]} {console.figure(row[f'train_{task.running_figure}'], 3)}, "
                f"{self.measured_on} {task.headline[task.figure]} {console.figure(row[task.figure], 3)}"
            )


class TensorBoardLog(keras.callbacks.Callback):
    """Writes the newest row directly, since `tf.summary.scalar` needs TensorBoard itself installed."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        super().__init__()
        self.folder, self.progress = folder, progress
        self.writer: Any = None
        self.scratch = None if storage.tensorflow_can_open(folder) else storage.ascii_scratch()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        row, summary = self.progress.history[-1], tf.compat.v1.Summary()
        for name, value in row.items():
            if name not in ("step", "epoch") and value is not None:
                summary.value.add(tag=name, simple_value=value)
        try:
            self.writer = self.writer or tf.summary.create_file_writer(
                self.scratch.name if self.scratch else str(self.folder)
            )
            with self.writer.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), row["step"])
            self.writer.flush()
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
        if self.scratch:
            shutil.copytree(self.scratch.name, self.folder, dirs_exist_ok=True)


def require_workable(callbacks: Any) -> list[keras.callbacks.Callback]:
    found = [callback for callback in keras.tree.flatten(callbacks) if callback is not None]
    for callback in found:
        if not isinstance(callback, keras.callbacks.Callback):
            raise InputError(f"callbacks must be keras.callbacks.Callback objects; got {callback!r}.")
        for kind in type(callback).__mro__:
            if kind.__module__.startswith("keras.") and kind.__name__ in UNWORKABLE:
                raise InputError(f"The callback {kind.__name__} cannot work here: {UNWORKABLE[kind.__name__]}.")
    return found


def logs_of(prefix: str, figures: dict[str, Any]) -> Logs:
    known = {name: np.nan if value is None else value for name, value in figures.items()}
    aliased = {ALIASES[name]: value for name, value in known.items() if name in ALIASES}
    return {prefix + name: value for name, value in (known | aliased).items()}


class UsersCallbacks(keras.callbacks.CallbackList):
    """With the memory of EarlyStopping and ModelCheckpoint kept in checkpoints, so that a resume decides the same."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], task: Task, is_chief: bool) -> None:
        names = {
            **logs_of("", dict.fromkeys(["loss", task.running_figure, "learning_rate"])),
            **logs_of("val_", dict.fromkeys(["loss", *task.headline])),
        }
        for callback in callbacks:
            monitor = getattr(callback, "monitor", None)
            if not isinstance(monitor, str) or not getattr(callback, "save_best_only", True):
                continue
            if monitor not in names:
                raise InputError(
                    f"The callback {type(callback).__name__} monitors {monitor!r}, which this run does not measure. "
                    f"Choose from {some(list(names), 20)}."
                )
            if getattr(callback, "mode", None) == "auto":  # Keras would ask the metrics of a compiled model.
                rises = "loss" not in monitor and (task.higher_is_better or monitor.endswith("r2"))
                callback.mode = "max" if rises else "min"
        kept = [callback for callback in callbacks if is_chief or not isinstance(callback, WRITERS)]
        super().__init__(kept)
        self.keyed = {f"{number}-{type(callback).__name__}": callback for number, callback in enumerate(callbacks)}
        self._async_train = self._async_test = False  # A step must not start while a callback still runs.

    def __bool__(self) -> bool:
        return bool(self.keyed)

    @functools.cached_property
    def watches_steps(self) -> bool:
        """Whether any of them, on any worker, wants each step's figures."""
        return any(
            getattr(getattr(callback, name), "__func__", None) is not getattr(keras.callbacks.Callback, name)
            for callback in self.keyed.values()
            for name in ("on_train_batch_end", "on_batch_end")
            if getattr(callback, "save_freq", None) != "epoch"
        )

    @property
    def restores_weights(self) -> bool:
        return any(getattr(callback, "best_weights", None) is not None for callback in self.callbacks)

    def begin(self, progress: Progress, arrays: dict[str, np.ndarray]) -> None:
        """`on_train_begin`, and then what a checkpoint remembers."""
        for callback in self.callbacks:
            if progress.step and isinstance(callback, keras.callbacks.CSVLogger):
                callback.append = True
        self.on_train_begin()
        for key, callback in self.keyed.items():
            vars(callback).update(progress.callbacks.get(key, {}))
            if best := [array for name, array in arrays.items() if name.startswith(f"callbacks/{key}/")]:
                callback.best_weights = best

    def remember(self, progress: Progress) -> dict[str, np.ndarray]:
        """Notes their state in `progress`, and gives the arrays that go with it."""
        arrays: dict[str, np.ndarray] = {}
        for key, callback in self.keyed.items():
            if isinstance(callback, keras.callbacks.EarlyStopping | keras.callbacks.ModelCheckpoint):
                state = {name: getattr(callback, name, None) for name in REMEMBERED}
                progress.callbacks[key] = {
                    name: np.array(value).item() for name, value in state.items() if value is not None
                }
                weights = getattr(callback, "best_weights", None) or ()
                arrays |= {f"callbacks/{key}/{number}": weight for number, weight in enumerate(weights)}
        return arrays
