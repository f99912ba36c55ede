"""Whether a picture is like those that a model was trained on, judged by the direction of its features."""

import base64
import dataclasses
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

PROTOTYPES = (32, 256)  # The least and the most, which bounds the size and the time whatever the data.
IMAGES_PER_PROTOTYPE = 8
MOST_IMAGES = 5000
ROUNDS = 10
FOLDS = 5
FALSE_ALARMS = 0.02  # The share of pictures like the training ones that is meant to be called unknown.


@dataclasses.dataclass(frozen=True)
class Familiarity:
    prototypes: np.ndarray  # (prototypes, features), float16, of unit length.
    least_cosine: float  # To the nearest of them.

    @classmethod
    def fit(cls, features: np.ndarray, outputs: int, unseen: np.ndarray | None = None) -> "Familiarity":
        """The threshold is set on `unseen` features or, without any, on each fold against the others' prototypes."""
        directions = _unit(features[np.random.default_rng(0).permutation(len(features))[:MOST_IMAGES]])
        count = min(int(np.clip(2 * outputs, *PROTOTYPES)), math.ceil(len(directions) / IMAGES_PER_PROTOTYPE))
        prototypes = _cluster(directions, count)
        if unseen is not None:
            cosines = _nearest(_unit(unseen), prototypes)
        else:
            parts = np.arange(len(directions)) % FOLDS == np.arange(FOLDS)[:, np.newaxis]
            cosines = np.concatenate([_nearest(directions[part], _cluster(directions[~part], count)) for part in parts])
        # With too few images to spare any, the threshold lies below the strangest by as much as they differ.
        spared, cosines = int(FALSE_ALARMS * (len(cosines) + 1)), np.sort(cosines)
        return cls(prototypes.astype(np.float16), float(cosines[spared - 1] if spared else cosines[0] - cosines.std()))

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> "Familiarity":
        values = np.frombuffer(base64.b64decode(note["prototypes"]), "<f2")
        return cls(values.reshape(-1, note["features"]), note["least_cosine"])

    def note(self) -> dict[str, Any]:
        text = base64.b64encode(self.prototypes.astype("<f2").tobytes()).decode()
        return {"prototypes": text, "features": self.prototypes.shape[1], "least_cosine": self.least_cosine}

    def is_unknown(self, features: Any) -> Any:
        """For a batch, as an array or in a graph."""
        if isinstance(features, np.ndarray):
            return _nearest(_unit(features), self._exact) < self.least_cosine
        return tf.reduce_max(tf.math.l2_normalize(features, 1) @ self._exact.T, 1) < self.least_cosine

    @functools.cached_property
    def _exact(self) -> np.ndarray:
        return self.prototypes.astype(np.float32)


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-6)


def _nearest(directions: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    # BLAS would start threads, which then take a core from the network.
    products = np.einsum("ij,kj->ik", directions, prototypes) if len(directions) == 1 else directions @ prototypes.T
    return products.max(axis=1)


def _cluster(directions: np.ndarray, count: int) -> np.ndarray:
    """k-means on the sphere, from the first few."""
    centres = directions[:count]
    for _ in range(ROUNDS):
        members = np.argmax(directions @ centres.T, axis=1) == np.arange(len(centres))[:, np.newaxis]
        centres = _unit(members[members.any(axis=1)].astype(np.float32) @ directions)
    return centres
