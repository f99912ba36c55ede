"""One class for each image. Targets are class numbers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from keras_resnet.errors import InputError
from keras_resnet.tasks.intervals import share_interval, wilson
from keras_resnet.tasks.labels import Labels, in_natural_order
from keras_resnet.tasks.task import Figures, Task, best_first, ranked, ratio
from keras_resnet.weights import imagenet

TOP = 5
BINS = 15
MAX_CLASSES = 100_000


@dataclasses.dataclass(frozen=True)
class SingleLabel(Task):
    kind = "single_label"
    noun, plural = "class", "classes"
    activation = "softmax"
    endings = ("softmax", "log_softmax", "sigmoid", "linear")
    output = "probabilities"
    headline: ClassVar = {"top1": "top-1", "top5": "top-5"}
    running_figure = "top1"
    strength = "recall"
    survives_shifts = True
    frozen_side = 170  # 160x192 for most photos, which cross-validates as well as 192x256.
    penalties = (0.01,)
    fine_tuning = ("finetune-few", "finetune")

    @classmethod
    def read(cls, labels: Labels) -> tuple[Task, np.ndarray]:
        if len(labels.columns) > 1:
            flags = labels.flags()
            for row in np.flatnonzero(flags.sum(axis=1) != 1)[:1]:
                raise InputError(f"{labels.place(row)} needs exactly one 1. For tags, pass --task=multi_label.")
            return cls(labels.columns), flags.argmax(axis=1).astype(np.int32)
        texts = labels.texts()
        labels.require_one_spelling(enumerate(texts))
        names = labels.classes or in_natural_order(texts)
        if len(names) > MAX_CLASSES:
            raise InputError(f"There are {len(names):,} classes, and the most is {MAX_CLASSES:,}. Check --task.")
        number_of = {name: number for number, name in enumerate(names)}
        return cls(names), np.fromiter(map(number_of.get, texts), np.int32, len(texts))

    @classmethod
    def for_head(cls, units: int, names: Sequence[str] | None = None) -> Self:
        return super().for_head(max(units, 2), names)  # One unit is the second class's.

    def named_for(self, units: int) -> Task:
        if (units, len(self.names)) == (1, 2):
            return self
        # Class numbers are places in the head, even if the data lacks some.
        if all(name.isdecimal() for name in self.names) and len(self.names) < max(map(int, self.names)) + 1 == units:
            return self.for_head(units)
        return super().named_for(units)

    def translate(self, source: Task, targets: np.ndarray) -> np.ndarray:
        used, numbers = np.unique(targets, return_inverse=True)
        is_imagenet = list(self.names) == imagenet.names_if_imagenet(len(self.names))
        aliases = [[synset for synset, _ in imagenet.synsets()]] if is_imagenet else []
        return self._places([source.names[number] for number in used], aliases)[numbers]

    def absent_from(self, targets: np.ndarray, others: np.ndarray) -> list[str]:
        return [self.names[number] for number in np.setdiff1d(others, targets)]

    def fitted_to(self, targets: np.ndarray) -> Task:
        if len(self.names) < 2:
            raise InputError(
                f"The data has only the class {self.names[0]}. A classifier needs two or more: "
                "name the folder that directly holds the class folders."
            )
        return self

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def dense(self, targets: Any) -> tf.Tensor:
        targets = tf.convert_to_tensor(targets)
        return targets if targets.dtype.is_floating else tf.one_hot(targets, len(self.names))  # MixUp gives rows.

    def tally(self, targets: np.ndarray) -> list[str]:
        return [f"{count:,}" for count in self._counts(targets)]

    def loss_weights(self, targets: np.ndarray, balance: bool, stated: Mapping[Any, float] | None) -> np.ndarray:
        """Balanced weights average one over the images. Stated ones take their place."""
        if stated or not balance:
            return super().loss_weights(targets, balance, stated)
        counts = self._counts(targets)
        return (len(targets) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)

    def loss(self, dense: tf.Tensor, outputs: tf.Tensor, ending: str, smoothing: float, weights: Any) -> tf.Tensor:
        from_logits = ending in ("linear", "log_softmax")
        if outputs.shape[-1] == 1 or ending == "sigmoid":
            truth = dense[:, -outputs.shape[-1] :]
            losses = keras.losses.binary_crossentropy(truth, outputs, from_logits, smoothing)
        else:
            losses = keras.losses.categorical_crossentropy(dense, outputs, from_logits, smoothing)
        return losses * self.image_weights(dense, weights)

    def image_weights(self, dense: Any, weights: Any) -> tf.Tensor:
        return tf.linalg.matvec(dense, weights)

    def running(self, dense: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.equal(tf.argmax(answers, axis=1), tf.argmax(dense, axis=1)), tf.float32)

    def probe_loss(self, dense: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, image_weights = _log_softmax(logits), (dense @ weights)[:, np.newaxis]
        return -np.sum(image_weights * dense * logs, dtype=np.float64), image_weights * (np.exp(logs) - dense)

    def answers(self, outputs: tf.Tensor, ending: str) -> tf.Tensor:
        if outputs.shape[-1] == 1:
            second = outputs if ending == "sigmoid" else tf.sigmoid(outputs)
            return tf.concat([1 - second, second], axis=-1)
        return outputs if ending in ("softmax", "sigmoid") else tf.nn.softmax(outputs)

    def faithful(self, outputs: np.ndarray, is_bounded: bool) -> list[np.ndarray]:
        if outputs.shape[-1] == 1:
            seconds = [outputs] if is_bounded else [outputs, np.exp(-np.logaddexp(0, -outputs))]
            return [np.hstack([1 - second, second]) for second in seconds]
        is_distribution = outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-3)
        return [outputs] if is_bounded or is_distribution else [outputs, np.exp(_log_softmax(outputs))]

    def serve(self, answers: tf.Tensor) -> dict[str, tf.Tensor]:
        return ranked(self, answers, TOP)

    def prediction(self, answer: np.ndarray, top: int | None) -> dict[str, Any]:
        return best_first(self, answer, top or TOP)

    def departures(self, expected: np.ndarray, got: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = got.argmax(axis=1)
        return chosen == expected.argmax(axis=1), expected.max(axis=1) - expected[np.arange(len(got)), chosen]

    def emphasis(self, answers: np.ndarray, place: int | None) -> np.ndarray:
        """What speaks for all classes alike decides nothing."""
        return super().emphasis(answers, place) - 1 / len(self.names)

    def condense(self, answers: np.ndarray) -> np.ndarray:
        """The best probability, then the best classes in order. All of ImageNet's answers would take gigabytes."""
        best = np.argsort(-answers, axis=1, kind="stable")[:, :TOP]
        return np.hstack([answers.max(axis=1, keepdims=True), best], dtype=np.float32)

    def measure(self, condensed: np.ndarray, targets: np.ndarray) -> Figures:
        hits = condensed[:, 1:] == targets[:, np.newaxis]
        recalls = [row["recall"] for row in self.breakdown(condensed, targets) if row["examples"]]
        return {
            "top1": float(hits[:, 0].mean()),
            "top5": float(hits.any(axis=1).mean()),
            "mean_class_top1": float(np.mean(recalls)),
            "correct": int(hits[:, 0].sum()),
            "calibration_error": calibration_error(*self.confidences(condensed, targets)),
        }

    def intervals(self, condensed: np.ndarray, targets: np.ndarray, families: np.ndarray) -> Figures:
        hits = condensed[:, 1:] == targets[:, np.newaxis]
        return {
            "top1": share_interval(hits[:, 0], families),
            "top5": share_interval(hits.any(axis=1), families),
            "mean_class_top1": share_interval(hits[:, 0], families, 1 / self._counts(targets)[targets]),
        }

    def breakdown(self, condensed: np.ndarray, targets: np.ndarray) -> list[Figures]:
        chosen = condensed[:, 1].astype(int)
        counts = (self._counts(classes).tolist() for classes in (targets, targets[chosen == targets], chosen))
        return [
            {
                "class": name,
                "examples": examples,
                "correct": correct,
                "recall": ratio(correct, examples),
                "precision": ratio(correct, predicted),
                "recall_interval": wilson(correct / examples, examples) if examples else None,
            }
            for name, examples, correct, predicted in zip(self.names, *counts, strict=True)
        ]

    def mistakes(self, condensed: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return condensed[:, 0] * (condensed[:, 1] != targets)

    def target_in_words(self, target: np.ndarray) -> str:
        return self.names[target]

    def answer_in_words(self, condensed: np.ndarray) -> str:
        return f"{self.names[int(condensed[1])]} ({condensed[0]:.0%})"

    def confidences(self, condensed: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return condensed[:, 0], condensed[:, 1] == targets

    def pairs(self, condensed: np.ndarray, targets: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
        return "classes", targets, condensed[:, 1].astype(int)

    def _counts(self, classes: np.ndarray) -> np.ndarray:
        return np.bincount(classes, minlength=len(self.names))


def calibration_error(scores: np.ndarray, hits: np.ndarray) -> float:
    """The mean gap between the score and the share of right answers, within equal bins of the score."""
    bins = np.clip(np.nan_to_num(scores * BINS), 0, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, scores - hits)).sum() / len(scores))


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
