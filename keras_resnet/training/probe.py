"""Fitting only the head, to features that are computed once."""

import numpy as np
import scipy.optimize
import tensorflow as tf

from keras_resnet.console import log
from keras_resnet.data.examples import Examples
from keras_resnet.inference.predictor import Predictor
from keras_resnet.tasks import Task
from keras_resnet.training.features import FeatureStore

MOST_IMAGES = 100_000  # That many features take 800 MB at ResNet-50's width.
HEAD_START_IMAGES = 2000
HEAD_START_PENALTY = 30.0  # A faint head: a confident one would leave the features nothing to learn.
FOLDS = 5
ITERATIONS = 300


def fit_head(predictor: Predictor, store: FeatureStore, train: Examples, weights: np.ndarray, is_final: bool) -> Task:
    """Gives the task as calibrated on answers for images that the fit had not seen."""
    task, head = predictor.task, predictor.anatomy.head
    if is_final and len(train) > MOST_IMAGES:
        log.info(f"The probe uses {MOST_IMAGES:,} of the {len(train):,} images, spread over the {task.plural}.")
    most = max(MOST_IMAGES if is_final else HEAD_START_IMAGES, 2 * len(task.names))
    train = train.sample(most, task.strata(train.targets))
    features = store.features(predictor, train)
    offset, scale = task.standard_units() or (np.float32(0), np.float32(1))
    dense = (np.asarray(task.dense(train.targets)) - offset) / scale

    penalty = task.penalties[0] if is_final else HEAD_START_PENALTY
    if is_final and len(train) >= FOLDS and (len(task.penalties) > 1 or task.needs_calibration):
        folds = np.argsort(np.argsort(task.strata(train.targets), kind="stable")) % FOLDS
        unseen = {each: _unseen_logits(task, features, dense, weights, each, folds) for each in task.penalties}
        penalty = min(unseen, key=lambda each: task.probe_loss(dense, unseen[each], weights)[0])
        task = task.calibrated(
            task.answers(tf.constant(unseen[penalty] * scale + offset), "linear").numpy(), train.targets
        )
    kernel, bias = solve(task, features, dense, weights, penalty)
    if head.units < len(task.names):  # One unit for two classes.
        kernel, bias = np.diff(kernel), np.diff(bias)
    head.set_weights([kernel * scale, bias * scale + offset])
    return task


def _unseen_logits(
    task: Task, features: np.ndarray, dense: np.ndarray, weights: np.ndarray, penalty: float, folds: np.ndarray
) -> np.ndarray:
    logits = np.empty_like(dense)
    for fold in range(FOLDS):
        kernel, bias = solve(task, features[folds != fold], dense[folds != fold], weights, penalty)
        logits[folds == fold] = features[folds == fold] @ kernel + bias
    return logits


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
