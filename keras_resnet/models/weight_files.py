"""Reading weights from disk. Only arrays and JSON are read, so no file can run code."""

import io
import re
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from keras_resnet.errors import InputError, local_path
from keras_resnet.framing import Framing
from keras_resnet.models import imagenet, timm
from keras_resnet.models.architecture import Architecture
from keras_resnet.models.layers import NOTES_KEY, decode_notes
from keras_resnet.models.network import BN_EPSILON
from keras_resnet.models.weights import HEAD, NORMALIZATION, Weights

RUN_MODEL = "model.keras"
APPLICATIONS_MEAN_RGB = (123.68, 116.779, 103.939)
APPLICATIONS_EPSILON = 1.001e-5

Arrays = dict[str, list[np.ndarray]]


def find_weights(weights: str | PathLike[str], **family: Any) -> Weights:
    """Resolve a builder's `weights`: "imagenet" (for this family), a Hub id, a file or a run."""
    if weights == "imagenet":
        return timm.download(timm.imagenet_repository(**family))
    if str(weights).startswith(timm.HUB_PREFIX):
        return timm.download(str(weights).removeprefix(timm.HUB_PREFIX))
    return read_weights_file(weights)


def read_weights_file(location: str | PathLike[str]) -> Weights:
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
    try:
        arrays, notes, has_optimizer = _read_hdf5(path)
        if NORMALIZATION not in notes:
            return _from_applications(arrays, str(path))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not a whole .keras, .h5 or .safetensors file of a ResNet ({error}). "
            "Download or save it again; PyTorch's .pth files must be converted to safetensors."
        ) from error
    return Weights(
        str(path),
        Architecture.of(**notes[NORMALIZATION]["architecture"]),
        arrays,
        Framing(**notes[NORMALIZATION]["framing"]),
        notes.get(HEAD, {}).get("class_names"),
        has_optimizer,
    )


def _read_hdf5(path: Path) -> tuple[Arrays, dict[str, Any], bool]:
    """Arrays and notes by layer name, from Keras 3's layout or the legacy one."""
    source: Path | io.BytesIO = path
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            source = io.BytesIO(archive.read("model.weights.h5"))
    arrays: Arrays = {}
    notes = {}

    def take_keras3(name: str, group: Any) -> None:
        if name.startswith("layers/") and name.endswith("/vars") and len(group):
            layer = group.attrs["name"]
            if layer in arrays:
                raise OSError(f"it has two layers called {layer}, so it holds more than one network")
            count = len(group) - (NOTES_KEY in group)
            arrays[layer] = [_stored_array(group[str(i)]) for i in range(count)]
            if NOTES_KEY in group:
                notes[layer] = decode_notes(_stored_array(group[NOTES_KEY]))

    with h5py.File(source, "r") as file:
        legacy = file.get("model_weights", file)
        if "layer_names" in legacy.attrs:
            for layer in legacy.attrs["layer_names"].astype(str):
                if names := list(legacy[layer].attrs["weight_names"]):
                    arrays[layer] = [_stored_array(legacy[layer][name]) for name in names]
        else:
            file.visititems(take_keras3)
        return arrays, notes, "optimizer" in file


def _stored_array(dataset: h5py.Dataset) -> np.ndarray:
    if dataset.external or dataset.is_virtual:
        raise OSError("it takes its values from other files")
    return dataset[()]


def _from_applications(arrays: Arrays, source: str) -> Weights:
    """Rewrite `keras.applications`' weights, which expect BGR and have biases, for our layers."""
    names = [re.fullmatch(r"conv(\d)_block\d+_3_bn", name) for name in arrays]
    stages = tuple(sum(1 for match in names if match and match[1] == stage) for stage in "2345")
    if not all(stages) or len(arrays["conv1_conv"]) != 2:
        raise InputError(
            f"{source} holds neither keras_resnet's weights (saved as .keras or .weights.h5) nor those "
            "of keras.applications' ResNet50, ResNet101 or ResNet152."
        )
    for name in [name for name in arrays if name.endswith("_conv")]:
        norm = name.removesuffix("conv") + "bn"
        (kernel, bias), (gamma, beta, mean, variance) = arrays[name], arrays[norm]
        arrays[name] = [kernel]
        arrays[norm] = [gamma, beta, mean - bias, variance + (APPLICATIONS_EPSILON - BN_EPSILON)]
    stem = arrays["conv1_conv"][0]
    if stem.shape[2] != 3:
        raise InputError(f"{source} takes {stem.shape[2]} channels; only RGB weights can be converted.")
    arrays["conv1_conv"] = [stem[:, :, ::-1]]
    arrays[NORMALIZATION] = [np.array(APPLICATIONS_MEAN_RGB), np.ones(3)]
    if "probs" in arrays:  # The head's name in the released files.
        arrays[HEAD] = arrays.pop("probs")
    class_names = imagenet.names_if_imagenet(len(arrays[HEAD][1])) if HEAD in arrays else None
    return Weights(source, Architecture.of(stages=stages), arrays, Framing(), class_names)
