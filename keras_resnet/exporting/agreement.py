"""How closely an int8 export follows the float model, and which convolutions to give back to float if it does not."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from keras_resnet.console import log
from keras_resnet.exporting.checking import PIXELS
from keras_resnet.exporting.formats import Served
from keras_resnet.exporting.int8_ops import Simulated
from keras_resnet.exporting.quantising import Quantised
from keras_resnet.inference.predictor import Predictor
from keras_resnet.tasks import Task

MOST_COST = 0.0075
MOST_FEATURE_GAP = 0.2  # It catches a broken network whose answers were all near ties anyway.
BATCH = 16
TRIAL_IMAGES = 4

Replies = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Agreement:
    images: int
    same: float
    cost: float
    feature_gap: float

    @classmethod
    def of(cls, task: Task, expected: Replies, got: Replies) -> "Agreement":
        same, costs = task.departures(expected[task.output], got[task.output])
        return cls(len(same), float(same.mean()), float(costs.mean()), _gap(expected["features"], got["features"]))

    @property
    def holds(self) -> bool:
        return self.cost <= MOST_COST and self.feature_gap <= MOST_FEATURE_GAP

    def __str__(self) -> str:
        return (
            f"{self.same:.1%} agreement with float32 on {self.images:,} images that it was not calibrated on. "
            f"Expected loss {100 * self.cost:.2f} points (at most {100 * MOST_COST:g}), "
            f"features off by {self.feature_gap:.0%} (at most {MOST_FEATURE_GAP:.0%})."
        )


def replies(served: Served, pictures: np.ndarray) -> Replies:
    batches = (tf.constant(pictures[start : start + BATCH]) for start in range(0, len(pictures), BATCH))
    parts = [{name: np.array(value) for name, value in served[PIXELS](images=batch).items()} for batch in batches]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def ever_more_in_float(predictor: Predictor, network: Quantised, pictures: np.ndarray) -> Iterator[Quantised]:
    """The network, and then the same without the 2, 4, 8, ... convolutions that do the most harm by themselves."""
    yield network
    log.info("That is not close enough. Looking for the convolutions to keep in float32.")
    images, steps = tf.constant(pictures[:TRIAL_IMAGES]), set(network.kernels)

    def features(without: set) -> np.ndarray:
        return predictor.run(images, Simulated(network.without(without)))[1].numpy()

    exact = features(steps)
    worst_first = sorted(network.kernels, key=lambda step: -_gap(exact, features(steps - {step})))
    count = 2
    while count < len(steps):
        yield network.without(worst_first[:count])
        count *= 2


def _gap(expected: np.ndarray, got: np.ndarray) -> float:
    return float(np.linalg.norm(got - expected) / (np.linalg.norm(expected) or 1))
