"""Comparing an export with the Keras model that it was made from."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.data import views
from keras_resnet.errors import InputError, first_line
from keras_resnet.exporting.formats import Served
from keras_resnet.exporting.signatures import DEFAULT, PIXELS
from keras_resnet.inference.predictor import Predictor
from keras_resnet.models.anatomy import run_model
from keras_resnet.models.overrides import computing_in

# How far the export may be from the Keras model, as a share of the output's norm.
TOLERANCES = {"float32": 5e-3, "bfloat16": 0.25}
WILD_PIXELS = (-1e4, 1e4)

Requests = dict[str, dict[str, tf.Tensor]]  # The inputs of each signature.


def sample_requests(predictor: Predictor, count: int) -> Requests:
    """The same made-up pictures for each signature."""
    framing, channels, cover = predictor.framing, predictor.channels, tf.constant(predictor.framing.cover)
    blobs = np.random.default_rng(0).integers(0, 256, (count, 12, 12, channels), np.uint8)
    pictures = [
        views.resample(tf.constant(blob // dim), cover, tf.zeros(2), cover) for dim, blob in enumerate(blobs, 1)
    ]
    requests = {PIXELS: {"images": tf.stack([views.framed(picture, framing, channels) for picture in pictures])}}
    if channels in (1, 3):
        requests[DEFAULT] = {"image_bytes": tf.stack([tf.io.encode_png(picture) for picture in pictures])}
    return requests


def verify(served: Served, predictor: Predictor) -> None:
    images, task = sample_requests(predictor, 2)[PIXELS]["images"], predictor.task
    with _without_tf32():
        outputs, features, is_bounded = _observe(predictor, images)
        reply = served[PIXELS](images=images)
        verify_decoding(served, predictor)
    checks = {"features": (reply["features"], [features])}
    if predictor.precision == "float32":  # In bfloat16, a near tie between large logits may tip over.
        checks[task.output] = (reply[task.output], task.faithful(outputs.astype(np.float64), is_bounded))
    _require_close(checks, predictor)


def verify_decoding(served: Served, predictor: Predictor) -> None:
    """Files must get the answers that their pixels get."""
    if DEFAULT in served:
        requests, task = sample_requests(predictor, 2), predictor.task
        got = served[DEFAULT](**requests[DEFAULT])
        expected = task.serve(served[PIXELS](**requests[PIXELS])[task.output])
        names = (name for name, values in expected.items() if values.dtype.is_floating)
        _require_close({f"{DEFAULT} {name}": (got[name], [expected[name].numpy()]) for name in names}, predictor)


def _require_close(checks: dict[str, tuple[Any, list[np.ndarray]]], predictor: Predictor) -> None:
    """Each has what the export gave, and the values that would be right."""
    for name, (got, acceptable) in checks.items():
        gap, expected = min(((np.linalg.norm(got - option), option) for option in acceptable), key=lambda x: x[0])
        if not gap <= TOLERANCES[predictor.precision] * np.linalg.norm(expected):
            raise InputError(
                f"The export's {name} differ from the Keras model's by up to {np.abs(got - expected).max():.3g}, "
                "so it was discarded. Export in float32, end the model in a Dense layer and at most one "
                "activation, and look for layers that are random at inference."
            )


def _observe(predictor: Predictor, images: tf.Tensor) -> tuple[np.ndarray, np.ndarray, bool]:
    """The Keras model's outputs and features, and whether even wild input leaves its outputs in 0-1."""
    try:
        outputs, features = predictor.unfolded(images)
    except ValueError as error:
        raise InputError(
            f"The model does not take pictures of {images.shape[1]}x{images.shape[2]}: {first_line(error)} "
            "Drop image_size."
        ) from error
    if not np.isfinite(features).all() or not np.isfinite(outputs).all():
        raise InputError("The model puts out NaN or infinity, so it was not exported. Check its weights.")
    if outputs.min() < 0 or outputs.max() > 1 or predictor.anatomy.ending != "linear":
        return outputs, features, False
    # Taken for logits, they look like probabilities. Only a function that confines them would keep that up.
    with computing_in(predictor.model, "float32"):
        wild = np.stack([run_model(predictor.model, np.float32(images) * factor) for factor in WILD_PIXELS])
    return outputs, features, bool(wild.min() >= 0 and wild.max() <= 1 and np.ptp(wild) > 0.5)


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    """From Ampere on, GPUs round a float32 convolution's factors to 11 bits, and folding changes what is rounded."""
    was_on = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_on)
