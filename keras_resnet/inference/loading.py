"""From a run, a file, a name or a Keras model to a predictor."""

import os
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_resnet.architecture import named_family
from keras_resnet.errors import InputError, Location, first_line, local_path
from keras_resnet.framing import ImageSize, stated_mode, stated_shape
from keras_resnet.inference.predictor import Predictor, require_tensorflow_backend
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.models.builders import ResNet
from keras_resnet.models.heads import notes_of
from keras_resnet.runs.folder import RunFolder
from keras_resnet.tasks import Task, task_named
from keras_resnet.weights.catalogue import HUB_PREFIX
from keras_resnet.weights.state_dicts import WEIGHTS_FILE


def load(
    source: Any,
    *,
    weights: Location | None = None,
    task: str = "auto",
    class_names: Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    framing: str = "auto",
    precision: str = "float32",
) -> Predictor:
    """Load a model once, for any number of calls of `predict` and `embed`.

    Args:
        source: A finished run, a .keras file, "hf://timm/...", a weights file, a Keras model that
            takes pixels in 0-255, or a name such as "resnet50" to go with `weights`.
        weights: As for the builders.
        task: "single_label", "multi_label" or "regression", for a model that does not settle it.
        class_names: The names of the outputs. By default those that the model carries, or else their numbers.
        image_size: Such as 224 or "192x256". By default the model's own.
        framing: "crop", "fit" or "stretch". By default the model's own.
        precision: "float32" or "bfloat16".
    """
    if weights is not None or not isinstance(source, str | os.PathLike) or _is_keras_file(source):
        anatomy = obtain_model(None, source, weights)
    elif str(source).startswith(HUB_PREFIX) or _holds_weights(local_path("source", source)):
        anatomy = obtain_model(None, None, source)
    else:
        anatomy = obtain_model(source, None, None)
    predictor = make_predictor(anatomy, anatomy.task(task_named(task), class_names), image_size, framing, precision)
    predictor.settle()
    return predictor


def make_predictor(
    anatomy: Anatomy, task: Task, image_size: ImageSize | None = None, framing: str = "auto", precision: str = "float32"
) -> Predictor:
    found = anatomy.framing(stated_shape(image_size), stated_mode(framing))
    if found is None:
        raise InputError(
            f"The model {anatomy.model.name!r} takes any size, and has no record of the one that it was trained at. "
            "Pass image_size, such as 224 or '192x256'."
        )
    return Predictor(anatomy, task, found, precision)


def obtain_model(run: Location | None, model: Any, weights: Location | None) -> Anatomy:
    """The trained model that the arguments `run`, `model` and `weights` stand for."""
    require_tensorflow_backend()
    if run is not None:
        if model is not None or weights is not None:
            raise InputError("A run has its own model. Pass either run, or model and weights.")
        return _of_run(RunFolder.finished(run))
    if _is_keras_file(model) and weights is None:
        return Anatomy.of(read_model(local_path("model", model)))
    if model is None or isinstance(model, str):
        if weights is None:
            raise InputError("Name a trained model: run=FOLDER, or weights such as 'imagenet' with model='resnet50'.")
        if model is None and (whole := _whole_model_in(weights)):
            return whole
        return Anatomy.of(ResNet(**(named_family(model) if model else {}), weights=weights))
    if weights is not None:
        raise InputError("weights go with a model's name. A Keras model brings its own.")
    return Anatomy.of(model() if callable(model) and not isinstance(model, keras.Layer) else model)


def read_model(path: Path) -> keras.Model:
    """With its compiled loss, which may say what it means, unless that is the user's own code."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Name a .keras file or a finished run.")
    for with_loss in (True, False):
        try:
            with warnings.catch_warnings(action="ignore"):  # About the optimizer, which is not used.
                return keras.saving.load_model(path, compile=with_loss, safe_mode=True)
        except Exception as error:  # Keras passes on whatever zipfile, h5py or a layer's constructor raises.
            failure = error
    raise InputError(
        f"{path} cannot be loaded: {first_line(failure)} If it is damaged, restore it. If it has layers or "
        "functions of your own, load it with keras.saving.load_model and pass that as model."
    ) from failure


def _of_run(run: RunFolder) -> Anatomy:
    anatomy = Anatomy.of(read_model(run.model))
    if notes_of(anatomy.model)["task"] is None:  # Formats 1 and 2 have it in the config alone.
        config = run.read_config()
        anatomy.record(config.task, config.framing, run.training_images().note())
    return anatomy


def _whole_model_in(weights: Location) -> Anatomy | None:
    """A run or a .keras file of ours may have layers around the ResNet, which a builder would leave out."""
    path = Path(weights).expanduser()
    if RunFolder(path).model.exists() and RunFolder(path).config.exists():
        return _of_run(RunFolder.finished(path))
    if _is_keras_file(path) and zipfile.is_zipfile(path):
        config = zipfile.Path(path, "config.json")
        if config.exists() and b"keras_resnet>" in config.read_bytes():
            return Anatomy.of(read_model(path))
    return None


def _is_keras_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and str(source).endswith(".keras")


def _holds_weights(path: Path) -> bool:
    return path.is_file() or (path / WEIGHTS_FILE).exists()
