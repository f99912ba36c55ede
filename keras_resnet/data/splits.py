"""Choosing validation images for a data set that comes without any."""

import dataclasses

import numpy as np

from keras_resnet.console import log
from keras_resnet.data.examples import DataSet
from keras_resnet.errors import InputError

FRACTION = 0.2
MOST_IMAGES = 10_000  # Enough to measure accuracy within about half a point.


def with_held_out(data: DataSet, seed: int) -> DataSet:
    """Checked data with its own held-out split, or else with one that is chosen here."""
    train, held_out = data.train, data.held_out
    assert train.ids is not None
    if held_out is not None:
        if not len(held_out):
            raise InputError(f"No readable image is left in the {data.split} split. Repair or remove it.")
        if shared := int(np.isin(np.asarray(held_out.ids), train.ids).sum()):
            log.warning("%d images of the %s split are also training images, which flatters it.", shared, data.split)
        return data
    held = choose_held_out(data.task.strata(train.targets), train.ids, seed)
    if not held.any():
        log.warning("No class has an image to spare, so accuracy is measured on the training images.")
        return dataclasses.replace(data, split="train")
    return dataclasses.replace(data, train=train.take(~held), held_out=train.take(held), split="val")


def choose_held_out(labels: np.ndarray, digests: np.ndarray, seed: int) -> np.ndarray:
    """A mask of about a fifth of each class. Identical files fall on one side.

    Every class keeps an image to train on. The choice follows from content and seed, so that
    renaming files changes nothing and adding some changes little.
    """
    contents, first, content_of = np.unique(digests, return_index=True, return_inverse=True)
    owner = labels[first]
    # The same file under two labels cannot say which is right, so it is not used to judge.
    eligible = np.ones(len(contents), bool)
    eligible[content_of[labels != owner[content_of]]] = False
    fraction = min(FRACTION, MOST_IMAGES / len(contents))
    order = np.lexsort((_scramble(contents, seed), ~eligible, owner))
    held_out = np.zeros(len(contents), bool)
    for members in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
        count = min(max(1, round(fraction * len(members))), len(members) - 1)
        held_out[members[:count]] = True
    return (held_out & eligible)[content_of]


def _scramble(digests: np.ndarray, seed: int) -> np.ndarray:
    offset, odd_factor = np.random.SeedSequence(seed).generate_state(2, np.uint64) | np.uint64(1)
    return (digests ^ offset) * odd_factor
