"""The ResNets of He, Zhang, Ren and Sun (2016) for Keras: build, train, evaluate and serve."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_resnet.startup import importing_tensorflow

with importing_tensorflow():
    # Imported at once, because `keras.saving.load_model` needs the layers registered.
    from keras_resnet.models.builders import (
        CifarResNet,
        ResNet,
        ResNet18,
        ResNet34,
        ResNet50,
        ResNet101,
        ResNet152,
        ShallowResNet,
    )
    from keras_resnet.models.model import feature_pyramid
    from keras_resnet.models.single_images import protect_keras_convolutions
    from keras_resnet.weights.imagenet import decode_predictions, preprocess_input

from keras_resnet.errors import InputError, RunStopped

if TYPE_CHECKING:
    from keras_resnet.exporting.export import export
    from keras_resnet.inference.evaluation import evaluate
    from keras_resnet.inference.loading import load
    from keras_resnet.inference.prediction import predict
    from keras_resnet.inference.predictor import Predictor
    from keras_resnet.runs.recipes import RECIPES, Recipe
    from keras_resnet.studies.diagnostics import analyze
    from keras_resnet.studies.reproduce import reproduce
    from keras_resnet.training.train import train

protect_keras_convolutions()

__version__ = "0.3.0"

__all__ = [
    "RECIPES",
    "CifarResNet",
    "InputError",
    "Predictor",
    "Recipe",
    "ResNet",
    "ResNet18",
    "ResNet34",
    "ResNet50",
    "ResNet101",
    "ResNet152",
    "RunStopped",
    "ShallowResNet",
    "analyze",
    "decode_predictions",
    "evaluate",
    "export",
    "feature_pyramid",
    "load",
    "predict",
    "preprocess_input",
    "reproduce",
    "train",
]

# These need TensorFlow whatever Keras's backend is, so they load on first use.
_ON_DEMAND = {
    "RECIPES": "runs.recipes",
    "Predictor": "inference.predictor",
    "Recipe": "runs.recipes",
    "analyze": "studies.diagnostics",
    "evaluate": "inference.evaluation",
    "export": "exporting.export",
    "load": "inference.loading",
    "predict": "inference.prediction",
    "reproduce": "studies.reproduce",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_DEMAND})
