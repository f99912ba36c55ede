"""From what the user passes as `weights` to the reader for it. Only arrays and JSON are read, so no file runs code."""

from typing import Any

from keras_resnet.architecture import PLUS
from keras_resnet.errors import InputError, Location, local_path
from keras_resnet.weights import hub, keras_files, state_dicts
from keras_resnet.weights.catalogue import HUB_PREFIX, IMAGENET, PRETRAINED, imagenet_release
from keras_resnet.weights.weights import Weights

RUN_MODEL = "model.keras"


def find_weights(weights: Location, **options: Any) -> Weights:
    """Resolve a builder's `weights`: "imagenet" (for the family of these options), a Hub id, a file or a run."""
    if weights == IMAGENET:
        return hub.download(imagenet_release(**options).repository)
    if weights == PRETRAINED:
        raise InputError("weights='pretrained' is chosen for a data set, by train. Here, name 'imagenet' or a Hub id.")
    if str(weights).startswith(HUB_PREFIX):
        first, _, second = str(weights).removeprefix(HUB_PREFIX).partition(PLUS + HUB_PREFIX)
        return hub.download(first).with_partner(hub.download(second)) if second else hub.download(first)
    return read_weights_file(weights)


def read_weights_file(location: Location) -> Weights:
    path = local_path("weights", location)
    if path.is_dir():
        path /= state_dicts.WEIGHTS_FILE if (path / state_dicts.WEIGHTS_FILE).exists() else RUN_MODEL
    if not path.is_file():
        raise InputError(
            f"There is no weights file {path}. Name 'imagenet', a Hub id such as "
            "'hf://timm/resnet50.tv_in1k', a finished run, or a .keras, .h5 or .safetensors file."
        )
    if path.suffix == ".safetensors":
        return state_dicts.read(path, str(path))
    return keras_files.read(path)
