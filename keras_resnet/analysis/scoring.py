"""Running a classifier over a set of images, as a stream."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_resnet.console import progress
from keras_resnet.data import views as view_functions
from keras_resnet.data.images import Images, Pixels
from keras_resnet.data.pillow import Unreadable
from keras_resnet.data.reading import read_centers, read_views
from keras_resnet.errors import InputError
from keras_resnet.serving.classifier import FoldedClassifier

BATCH_PIXELS = 16 * 224 * 224
MAX_BATCH = 128

Outputs = tuple[np.ndarray, np.ndarray]  # One image's probabilities and features.


def require_channels(images: Images, channels: int) -> None:
    found = images.pixels.shape[-1] if isinstance(images, Pixels) else 3
    if found != channels and {found, channels} != {1, 3}:
        raise InputError(f"The model takes {channels} channels, and the images have {found}. Make them agree.")


def score(
    classifier: FoldedClassifier, images: Images, views: str = "center", description: str = "Classifying"
) -> Iterator[Outputs | Unreadable]:
    """The outputs for each image in order, averaged over its views."""
    require_channels(images, classifier.channels)
    outputs = _centers(classifier, images) if views == "center" else _averaged(classifier, images, views)
    return iter(progress(description, len(images), iterable=outputs))


def _centers(classifier: FoldedClassifier, images: Images) -> Iterator[Outputs | Unreadable]:
    batch_size = int(np.clip(BATCH_PIXELS // np.prod(classifier.framing.shape), 1, MAX_BATCH))
    results = read_centers(images, classifier.framing, classifier.channels)
    while batch := list(itertools.islice(results, batch_size)):
        pictures = [result[0] for result in batch if not isinstance(result, Unreadable)]
        columns = [output.numpy() for output in classifier.forward(np.stack(pictures))] if pictures else []
        outputs = zip(*columns, strict=True)
        for result in batch:
            yield result if isinstance(result, Unreadable) else next(outputs)


def _averaged(classifier: FoldedClassifier, images: Images, views: str) -> Iterator[Outputs | Unreadable]:
    framing = classifier.framing
    view, forward, least_side = {
        "10crop": (view_functions.ten_crops, classifier.forward, framing.short_side),
        "multiscale": (
            view_functions.scales,
            classifier.forward_any_size,
            max(view_functions.scale_sides(framing)),
        ),
    }[views]
    for result in read_views(images, lambda picture: view(picture, framing, classifier.channels), least_side, 1):
        if isinstance(result, Unreadable):
            yield result
        else:
            probabilities, features = zip(*map(forward, result), strict=True)
            yield np.concatenate(probabilities).mean(axis=0), np.concatenate(features).mean(axis=0)


def best_classes(probabilities: np.ndarray, count: int) -> np.ndarray:
    """Best first. Ties go to the lower class, as in the export."""
    return np.argsort(-probabilities, kind="stable")[:count]
