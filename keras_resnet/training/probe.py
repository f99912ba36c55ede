"""Fitting only the head, to features that are computed once."""

from typing import NamedTuple

import keras
import numpy as np

from keras_resnet.analysis.scoring import score
from keras_resnet.console import log
from keras_resnet.data.images import Images
from keras_resnet.data.pillow import Unreadable
from keras_resnet.errors import InputError
from keras_resnet.serving.classifier import FoldedClassifier

ITERATIONS = 300


class Fit(NamedTuple):
    most_images: int
    prior: float  # The L2 penalty against the summed loss, for features of unit norm.


FINAL = Fit(100_000, 0.03)  # That many features take 800 MB at ResNet-50's width.
HEAD_START = Fit(2000, 30.0)  # A faint head: a confident one would leave the features nothing to learn.


def fit_head(model: keras.Model, images: Images, balance: bool, precision: str, fit: Fit) -> None:
    classifier = FoldedClassifier(model, "bfloat16" if precision == "bfloat16" else "float32")
    classes = len(classifier.class_names)
    if fit == FINAL and len(images) > fit.most_images:
        log.info(f"The probe uses {fit.most_images:,} of the {len(images):,} images, spread over the classes.")
    images = images.take(_spread_over_classes(images.labels, max(fit.most_images, 2 * classes)))
    features = np.empty((len(images), classifier.head.kernel.shape[0]), np.float32)
    for row, result in enumerate(score(classifier, images, description="Computing features")):
        if isinstance(result, Unreadable):
            raise InputError(f"{images.names[row]} cannot be read any more: {result}.")
        features[row] = result[1]
    weights = class_weights(images.labels, classes, balance)[images.labels]
    kernel, bias = logistic_regression(features, images.labels, weights, classes, fit.prior)
    classifier.head.set_weights([kernel, bias][: len(classifier.head.weights)])


def class_weights(labels: np.ndarray, classes: int, balance: bool) -> np.ndarray:
    """Loss weights that average one over the images."""
    if not balance:
        return np.ones(classes, np.float32)
    counts = np.bincount(labels, minlength=classes)
    return (len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)


def _spread_over_classes(labels: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows, taken from each class in turn."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    place_in_class = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[np.argsort(place_in_class, kind="stable")[:most]])


def logistic_regression(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, prior: float
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias of a penalised softmax classifier, by Nesterov's accelerated descent."""
    weights = (weights / weights.sum()).astype(np.float32)
    center = weights @ features
    x = features - center
    scale = np.sqrt(weights @ np.square(x).sum(axis=1)) or 1.0
    curvature = _largest_eigenvalue(x / scale, weights)
    # The bias is a feature of the strongest direction's size, so that it converges as fast.
    bias_feature = np.sqrt(curvature) or np.float32(1)
    x = np.hstack([x / scale, np.full((len(x), 1), bias_feature, np.float32)])
    penalty = prior / len(x)
    rate = 1 / (curvature / 2 + penalty)
    solution = ahead = np.zeros((x.shape[1], classes), np.float32)
    for iteration in range(ITERATIONS):
        logits = x @ ahead
        errors = np.exp(logits - logits.max(axis=1, keepdims=True))
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(x)), labels] -= 1
        previous, solution = (
            solution,
            ahead - rate * (x.T @ (errors * weights[:, np.newaxis]) + penalty * ahead),
        )
        ahead = solution + iteration / (iteration + 3) * (solution - previous)
    kernel = solution[:-1] / scale
    return kernel, solution[-1] * bias_feature - center @ kernel


def _largest_eigenvalue(x: np.ndarray, weights: np.ndarray) -> np.float32:
    return np.linalg.eigvalsh(x.T @ (x * weights[:, np.newaxis]))[-1]
