"""A frozen network's features for the training images. A run computes each image's once, even across a resume."""

import dataclasses
from pathlib import Path

import numpy as np

from keras_resnet.data.examples import Examples
from keras_resnet.inference.predictor import Predictor
from keras_resnet.runs.config import RunConfig
from keras_resnet.runs.folder import RunFolder
from keras_resnet.storage import replacing
from keras_resnet.training.digests import digest

PART = 4096  # Images in a file, and so the most work that a kill can lose.


@dataclasses.dataclass(frozen=True)
class FeatureStore:
    folder: Path

    @classmethod
    def of(cls, run: RunFolder, config: RunConfig) -> "FeatureStore":
        settings = repr([config.model.get(key) for key in ("weights_digest", "pooling")] + [config.framing])
        return cls(run.cache / f"features-{digest([np.frombuffer(settings.encode(), np.uint8)])}")

    def features(self, predictor: Predictor, examples: Examples) -> np.ndarray:
        assert examples.ids is not None
        ids, first, place = np.unique(examples.ids, return_index=True, return_inverse=True)
        features = np.empty((len(ids), predictor.anatomy.head.kernel.shape[0]), np.float32)
        is_missing = np.ones(len(ids), bool)
        for path in sorted(self.folder.glob("[!.]*.npz")):
            with np.load(path) as stored:
                _, rows, stored_rows = np.intersect1d(ids, stored["ids"], return_indices=True)
                features[rows], is_missing[rows] = stored["features"][stored_rows], False
        missing = np.flatnonzero(is_missing)
        for rows in (missing[start : start + PART] for start in range(0, len(missing), PART)):
            for row, (_, found) in predictor.readable(examples.take(first[rows]).quickest, description="Features"):
                features[rows[row]] = found
            self.add(ids[rows], features[rows])
        return features[place]

    def holding(self, examples: Examples) -> Examples:
        """Those of them whose features are stored."""
        assert examples.ids is not None
        is_stored = np.zeros(len(examples), bool)
        for path in self.folder.glob("[!.]*.npz"):
            with np.load(path) as stored:
                is_stored |= np.isin(examples.ids, stored["ids"])
        return examples.take(is_stored)

    def add(self, ids: np.ndarray, features: np.ndarray) -> None:
        with replacing(self.folder / f"{digest([ids])}.npz") as partial:
            np.savez(partial, ids=ids, features=features)
