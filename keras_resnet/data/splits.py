"""Choosing the images to measure on, so that none of them is one that the model has learnt from."""

import dataclasses

import numpy as np

from keras_resnet.console import leave_out, log
from keras_resnet.data.examples import DataSet, Examples
from keras_resnet.data.seen import Seen
from keras_resnet.errors import InputError

FRACTION = 0.2
MOST_IMAGES = 10_000  # Enough to measure accuracy within about half a point.


def with_held_out(data: DataSet, seen: Seen, seed: int, stored_names: list[str] | None = None) -> DataSet:
    """Checked data with its own held-out split, or else with one that is chosen here or was stored.

    `seen` is what the starting weights were trained on.
    """
    if data.held_out is not None:
        if not len(data.held_out):
            raise InputError(f"No readable image is left in the {data.split} split. Repair or remove it.")
        held_out, is_same = data.held_out, seen.including(data.train).has(data.held_out)
        if is_same.all():
            return _measured_on_training(data, f"All of the {data.split} split are training images")
        leave_out(f"images of the {data.split} split that are also trained on", held_out.images.names[is_same])
        return dataclasses.replace(data, held_out=held_out.take(~is_same))

    wanted = set(stored_names or ())
    held = np.fromiter((name in wanted for name in data.train.images.names), bool, len(data.train))
    if wanted and held.sum() == len(stored_names or ()):
        return dataclasses.replace(data, train=data.train.take(~held), held_out=data.train.take(held), split="val")
    examples = seen.compare(data.train)
    assert examples.ids is not None and examples.is_copy is not None
    held = choose_held_out(data.task.strata(examples.targets), examples.ids, seed, examples.families, examples.is_copy)
    _describe_constraints(examples)
    if held.any():
        return dataclasses.replace(data, train=data.train.take(~held), held_out=data.train.take(held), split="val")
    if examples.is_copy.any():
        return _measured_on_training(data, "The starting weights were trained on every image that could be spared")
    if examples.groups is not None:
        raise InputError(
            "No group can be held out without taking a whole class with it. Add groups, or pass --group=none."
        )
    return _measured_on_training(data, "No class has a different image to spare")


def shares_a_group(data: DataSet) -> np.ndarray:
    """For each held-out image, whether its group also has training images."""
    if data.held_out is None or data.held_out.groups is None or data.train.groups is None:
        return np.zeros(len(data.held_out or ()), bool)
    return np.isin(data.held_out.groups, data.train.groups)


def _measured_on_training(data: DataSet, reason: str) -> DataSet:
    log.warning("%s, so accuracy is measured on the training images, and says nothing about new ones.", reason)
    return dataclasses.replace(data, held_out=None, split="train")


def _describe_constraints(examples: Examples) -> None:
    assert examples.families is not None and examples.is_copy is not None
    if trained := np.count_nonzero(examples.is_copy):
        log.info(f"The starting weights were trained on {trained:,} of these images, so those are not held out.")
    sizes = np.bincount(examples.families)
    if examples.groups is None and (sets := np.count_nonzero(sizes > 1)):
        log.info(f"{sizes[sizes > 1].sum():,} images are copies of {sets:,} pictures. Copies stay on one side.")


def choose_held_out(
    labels: np.ndarray,
    digests: np.ndarray,
    seed: int,
    families: np.ndarray | None = None,
    barred: np.ndarray | None = None,
) -> np.ndarray:
    """A mask of about a fifth of each class. A family falls on one side, and trains if any of it is `barred`.

    Every class keeps an image to train on. The choice follows from content and seed, so that
    renaming files changes nothing and adding some changes little.
    """
    contents, first, content_of = np.unique(digests, return_index=True, return_inverse=True)
    _, leader, family_of_content = np.unique(
        (digests if families is None else families)[first], return_index=True, return_inverse=True
    )
    family_of, sizes = family_of_content[content_of], np.bincount(family_of_content)
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    # A family with several classes goes with the rarest.
    by_rarity = np.lexsort((labels, counts[labels], family_of))
    owner = labels[by_rarity[np.searchsorted(family_of[by_rarity], np.arange(len(sizes)))]]
    eligible = np.ones(len(sizes), bool)
    # The same file under two labels cannot say which is right, so it is not used to judge.
    eligible[family_of[(labels != labels[first][content_of]) & (sizes[family_of] == 1)]] = False
    if barred is not None:
        eligible[family_of[barred]] = False

    fraction = min(FRACTION, MOST_IMAGES / len(contents))
    order = np.lexsort((_scramble(contents[leader], seed), ~eligible, owner))
    held_out = np.zeros(len(sizes), bool)
    for members in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
        ends = np.cumsum(sizes[members])
        count = np.count_nonzero(ends - sizes[members] / 2 < fraction * ends[-1])
        held_out[members[: min(max(1, count), len(members) - 1)]] = True
    held_out &= eligible
    for lost in np.setdiff1d(labels, labels[~held_out[family_of]]):
        held_out[family_of[labels == lost].min()] = False
    return held_out[family_of]


def _scramble(digests: np.ndarray, seed: int) -> np.ndarray:
    offset, odd_factor = np.random.SeedSequence(seed).generate_state(2, np.uint64) | np.uint64(1)
    return (digests ^ offset) * odd_factor
