"""What a run has done so far, and the files that show it."""

import csv
import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.files import write_text

COLUMNS = ("step", "epoch", "learning_rate", "train_loss", "train_top1", "top1")


@dataclasses.dataclass
class Progress:
    """It is saved in each checkpoint, so a resumed run reports what an unbroken one would."""

    step: int = 0
    losses: list[float] = dataclasses.field(default_factory=list)  # Since the last row of history.
    recent_top1: list[float] = dataclasses.field(default_factory=list)  # One per step, for the last epoch.
    top1_since_row: float = 0.0
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    timed_images: int = 0
    seconds: float = 0.0
    input_seconds: float = 0.0

    def add_step(self, loss: float, top1: float, steps_per_epoch: int) -> None:
        self.step += 1
        self.losses.append(loss)
        self.top1_since_row += top1
        self.recent_top1.append(top1)
        del self.recent_top1[:-steps_per_epoch]

    def add_row(self, steps_per_epoch: int, rate: float | None, top1: float | None) -> dict[str, Any]:
        steps = len(self.losses)
        means = (sum(self.losses) / steps, self.top1_since_row / steps) if steps else (None, None)
        row = dict(zip(COLUMNS, (self.step, self.step / steps_per_epoch, rate, *means, top1), strict=True))
        self.history.append(row)
        self.losses, self.top1_since_row = [], 0.0
        return row

    def figures(self) -> dict[str, Any]:
        return {
            "train_top1": float(np.mean(self.recent_top1)) if self.recent_top1 else None,
            "steps": self.step,
            "images_per_second": self.timed_images / self.seconds if self.seconds else None,
            "input_wait": self.input_seconds / self.seconds if self.seconds else None,
        }

    def write_history(self, path: Path) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(COLUMNS)
        for row in self.history:
            writer.writerow(f"{value:.6g}" if isinstance(value, float) else value for value in row.values())
        write_text(path, text.getvalue())


class TensorBoardLog:
    """Writes scalars directly, since `tf.summary.scalar` needs TensorBoard itself installed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writer: Any = None

    def add(self, row: dict[str, Any]) -> None:
        summary = tf.compat.v1.Summary()
        for name in COLUMNS[2:]:
            if row[name] is not None:
                summary.value.add(tag=name, simple_value=row[name])
        try:
            self.writer = self.writer or tf.summary.create_file_writer(str(self.folder))
            with self.writer.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), row["step"])
            self.writer.flush()
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
