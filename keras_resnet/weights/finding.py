"""From what the user passes as `weights` to the reader for it. Only arrays and JSON are read, so no file runs code."""

from typing import Any

from keras_resnet.errors import InputError, Location, local_path
from keras_resnet.weights import keras_files, timm
from keras_resnet.weights.weights import Weights

RUN_MODEL = "model.keras"


def find_weights(weights: Location, **family: Any) -> Weights:
    """Resolve a builder's `weights`: "imagenet" (for this family), a Hub id, a file or a run."""
    if weights == "imagenet":
        return timm.download(timm.imagenet_repository(**family))
    if str(weights).startswith(timm.HUB_PREFIX):
        return timm.download(str(weights).removeprefix(timm.HUB_PREFIX))
    return read_weights_file(weights)


def read_weights_file(location: Location) -> Weights:
    path = local_path("weights", location)
    if path.is_dir():
        path /= timm.WEIGHTS_FILE if (path / timm.WEIGHTS_FILE).exists() else RUN_MODEL
    if not path.is_file():
        raise InputError(
            f"There is no weights file {path}. Name 'imagenet', a Hub id such as "
            "'hf://timm/resnet50.tv_in1k', a finished run, or a .keras, .h5 or .safetensors file."
        )
    if path.suffix == ".safetensors":
        return timm.read(path, path.with_name(timm.CONFIG_FILE), str(path))
    return keras_files.read(path)
