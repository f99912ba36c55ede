"""Fitting only the head, to features that are computed once."""

from typing import Any

import numpy as np
import scipy.optimize

from keras_resnet.console import log
from keras_resnet.data.examples import Examples
from keras_resnet.inference.predictor import Predictor
from keras_resnet.tasks import Task
from keras_resnet.training.features import FeatureStore

MOST_IMAGES = 100_000  # That many features take 800 MB at ResNet-50's width.
HEAD_START_IMAGES = 2000
HEAD_START_PENALTY = 30.0  # A faint head: a confident one would leave the features nothing to learn.
FOLDS = 5
MOST_FOR_ALL_FOLDS = 500_000  # Images times outputs. With more, one fold is evidence enough.
ITERATIONS = 300


def fit_head(predictor: Predictor, store: FeatureStore, train: Examples, weights: np.ndarray, is_final: bool) -> None:
    task, head = predictor.task, predictor.anatomy.head
    if is_final and len(train) > MOST_IMAGES:
        log.info(f"The probe uses {MOST_IMAGES:,} of the {len(train):,} images, spread over the {task.plural}.")
    most = max(MOST_IMAGES if is_final else HEAD_START_IMAGES, 2 * len(task.names))
    train = train.sample(most, task.strata(train.targets))
    features = store.features(predictor, train)
    offset, scale, dense = _in_standard_units(task, train)
    penalty = task.penalties[0] if is_final else HEAD_START_PENALTY
    if is_final and len(train) >= FOLDS and len(task.penalties) > 1:
        penalty = cross_validate(task, features, train, weights)[2]
    kernel, bias = solve(task, features, dense, weights, penalty)
    if head.units < len(task.names):  # One unit for two classes.
        kernel, bias = np.diff(kernel), np.diff(bias)
    head.set_weights([kernel * scale, bias * scale + offset])


def cross_validate(
    task: Task, features: np.ndarray, examples: Examples, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Rows, their logits from heads that were fitted to other rows, and the task's penalty that did best at that."""
    offset, scale, dense = _in_standard_units(task, examples)
    folds = np.argsort(np.argsort(task.strata(examples.targets), kind="stable")) % FOLDS
    if examples.groups is not None and len(np.unique(examples.groups)) >= FOLDS:
        folds = np.unique(examples.groups, return_inverse=True)[1] % FOLDS
    parts = [folds == fold for fold in range(FOLDS if dense.size <= MOST_FOR_ALL_FOLDS else 1)]
    rows = np.concatenate([np.flatnonzero(part) for part in parts])

    def unseen(part: np.ndarray, penalty: float) -> np.ndarray:
        kernel, bias = solve(task, features[~part], dense[~part], weights, penalty)
        return features[part] @ kernel + bias

    logits = {penalty: np.concatenate([unseen(part, penalty) for part in parts]) for penalty in task.penalties}
    best = min(logits, key=lambda penalty: task.probe_loss(dense[rows], logits[penalty], weights)[0])
    return rows, logits[best] * scale + offset, best


def _in_standard_units(task: Task, examples: Examples) -> tuple[Any, Any, np.ndarray]:
    offset, scale = task.standard_units() or (np.float32(0), np.float32(1))
    return offset, scale, (np.asarray(task.dense(examples.targets)) - offset) / scale


def solve(
    task: Task, features: np.ndarray, dense: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias with the least loss. `penalty` is L2 against the summed loss, for features of unit norm."""
    center = features.mean(axis=0)
    x = features - center
    scale = np.linalg.norm(x) / np.sqrt(len(x)) or 1.0
    x /= scale

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        solution = flat.reshape(-1, dense.shape[1]).astype(np.float32)
        kernel = solution[:-1]
        loss, slopes = task.probe_loss(dense, x @ kernel + solution[-1], weights)
        gradient = np.vstack([x.T @ slopes + penalty * kernel, slopes.sum(axis=0)])
        return loss + penalty / 2 * np.sum(kernel**2, dtype=np.float64), gradient.ravel().astype(np.float64)

    start = np.zeros((x.shape[1] + 1) * dense.shape[1])
    found = scipy.optimize.minimize(
        cost, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS, "ftol": 1e-7}
    )
    solution = found.x.reshape(-1, dense.shape[1])
    kernel = solution[:-1] / scale
    return kernel, solution[-1] - center @ kernel
