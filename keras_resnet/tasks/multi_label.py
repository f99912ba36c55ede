"""Any number of tags for each image. Targets are rows of flags."""

import dataclasses
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from keras_resnet.errors import InputError
from keras_resnet.tasks.labels import Labels, in_natural_order
from keras_resnet.tasks.task import Figures, Task, best_first, ranked, ratio

TOP = 20
EVEN_ODDS = 0.5
MAX_FLAGS = 2**31  # Images times tags.


@dataclasses.dataclass(frozen=True)
class MultiLabel(Task):
    thresholds: tuple[float, ...] = ()  # From which probability each tag applies. Without them, from even odds.

    kind = "multi_label"
    noun, plural = "tag", "tags"
    activation = "sigmoid"
    endings = ("sigmoid", "linear")
    output = "probabilities"
    headline: ClassVar = {"map": "mAP", "f1": "F1"}
    running_figure = "f1"
    strength = "ap"
    detail = 9 / 7  # What is tagged is often small.
    has_smooth_figure = True  # And squared error would be all about the commonest tag.
    penalties = (0.03, 0.3)
    few_images = 2000  # Each tag is on only a part of them.
    fine_tuning = ("probe", "finetune")

    @classmethod
    def read(cls, labels: Labels) -> tuple[Task, np.ndarray]:
        if len(labels.columns) > 1 or np.isin(labels.numbers(), (0, 1)).all():
            return cls(labels.columns), labels.flags()
        tagged = [(row, tag) for row, tags in enumerate(labels.tag_lists()) for tag in tags]
        labels.require_one_spelling(tagged)
        names = in_natural_order(tag for _, tag in tagged)
        if not 0 < len(names) * len(labels.cells) <= MAX_FLAGS:
            raise InputError(
                f"There are {len(names):,} tags for {len(labels.cells):,} images ({labels.place(0)}). "
                f"Images times tags must be from 1 to {MAX_FLAGS:,}."
            )
        number_of = {name: number for number, name in enumerate(names)}
        flags = np.zeros((len(labels.cells), len(names)), bool)
        for row, tag in tagged:
            flags[row, number_of[tag]] = True
        return cls(names), flags

    @classmethod
    def blank(cls, labels: Labels) -> np.ndarray:
        """An empty list of tags is an answer. An empty flag is not."""
        numbers = labels.numbers()
        are_flags = len(labels.columns) > 1 or np.isin(numbers[~labels.rows_with({""})], (0, 1)).all()
        return super().blank(labels) & are_flags

    def translate(self, source: Task, targets: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(targets.any(axis=0))
        flags = np.zeros((len(targets), len(self.names)), bool)
        flags[:, self._places([source.names[number] for number in used])] = targets[:, used]
        return flags

    def with_thresholds(self, answers: np.ndarray, targets: np.ndarray) -> Task:
        return dataclasses.replace(self, thresholds=tuple(map(best_threshold, answers.T, targets.T)))

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Each image's rarest tag, so that rare tags are on both sides."""
        by_rarity = np.argsort(targets.sum(axis=0), kind="stable")
        return np.where(targets.any(axis=1), targets[:, by_rarity].argmax(axis=1), -1)

    def tally(self, targets: np.ndarray) -> list[str]:
        return [f"{count:,}" for count in targets.sum(axis=0)]

    def loss(self, dense: tf.Tensor, outputs: tf.Tensor, ending: str, smoothing: float, weights: Any) -> tf.Tensor:
        # Smoothing is left out: it would lift a rare tag's floor above the scores of many true cases.
        losses = keras.ops.binary_crossentropy(dense, outputs, from_logits=ending == "linear")
        return tf.reduce_mean(losses * (1 + dense * (weights - 1)), axis=1)

    def running(self, dense: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        """Each image's own F1, at even odds."""
        chosen = tf.cast(answers >= EVEN_ODDS, tf.float32)
        return 1 - tf.math.divide_no_nan(tf.reduce_sum(tf.abs(chosen - dense), 1), tf.reduce_sum(chosen + dense, 1))

    def probe_loss(self, dense: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        each = 1 + dense * (weights - 1)
        losses = np.logaddexp(0, logits) - dense * logits
        return np.sum(each * losses, dtype=np.float64), each * (_sigmoid(logits) - dense)

    def answers(self, outputs: tf.Tensor, ending: str) -> tf.Tensor:
        return outputs if ending == "sigmoid" else tf.sigmoid(outputs)

    def faithful(self, outputs: np.ndarray, is_bounded: bool) -> list[np.ndarray]:
        return [outputs] if is_bounded else [outputs, _sigmoid(outputs)]

    def serve(self, answers: tf.Tensor) -> dict[str, tf.Tensor]:
        return ranked(self, answers, TOP)

    def prediction(self, answer: np.ndarray, top: int | None) -> dict[str, Any]:
        return {**best_first(self, answer, top or TOP), "tags": self._tags(self._chosen(answer))}

    def departures(self, expected: np.ndarray, got: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = self._chosen(expected)
        changed = chosen != self._chosen(got)
        costs = np.sum(changed * np.abs(expected - self._thresholds()), axis=1) / np.maximum(chosen.sum(axis=1), 1)
        return ~changed.any(axis=1), costs

    def measure(self, condensed: np.ndarray, targets: np.ndarray) -> Figures:
        """mAP is the mean over the tags that occur. F1 counts all tags together."""
        precisions = [row["ap"] for row in self.breakdown(condensed, targets) if row["examples"]]
        chosen = self._chosen(condensed)
        f1 = ratio(2 * np.sum(chosen & targets), chosen.sum() + targets.sum())
        return {"map": ratio(sum(precisions), len(precisions)), "f1": f1}

    def breakdown(self, condensed: np.ndarray, targets: np.ndarray) -> list[Figures]:
        columns = zip(self.names, self._thresholds(), condensed.T, self._chosen(condensed).T, targets.T, strict=True)
        return [
            {
                "tag": name,
                "examples": int(truth.sum()),
                "ap": average_precision(scores, truth) if truth.any() else None,
                "recall": ratio(np.sum(chosen & truth), truth.sum()),
                "precision": ratio(np.sum(chosen & truth), chosen.sum()),
                "threshold": threshold,
            }
            for name, threshold, scores, chosen, truth in columns
        ]

    def mistakes(self, condensed: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.sum(np.abs(condensed - targets) * (self._chosen(condensed) != targets), axis=1)

    def target_in_words(self, target: np.ndarray) -> str:
        return ", ".join(self._tags(target)) or "no tags"

    def answer_in_words(self, condensed: np.ndarray) -> str:
        return self.target_in_words(self._chosen(condensed))

    def _thresholds(self) -> tuple[float, ...]:
        return self.thresholds or (EVEN_ODDS,) * len(self.names)

    def _chosen(self, answers: np.ndarray) -> np.ndarray:
        return answers >= np.array(self._thresholds())

    def _tags(self, flags: np.ndarray) -> list[str]:
        return [self.names[number] for number in np.flatnonzero(flags)]


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def _cuts(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each different score, falling, with the numbers of images and of true cases that reach it."""
    values, places, counts = np.unique(-scores.astype(np.float64), return_inverse=True, return_counts=True)
    return -values, np.cumsum(counts), np.cumsum(np.bincount(places, truth))


def average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    _, chosen, found = _cuts(scores, truth)
    return float(np.diff(found, prepend=0) @ (found / chosen) / found[-1])


def best_threshold(scores: np.ndarray, truth: np.ndarray) -> float:
    """The one with the best F1, half way between the scores on either side of it."""
    if not truth.any():
        return EVEN_ODDS
    values, chosen, found = _cuts(scores, truth)
    best = np.argmax(found / (chosen + found[-1]))
    return float((values[best] + np.append(values, 0)[best + 1]) / 2)
