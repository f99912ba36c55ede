"""ImageNet's class names, and the two helper functions of `keras.applications`."""

import functools
from importlib import resources
from typing import Any

import keras
import numpy as np

from keras_resnet.errors import InputError, require_count

CLASSES = 1000


@functools.cache
def synsets() -> list[tuple[str, ...]]:
    """(WordNet id, name) of each class, in label order."""
    text = resources.files(__package__).joinpath("imagenet_classes.txt").read_text("utf-8")
    return [tuple(line.split()) for line in text.splitlines() if not line.startswith("#")]


def names_if_imagenet(classes: int) -> list[str] | None:
    return [name for _, name in synsets()] if classes == CLASSES else None


def preprocess_input(x: Any, data_format: str | None = None) -> Any:
    """Return `x` as it is: the models normalise their own input, which is RGB in 0-255."""
    return x


def decode_predictions(preds: Any, top: int = 5) -> list[list[tuple[str, str, float]]]:
    """The best `(WordNet id, name, score)` of each row of ImageNet predictions. Needs no network."""
    require_count("top", top)
    scores = keras.ops.convert_to_numpy(preds)
    if scores.ndim != 2 or scores.shape[1] != CLASSES:
        raise InputError(
            f"decode_predictions takes ImageNet scores of shape (images, {CLASSES}); got {scores.shape}. "
            "For your own classes, index model.class_names."
        )
    table = synsets()
    return [
        [(table[i][0], table[i][1], float(row[i])) for i in np.argsort(-row, kind="stable")[:top]] for row in scores
    ]
