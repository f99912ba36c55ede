"""95% intervals. A picture's copies and a patient's scans are one family, and say less than as many strangers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

Z = 1.959964
BLOCKS = 20


def wilson(share: float, count: float) -> list[float]:
    pull = Z**2 / count
    half = Z * np.sqrt(share * (1 - share) / count + pull / count / 4)
    return np.clip((share + pull / 2 + np.array([-half, half])) / (1 + pull), 0, 1).tolist()


def share_interval(hits: np.ndarray, families: np.ndarray, weights: np.ndarray | None = None) -> list[float]:
    """Wilson's, for as many independent images as these are worth."""
    weights = np.full(len(hits), 1 / len(hits)) if weights is None else weights / weights.sum()
    family = np.unique(families, return_inverse=True)[1]
    share, sizes = float(np.clip(weights @ hits, 0, 1)), np.bincount(family, weights)
    least, most = 1 / np.sum(sizes**2), 1 / np.sum(weights**2)
    if len(sizes) < 2 or hits.all() or not hits.any():
        return wilson(share, least)
    variance = np.sum(np.bincount(family, weights * (hits - share)) ** 2) * len(sizes) / (len(sizes) - 1)
    variance *= (_student(len(sizes)) / Z) ** 2  # Few families say little about how much they differ.
    return wilson(share, float(np.clip(share * (1 - share) / max(variance, 1e-12), least, most)))


def jackknife(measure: Callable[[np.ndarray], dict[str, Any]], families: np.ndarray) -> dict[str, list[float] | None]:
    """From how each figure moves when a block of families is left out. `measure` takes a mask."""
    distinct, family = np.unique(families, return_inverse=True)
    count, whole = min(BLOCKS, len(distinct)), measure(np.ones(len(families), bool))
    block = np.random.default_rng(0).permutation(len(distinct))[family] % count
    without = [measure(block != number) for number in range(count)] if count > 1 else []
    intervals: dict[str, list[float] | None] = dict.fromkeys(whole)
    for name, value in whole.items():
        values = [figures[name] for figures in without]
        if values and None not in (value, *values):
            half = _student(count) * float(np.sqrt((count - 1) * np.var(values)))
            intervals[name] = [value - half, value + half]
    return intervals


def _student(count: int) -> float:
    return float(scipy.special.stdtrit(count - 1, 0.975))
