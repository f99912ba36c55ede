"""Whether mirroring keeps the targets, as far as the training images show.

A picture's features are split into the part that mirroring keeps and the part that it reverses. Mirroring is safe
if the first says something about the targets and the second says nothing.
"""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from keras_resnet.data.examples import DataSet
from keras_resnet.data.reading import load_framed
from keras_resnet.framing import Framing
from keras_resnet.ridge import leave_one_out

MOST_IMAGES = 1000
MOST_SIDE = 64
FILTERS, FILTER_SIDE, SCALES = 32, 5, 3
GRID = 4
CHUNK = 50
PENALTIES = (0.1, 3.0)
LEAST_CASES = 6  # A class or tag with fewer is judged only together with the others.
STANDARD_ERRORS = 3.5
LEAST_CORRELATION = 0.2  # Below this, direction is a habit of photographers rather than the target.


def mirroring_keeps_targets(data: DataSet, framing: Framing) -> bool:
    sample = data.train.sample(MOST_IMAGES, data.task.strata(data.train.targets))
    shrink = min(1.0, MOST_SIDE / np.sqrt(np.prod(framing.shape)))
    height, width = (max(GRID, round(side * shrink / GRID) * GRID) for side in framing.shape)
    pictures = load_framed(sample.quickest, framing.by("stretch").at((height, width)), data.channels).pixels
    targets = np.asarray(data.task.dense(sample.targets), np.float64)
    targets = targets[:, targets.std(axis=0) > 0]
    if not targets.size:
        return False
    is_common = (targets != np.median(targets, axis=0)).sum(axis=0) >= LEAST_CASES
    targets = (targets - targets.mean(axis=0)) / targets.std(axis=0)
    pairs = list(zip(_features(pictures), _features(pictures[:, :, ::-1]), strict=True))
    noise = STANDARD_ERRORS / np.sqrt(len(targets))

    for plain, mirrored in pairs:
        for together, each in _correlations(plain - mirrored, targets):
            if max([together, *each[is_common]]) > max(noise, LEAST_CORRELATION):
                return False
    kept = (plain + mirrored - (plain + mirrored).mean(axis=0) for plain, mirrored in pairs)
    least = noise / np.sqrt(max(1, np.linalg.matrix_rank(targets)))
    return any(together > least for features in kept for together, _ in _correlations(features, targets))


def _features(pictures: np.ndarray) -> list[np.ndarray]:
    """From random filters at three scales: which patterns occur at all, where they occur, and where colours are."""
    filters = np.random.default_rng(0).normal(size=(FILTER_SIDE, FILTER_SIDE, pictures.shape[-1], FILTERS))
    filters = (filters - filters.mean(axis=(0, 1))).astype(np.float32)

    def by_place(maps: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.image.resize(maps, [GRID, GRID], "area"), [len(maps), -1])

    chunks = []
    for start in range(0, len(pictures), CHUNK):
        x = tf.cast(pictures[start : start + CHUNK], tf.float32) / 255
        colours, anywhere = by_place(x), []
        for _ in range(SCALES):
            maps = tf.nn.conv2d(x - tf.reduce_mean(x, [1, 2], keepdims=True), filters, 1, "SAME")
            rising = tf.nn.relu(maps)
            anywhere += [tf.reduce_mean(tf.square(rising), [1, 2]) ** 0.5, tf.reduce_max(maps, [1, 2])]
            anywhere.append(tf.reduce_min(maps, [1, 2]))
            x = tf.nn.avg_pool2d(x, 2, 2, "SAME")
        chunks.append((tf.concat(anywhere, axis=1), by_place(rising[..., : FILTERS // 2]), colours))
    return [np.concatenate(group, dtype=np.float64) for group in zip(*chunks, strict=True)]


def _correlations(features: np.ndarray, targets: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Between the targets and ridge regression's leave-one-out guesses: over all columns, and for each."""
    features = features / (np.sqrt(np.mean(features**2, axis=0)) + 1e-4)  # Rounding errors stay small.
    for guesses in leave_one_out(features, targets, [penalty * features.shape[1] for penalty in PENALTIES]):
        products, squares = np.mean(guesses * targets, axis=0), np.mean(guesses**2, axis=0) + 1e-6
        yield products.mean() / np.sqrt(squares.mean()), products / np.sqrt(squares)
