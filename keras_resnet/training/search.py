"""Choosing the backbone, and how much of it to train, by cross-validation on the training images."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_resnet import console
from keras_resnet.architecture import PLUS
from keras_resnet.data.examples import DataSet, Examples
from keras_resnet.data.seen import Seen
from keras_resnet.inference.predictor import Predictor
from keras_resnet.ridge import leave_one_out
from keras_resnet.runs.config import RunConfig
from keras_resnet.runs.folder import RunFolder
from keras_resnet.tasks import Task
from keras_resnet.training.features import FeatureStore
from keras_resnet.training.start import NamedModel
from keras_resnet.weights.catalogue import CAPTIONED, GENERAL, IMAGENET, LIGHT, PRETRAINED

CANDIDATES = {IMAGENET: GENERAL, PRETRAINED: GENERAL + PLUS + CAPTIONED}
FROZEN = {"pooling": "root"}

MOST_IMAGES, FEWEST_IMAGES = 2000, 10
PENALTIES = (0.1, 0.3, 1.0, 3.0)
PAIR_GAIN = 0.98  # Two networks cost twice as much to serve, and must leave less than this share of the best one's.
CLOSE_ENOUGH = 0.07  # A shortfall that steps would take minutes to shave.
MANY_IMAGES, IMAGES_PER_OUTPUT = 2000, 50
LEFT_BY_STEPS = 0.65  # Of a frozen network's shortfall, given many images.
BLIND, ENOUGH_TO_RELEARN = 0.75, 200  # Frozen features that leave this share unexplained hardly see the targets.


class Trial(NamedTuple):
    source: str
    columns: slice
    unexplained: float  # The share of the targets' variance.
    shortfall: float
    figure: float | None


class Choice(NamedTuple):
    start: NamedModel
    recipe: str
    reasons: list[str]


def search(config: RunConfig, data: DataSet, start: NamedModel, run: RunFolder, precision: str) -> Choice:
    """`start` holds every candidate, so that one pass over the images gives the features of all."""
    assert start.weights is not None
    task, sources = config.task, start.weights.source.split(PLUS)
    sample = data.train.sample(MOST_IMAGES, task.strata(data.train.targets))
    rows = _one_of_each_family(sample)
    if len(rows) < FEWEST_IMAGES:
        return Choice(start, "probe", [f"{len(rows)} different images are too few to compare backbones or to train."])
    start = dataclasses.replace(start, built=(anatomy := start.build(config, start.channels(data.channels))))
    features = FeatureStore.of(run, config).features(Predictor(anatomy, task, config.framing, precision), sample)

    width = features.shape[1] // len(sources)
    columns = {source: slice(place * width, (place + 1) * width) for place, source in enumerate(sources)}
    columns[PLUS.join(sources)] = slice(None)
    trials = [
        _trial(source, part, task, features[rows, part], sample.targets[rows]) for source, part in columns.items()
    ]

    def error(trial: Trial) -> float:
        left = trial.shortfall if task.has_smooth_figure else trial.unexplained
        return left / (PAIR_GAIN if PLUS in trial.source else 1)

    best = min(trials, key=error)
    scores = ", ".join(
        f"{'both' if PLUS in trial.source else trial.source.rpartition('/')[2]} {console.figure(trial.figure)}"
        for trial in trials
    )
    compared = f"Frozen, cross-validated on {len(rows):,} training images, {task.headline[task.figure]}: {scores}."

    source, recipe, reason = _how_much_to_train(best, trials[0], len(data.train), len(task.names))
    if recipe != "probe":
        start = NamedModel.of(None, source, {})
    elif source != PLUS.join(sources):
        start = NamedModel.of(None, source, FROZEN)
        assert sample.ids is not None
        chosen = dataclasses.replace(config, model=start.describe())
        FeatureStore.of(run, chosen).add(sample.ids, features[:, best.columns])
    return Choice(start, recipe, [compared, reason])


def _how_much_to_train(best: Trial, general: Trial, images: int, outputs: int) -> tuple[str, str, str]:
    """The weights, the recipe and the reason."""
    can_train = images >= IMAGES_PER_OUTPUT * outputs
    if best.shortfall <= CLOSE_ENOUGH:
        return best.source, "probe", "That leaves steps little to gain, so only the head is fitted."
    if can_train and images >= ENOUGH_TO_RELEARN and best.unexplained > BLIND:
        return LIGHT, "finetune-all", "Frozen features hardly see the targets, so all of a small network is trained."
    if not can_train or images < MANY_IMAGES:
        return best.source, "probe", f"{images:,} images are too few for steps to pay, so only the head is fitted."
    if best.shortfall < LEFT_BY_STEPS * general.shortfall:
        return best.source, "probe", "CLIP's features add more than steps would, so only the head is fitted."
    return general.source, "finetune-many", f"With {images:,} images steps pay, so the last two stages are trained."


def _trial(source: str, columns: slice, task: Task, features: np.ndarray, targets: np.ndarray) -> Trial:
    offset, scale = task.standard_units() or (np.float32(0), np.float32(1))
    dense = (np.asarray(task.dense(targets), np.float64) - offset) / scale
    x = features - features.mean(axis=0)
    x = np.hstack([x / (np.linalg.norm(x) / np.sqrt(len(x)) or 1), np.ones_like(x[:, :1])])  # With an intercept.
    guesses = min(leave_one_out(x, dense, PENALTIES), key=lambda guesses: np.sum((guesses - dense) ** 2))
    unexplained = np.sum((guesses - dense) ** 2) / (np.sum((dense - dense.mean(axis=0)) ** 2) or 1)
    figures = task.measure(task.condense((guesses * scale + offset).astype(np.float32)), targets)
    return Trial(source, columns, float(unexplained), task.shortfall(figures), figures[task.figure])


def _one_of_each_family(examples: Examples) -> np.ndarray:
    """An image that is left out must not be recognised from its copy, or from its patient's others."""
    families = Seen().compare(examples).families
    assert families is not None
    return np.sort(np.unique(families, return_index=True)[1])
