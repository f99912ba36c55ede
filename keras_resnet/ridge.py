"""Cross-validation of a linear fit, with every image as a fold of its own, at the price of one fit."""

from collections.abc import Iterable, Iterator

import numpy as np


def leave_one_out(features: np.ndarray, targets: np.ndarray, penalties: Iterable[float]) -> Iterator[np.ndarray]:
    """For each penalty, what ridge regression without an intercept answers for each row after fitting the others."""
    strengths, basis = np.linalg.eigh(np.float64(features @ features.T))
    strengths, projected = np.maximum(strengths, 0), basis.T @ targets
    for penalty in penalties:
        shrunk = basis * (strengths / (strengths + penalty))
        own = np.sum(shrunk * basis, axis=1, keepdims=True)
        yield (shrunk @ projected - own * targets) / (1 - own)
