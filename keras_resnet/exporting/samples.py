"""The pictures that int8 is calibrated on, and the others that it is then checked on."""

import math
import os
from typing import Any

import numpy as np

from keras_resnet.data.decoding.pillow import Unreadable
from keras_resnet.data.images import Images
from keras_resnet.data.loose import Loose, gather
from keras_resnet.data.reading import report_broken
from keras_resnet.data.sources.arrays import ARRAYS
from keras_resnet.data.sources.opening import open_data
from keras_resnet.errors import InputError, Location
from keras_resnet.inference.predictor import Predictor
from keras_resnet.runs.folder import RunFolder

LEAST = 8
CALIBRATION_PIXELS = 64 * 224**2
CALIBRATION_IMAGES = (32, 256)
CHECKED_FOR_EACH = 2


def calibration_pictures(predictor: Predictor, data: Any, run: Location | None) -> tuple[np.ndarray, np.ndarray]:
    """Both are framed, and no picture is in both."""
    images = _training_images(RunFolder.finished(run)) if run and data is None else _images_in(data, predictor)
    most = int(np.clip(CALIBRATION_PIXELS // math.prod(predictor.framing.shape), *CALIBRATION_IMAGES))
    random = np.random.default_rng(0)
    images = images.take(np.sort(random.permutation(len(images))[: most * (1 + CHECKED_FOR_EACH)]))
    views = list(zip(images.names, predictor.viewed(images), strict=True))
    report_broken([(str(name), view) for name, view in views if isinstance(view, Unreadable)], skip=True)
    different = {view[0].tobytes(): view[0] for _, view in views if not isinstance(view, Unreadable)}
    if len(different) < LEAST:
        raise InputError(f"int8 needs at least {LEAST} different images as data, and best 200; got {len(different)}.")
    pictures = random.permutation(np.stack(list(different.values())))
    count = min(most, len(pictures) // 2)
    return pictures[:count], pictures[count:]


def _training_images(run: RunFolder) -> Images:
    location = run.read_config().data.location
    if location == ARRAYS:
        raise InputError(f"{run.path} was trained on images in memory. Pass some as data, to calibrate int8 on.")
    images, held_out = run.open_data(location).train.images, set(run.read_held_out() or ())
    return images.take(np.array([name not in held_out for name in images.names]))


def _images_in(data: Any, predictor: Predictor) -> Images | Loose:
    """Of a labelled set, the training part."""
    try:
        return open_data(data, pixel_range=predictor.framing.pixel_range).train.images
    except InputError:
        if not (isinstance(data, list | np.ndarray) or (isinstance(data, str | os.PathLike) and os.path.isdir(data))):
            raise
    return gather(data, predictor.channels, predictor.framing.pixel_range)[0]
