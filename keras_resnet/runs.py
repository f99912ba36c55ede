"""The layout of a run's folder, and getting a model from a run, a name or weights."""

import dataclasses
import json
from os import PathLike
from pathlib import Path
from typing import Any

import keras

from keras_resnet.errors import InputError, local_path
from keras_resnet.models.architecture import named_family
from keras_resnet.models.builders import ResNet
from keras_resnet.models.weight_files import RUN_MODEL

FORMAT_VERSION = 2

Location = str | PathLike[str]


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    config = property(lambda self: self.path / "config.json")
    history = property(lambda self: self.path / "history.csv")
    result = property(lambda self: self.path / "result.json")  # Written last: it marks a finished run.
    report = property(lambda self: self.path / "report.html")
    model = property(lambda self: self.path / RUN_MODEL)
    export = property(lambda self: self.path / "export")
    checkpoints = property(lambda self: self.path / "checkpoints")
    tensorboard = property(lambda self: self.path / "tensorboard")
    held_out = property(lambda self: self.path / "held_out.json")
    inventory = property(lambda self: self.path / "inventory.npz")
    cache = property(lambda self: self.path / "cache")
    lock = property(lambda self: self.path / ".lock")

    @classmethod
    def finished(cls, location: Location) -> "RunFolder":
        run = cls(local_path("run", location))
        run.read_config()
        if not run.model.exists():
            raise InputError(f"The run in {run.path} has not finished. Give its train command again to resume it.")
        return run

    def read_config(self) -> dict[str, Any]:
        try:
            config = json.loads(self.config.read_bytes())
            version = int(config["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.path} is not a run: it has no config.json written by train. Name another folder."
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"The run in {self.path} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade keras_resnet."
            )
        return config


def obtain_model(run: Location | None, model: Any, weights: Location | None) -> keras.Model:
    """The trained model that the arguments `run`, `model` and `weights` stand for."""
    if run is not None:
        if model is not None or weights is not None:
            raise InputError("A run has its own model. Pass either run, or model and weights.")
        return _load(RunFolder.finished(run).model)
    if model is None or isinstance(model, str):
        if weights is None:
            raise InputError("Name a trained model: run=FOLDER, or weights such as 'imagenet' with model='resnet50'.")
        return ResNet(**(named_family(model) if model else {}), weights=weights)
    if weights is not None:
        raise InputError("weights go with a model's name. A Keras model brings its own.")
    return model if isinstance(model, keras.Model) else model()


def _load(path: Path) -> keras.Model:
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} cannot be loaded: {str(error).splitlines()[0][:300]} If it has layers of your own, "
            "load it with keras.saving.load_model and pass it as model."
        ) from error
