"""The last phase of a run: calibrate the scores, learn what is familiar, and look for wrong training labels."""

import dataclasses
import math

import numpy as np
import scipy.optimize
import tensorflow as tf

from keras_resnet.data.examples import DataSet, Examples
from keras_resnet.data.sources.split_names import TEST, side_of
from keras_resnet.inference.evaluation import Evaluation
from keras_resnet.inference.familiarity import Familiarity
from keras_resnet.inference.predictor import Predictor
from keras_resnet.tasks import Task
from keras_resnet.training import probe
from keras_resnet.training.features import FeatureStore

SAMPLE_PIXELS = 1000 * 224**2
SAMPLE_IMAGES = (1000, 5000)
MOST_ANSWERS = 20_000_000  # Images times outputs.
MOST_OUTPUTS = 2000  # For a second head, whose fit takes memory in proportion.
LEAST_IMAGES = 20  # To fit a scale or a threshold to.
MOST_SCALE = 8.0


@dataclasses.dataclass(frozen=True)
class Audit:
    task: Task  # With its thresholds.
    familiarity: Familiarity | None
    second_opinions: Evaluation | None  # For training images, from heads that were fitted to the others.
    calibration: str  # In words.


def audit(
    predictor: Predictor, store: FeatureStore, data: DataSet, weights: np.ndarray, is_probe: bool, obstacle: str | None
) -> Audit:
    """Unless there is an `obstacle`, the head's weights are scaled in place. That changes no ranking."""
    task, anatomy, train = predictor.task, predictor.anatomy, data.train
    most = int(np.clip(SAMPLE_PIXELS // math.prod(predictor.framing.shape), *SAMPLE_IMAGES))
    most = min(max(most, 2 * len(task.names)), MOST_ANSWERS // len(task.names))
    # Features from before the steps, where there are any, cannot have memorised a wrong label.
    doubted = store.holding(train)
    if is_probe:
        features = store.features(predictor, doubted)
        sample, early = doubted, features
    else:
        sample = train.sample(most, task.strata(train.targets))
        answers, features = _outputs(predictor, sample)
        doubted, early = (doubted, store.features(predictor, doubted)) if len(doubted) else (sample, features)
    if len(sample) < probe.FOLDS:
        return Audit(task, None, None, "not calibrated: there are too few images")
    opinions = None
    if is_probe or len(task.names) <= MOST_OUTPUTS:
        rows, logits, _ = probe.cross_validate(task, early, doubted, weights)
        opinions = Evaluation(task, doubted.take(rows), task.condense(_answers(task, logits)))

    unseen, unseen_features, source = None, None, "the training images, by cross-validation"
    if is_probe:
        unseen = logits, doubted.targets[rows]
    elif data.held_out is not None and side_of(data.split) != TEST[0] and len(data.held_out) >= LEAST_IMAGES:
        held_out = data.held_out.sample(most)
        unseen_features, source = _outputs(predictor, held_out)[1], f"the {data.split} split"
        if anatomy.can_probe(task):
            unseen = _head_logits(predictor, unseen_features), held_out.targets
    if not task.gives_probabilities:
        obstacle = "numbers have no scores"
    elif not anatomy.can_probe(task):
        obstacle = "the head is not a trainable Dense layer with a bias"
    elif unseen is None or len(unseen[1]) < LEAST_IMAGES:
        obstacle = obstacle or f"that takes {LEAST_IMAGES} held-out images which are not a test split"

    scale = 1.0 if obstacle or unseen is None else best_scale(task, *unseen)
    if scale != 1:
        anatomy.head.set_weights([scale * array for array in anatomy.head.get_weights()])
    if is_probe:
        task = task.with_thresholds(_answers(task, scale * logits), doubted.targets[rows])
    else:
        answers = answers if scale == 1 else _answers(task, _head_logits(predictor, features))
        task = task.with_thresholds(answers, sample.targets)
    familiarity = Familiarity.fit(features, len(task.names), unseen_features)
    return Audit(task, familiarity, opinions, f"not calibrated: {obstacle}" if obstacle else f"calibrated on {source}")


def best_scale(task: Task, logits: np.ndarray, targets: np.ndarray) -> float:
    """One over the temperature (Guo et al. 2017). As in Platt's method, the targets allow for one more mistake than
    was seen, so that a few right answers do not make it certain."""
    dense, ones = np.asarray(task.dense(targets), np.float64), np.ones(len(task.names))
    dense += (dense.mean() - dense) / (len(dense) + 1)
    found = scipy.optimize.minimize_scalar(
        lambda exponent: task.probe_loss(dense, np.float64(logits) * MOST_SCALE**exponent, ones)[0], bounds=(-1, 1)
    )
    return float(MOST_SCALE**found.x)


def _outputs(predictor: Predictor, examples: Examples) -> list[np.ndarray]:
    results = (outputs for _, outputs in predictor.readable(examples.quickest, description="Calibrating"))
    return [np.stack(column) for column in zip(*results, strict=True)]


def _head_logits(predictor: Predictor, features: np.ndarray) -> np.ndarray:
    kernel, bias = predictor.anatomy.head.get_weights()
    missing = len(predictor.task.names) - len(bias)  # Of two classes, one unit is the second's.
    return np.pad(features @ kernel + bias, [(0, 0), (missing, 0)])


def _answers(task: Task, logits: np.ndarray) -> np.ndarray:
    return task.answers(tf.constant(logits, tf.float32), "linear").numpy()
