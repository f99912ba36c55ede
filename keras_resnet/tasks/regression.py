"""One or several numbers for each image. Targets and answers are in the user's units."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from keras_resnet.errors import InputError, some
from keras_resnet.tasks.labels import Labels
from keras_resnet.tasks.task import Figures, Task, ratio

LEAST_RELATIVE_SPREAD = 1e-6  # Below this, float32 cannot tell the values apart.


@dataclasses.dataclass(frozen=True)
class Regression(Task):
    means: tuple[float, ...] = ()  # Of the training targets.
    deviations: tuple[float, ...] = ()

    kind = "regression"
    noun, plural = "target", "numbers"
    activation = "linear"
    endings = ("linear", "sigmoid", "softmax", "log_softmax")
    output = "values"
    headline: ClassVar = {"mae": "MAE", "rmse": "RMSE", "r2": "R²"}
    running_figure = "mae"
    strength = "r2"
    limits: ClassVar = {"mae": (0, np.inf), "rmse": (0, np.inf), "r2": (-np.inf, 1)}
    higher_is_better = False
    gives_probabilities = False
    survives_zooming = False  # A number may be a size or a place.
    penalties = (0.01, 0.1, 1.0, 10.0)
    fine_tuning = ("finetune-all", "finetune-all")

    @classmethod
    def read(cls, labels: Labels) -> tuple[Task, np.ndarray]:
        return cls(labels.columns), labels.required_numbers().astype(np.float32)

    def translate(self, source: Task, targets: np.ndarray) -> np.ndarray:
        """By name where both sides have names, and otherwise by position."""
        if set(source.names) >= set(self.names):
            return targets[:, [source.names.index(name) for name in self.names]]
        is_unnamed = any(all(name.isdecimal() or name == "label" for name in task.names) for task in (self, source))
        if len(source.names) == len(self.names) and is_unnamed:
            return targets
        raise InputError(
            f"The model predicts {some(self.names)}, and the data has {some(source.names)}. Name the columns alike."
        )

    def fitted_to(self, targets: np.ndarray) -> Task:
        means, deviations = targets.mean(axis=0, dtype=np.float64), targets.std(axis=0, dtype=np.float64)
        for column in np.flatnonzero(deviations <= LEAST_RELATIVE_SPREAD * np.abs(means))[:1]:
            raise InputError(
                f"{self.names[column]} is about {means[column]:g} in every training image, so there is nothing to "
                "learn. Leave it out, or subtract that from it."
            )
        return dataclasses.replace(self, means=tuple(means.tolist()), deviations=tuple(deviations.tolist()))

    def standard_units(self) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.names)
        return np.array(self.means or [0] * count, np.float32), np.array(self.deviations or [1] * count, np.float32)

    def tally(self, targets: np.ndarray) -> list[str]:
        return [f"{column.min():.4g} to {column.max():.4g}, mean {column.mean():.4g}" for column in targets.T]

    def loss_weights(self, targets: np.ndarray, balance: bool, stated: Mapping[Any, float] | None) -> np.ndarray:
        if stated:
            raise InputError("class_weight is for classes and tags, and the targets are numbers. Drop it.")
        return super().loss_weights(targets, balance, None)

    def loss(self, dense: tf.Tensor, outputs: tf.Tensor, ending: str, smoothing: float, weights: Any) -> tf.Tensor:
        """Huber's, in standard deviations: each number counts the same, and a mistyped one cannot take over."""
        errors = (outputs - dense) / self.standard_units()[1]
        return keras.losses.huber(tf.zeros_like(errors), errors)

    def running(self, dense: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.abs(answers - dense), axis=1)

    def probe_loss(self, dense: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        errors = logits - dense
        slopes = np.clip(errors, -1, 1)
        return np.sum(slopes * (errors - slopes / 2), dtype=np.float64), slopes

    def answers(self, outputs: tf.Tensor, ending: str) -> tf.Tensor:
        return outputs

    def faithful(self, outputs: np.ndarray, is_bounded: bool) -> list[np.ndarray]:
        return [outputs]

    def serve(self, answers: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"values": answers}

    def prediction(self, answer: np.ndarray, top: int | None) -> dict[str, Any]:
        return {"names": list(self.names), "values": answer.tolist()}

    def departures(self, expected: np.ndarray, got: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same is within a tenth of the targets' deviation, and the cost is that to R squared."""
        spread = np.maximum(expected.std(axis=0), (self.standard_units() or (0, 1e-12))[1])
        gaps = np.abs(got - expected) / spread
        return (gaps <= 0.1).all(axis=1), np.mean(gaps**2, axis=1)

    def measure(self, condensed: np.ndarray, targets: np.ndarray) -> Figures:
        """Of several numbers, the mean of their figures."""
        rows = self.breakdown(condensed, targets)
        known = {name: [row[name] for row in rows if row[name] is not None] for name in self.headline}
        return {name: ratio(sum(values), len(values)) for name, values in known.items()}

    def shortfall(self, figures: Figures) -> float:
        return 1 - (figures["r2"] or 0)

    def breakdown(self, condensed: np.ndarray, targets: np.ndarray) -> list[Figures]:
        errors, variances = np.float64(condensed) - targets, targets.var(axis=0, dtype=np.float64)
        return [
            {
                "target": name,
                "examples": len(targets),
                "mae": float(np.abs(error).mean()),
                "rmse": float(np.sqrt(np.mean(error**2))),
                "r2": ratio(variance - np.mean(error**2), variance),
            }
            for name, error, variance in zip(self.names, errors.T, variances, strict=True)
        ]

    def mistakes(self, condensed: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.mean(np.abs(condensed - targets) / self.standard_units()[1], axis=1)

    def target_in_words(self, target: np.ndarray) -> str:
        return ", ".join(f"{value:.4g}" for value in target)

    def answer_in_words(self, condensed: np.ndarray) -> str:
        return self.target_in_words(condensed)

    def pairs(self, condensed: np.ndarray, targets: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
        return "numbers", targets, condensed
