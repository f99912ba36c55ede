"""What a run has done so far. Each checkpoint has it, so a resumed run reports what an unbroken one would."""

import dataclasses
from typing import Any

import numpy as np

from keras_resnet.tasks import Task


@dataclasses.dataclass
class Progress:
    step: int = 0
    losses: list[float] = dataclasses.field(default_factory=list)  # Since the last row of history.
    recent_figures: list[float] = dataclasses.field(default_factory=list)  # One per step, for the last epoch.
    figure_since_row: float = 0.0
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    timed_images: int = 0
    seconds: float = 0.0
    input_seconds: float = 0.0
    stopped_early: bool = False
    callbacks: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)  # What each has seen so far.

    def add_step(self) -> None:
        self.step += 1

    def add_figures(self, loss: float, figure: float, steps_per_epoch: int) -> None:
        """Those of one step. They come some steps late, but before any row or checkpoint."""
        self.losses.append(loss)
        self.figure_since_row += figure
        self.recent_figures.append(figure)
        del self.recent_figures[:-steps_per_epoch]

    def add_time(self, images: int, seconds: float, input_seconds: float) -> None:
        self.timed_images += images
        self.seconds += seconds
        self.input_seconds += input_seconds

    def means(self) -> tuple[float | None, float | None]:
        """Of the loss and the task's running figure, since the last row."""
        steps = len(self.losses)
        return (sum(self.losses) / steps, self.figure_since_row / steps) if steps else (None, None)

    def add_row(self, task: Task, steps_per_epoch: int, rate: float | None, figure: float | None) -> dict[str, Any]:
        columns = ("step", "epoch", "learning_rate", "train_loss", f"train_{task.running_figure}", task.figure)
        row = dict(zip(columns, (self.step, self.step / steps_per_epoch, rate, *self.means(), figure), strict=True))
        self.history.append(row)
        self.losses, self.figure_since_row = [], 0.0
        return row

    def figures(self, task: Task) -> dict[str, Any]:
        return {
            f"train_{task.running_figure}": float(np.mean(self.recent_figures)) if self.recent_figures else None,
            "steps": self.step,
            "stopped_early": self.stopped_early,
            "images_per_second": self.timed_images / self.seconds if self.seconds else None,
            "input_wait": self.input_seconds / self.seconds if self.seconds else None,
        }
