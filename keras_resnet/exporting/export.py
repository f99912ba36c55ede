"""The `export` function: write a draft, check it in its runtime, and only then publish it."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.console import log
from keras_resnet.errors import InputError, Location, local_path, require_choice
from keras_resnet.exporting import agreement, checking
from keras_resnet.exporting.formats import Format
from keras_resnet.exporting.litert_file import LiteRT
from keras_resnet.exporting.onnx_file import Onnx
from keras_resnet.exporting.quantising import Quantised, quantise
from keras_resnet.exporting.samples import calibration_pictures
from keras_resnet.exporting.saved_model import SavedModel
from keras_resnet.framing import ImageSize
from keras_resnet.inference.loading import make_predictor, obtain_model
from keras_resnet.inference.predictor import Predictor
from keras_resnet.tasks import task_named

FORMATS: dict[str, Format] = {each.name: each for each in (SavedModel(), Onnx(), LiteRT())}
INT8 = "int8"


def export(
    model: Any = None,
    out: Location | None = None,
    *,
    format: str = "saved_model",
    precision: str = "float32",
    data: Any = None,
    class_names: Sequence[str] | None = None,
    task: str = "auto",
    image_size: ImageSize | None = None,
    framing: str = "auto",
    run: Location | None = None,
    weights: Location | None = None,
) -> Path:
    """Write a model for serving, and return its path. It appears all at once, after it has agreed with the Keras model.

    Args:
        model: A Keras model that takes pixels in 0-255, a .keras file, or a name such as
            "resnet50" to go with `weights`.
        out: For a SavedModel, the folder that TF Serving watches, which gets the next numbered version. Else a file.
        format: "saved_model", "onnx" or "litert".
        precision: "float32" or "int8". A SavedModel may also be "bfloat16", for a server with such instructions.
        data: For int8, images like those that the model will see, labelled or not. By default the run's own.
        class_names, task, image_size, framing: As for `load`.
        run: A finished run to take the model from.
        weights: As for the builders.
    """
    require_choice("format", format, FORMATS)
    if out is None:
        raise InputError("export needs out: a folder such as models/resnet or, with format, a file such as model.onnx.")
    if data is not None and precision != INT8:
        raise InputError("data is for calibrating int8. Pass precision='int8', or drop data.")
    writer, path = FORMATS[format], local_path("out", out)
    for other in FORMATS.values():
        if other is not writer and other.suffix and path.suffix == other.suffix and not path.is_dir():
            raise InputError(
                f"out={path} is not a name for the format {format}. Pass format={other.name}, or rename it."
            )
    writer.require_possible(path, precision)
    if precision == INT8 and data is None and run is None:
        raise InputError("int8 is calibrated on images like those that the model will see. Pass some as data.")
    anatomy = obtain_model(run, model, weights)
    settled = anatomy.task(task_named(task), class_names)
    predictor = make_predictor(anatomy, settled, image_size, framing, "float32" if precision == INT8 else precision)
    if precision == INT8:
        return _write_int8(predictor, writer, path, *calibration_pictures(predictor, data, run))
    return write_float(predictor, path, writer)


def write_float(predictor: Predictor, out: Path, writer: Format = FORMATS["saved_model"]) -> Path:
    with _draft(predictor, writer, out) as draft:
        checking.verify(writer.open(draft), predictor)
        return writer.publish(draft, out)


def _write_int8(predictor: Predictor, writer: Format, out: Path, calibrating: np.ndarray, unseen: np.ndarray) -> Path:
    reference = {checking.PIXELS: predictor.pixels}
    checking.verify(reference, predictor)
    expected = agreement.replies(reference, unseen)
    network = quantise(predictor, calibrating)
    for attempt in agreement.ever_more_in_float(predictor, network, calibrating):
        with _draft(predictor, writer, out, attempt) as draft:
            served = writer.open(draft)
            found = agreement.Agreement.of(predictor.task, expected, agreement.replies(served, unseen))
            log.info(f"int8, in {len(attempt.kernels)} of {len(network.kernels)} convolutions: {found}")
            if found.holds:
                checking.verify_decoding(served, predictor)
                return writer.publish(draft, out)
    raise InputError(
        "In int8, the model's answers stay too far from its own, so it was not exported. "
        "Pass more images as data, like those that it was trained on, or export in float32."
    )


@contextlib.contextmanager
def _draft(predictor: Predictor, writer: Format, out: Path, network: Quantised | None = None) -> Iterator[Path]:
    try:
        with writer.place_for_draft(out) as draft:
            writer.write(draft, predictor, network)
            yield draft
    except tf.errors.ResourceExhaustedError as error:  # How TensorFlow reports a full disk.
        raise OSError(error.message) from error
