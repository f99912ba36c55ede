"""Keras's files: .keras, .weights.h5, sharded .weights.json and the legacy .h5, ours or `keras.applications`'."""

import collections
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from keras_resnet.architecture import BN_EPSILON, Architecture
from keras_resnet.errors import InputError
from keras_resnet.framing import Framing
from keras_resnet.weights import imagenet
from keras_resnet.weights.weights import HEAD, NORMALIZATION, NOTES_KEY, Weights, decode_notes

APPLICATIONS_MEAN_RGB = (123.68, 116.779, 103.939)
APPLICATIONS_EPSILON = 1.001e-5

ONLY_OF_THEIR_CLASS = {"image_normalization": NORMALIZATION, "classifier": HEAD}

Arrays = dict[str, list[np.ndarray]]
Notes = dict[str, dict[str, Any]]


def read(path: Path) -> Weights:
    try:
        arrays, notes, has_optimizer = _read_hdf5(_parts_of(path))
        if "architecture" not in notes.get(NORMALIZATION, ()):
            return _from_applications(arrays, str(path))
    except (OSError, KeyError, zipfile.BadZipFile, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not a whole .keras, .h5, .weights.json or .safetensors file of a ResNet ({error}). "
            "Download or save it again; PyTorch's .pth files must be converted to safetensors."
        ) from error
    entry, head = notes[NORMALIZATION], notes.get(HEAD, {})
    head_notes = {name: head.get(name) for name in ("class_names", "task", "framing", "familiarity")}
    architecture = Architecture.of(**entry["architecture"])
    framing = Framing(**entry["framing"])
    return Weights(str(path), architecture, arrays, framing, head_notes, has_optimizer, entry.get("trained_on"))


def _parts_of(path: Path) -> list[Path] | list[io.BytesIO]:
    """The HDF5 files that hold the arrays."""
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            return [io.BytesIO(archive.read("model.weights.h5"))]
    if path.suffix == ".json":
        places = json.loads(path.read_bytes())["weight_map"].values()
        names = {name for place in places for name in ([place] if isinstance(place, str) else place)}
        return [path.with_name(Path(name).name) for name in sorted(names)]
    return [path]


def _read_hdf5(parts: list[Path] | list[io.BytesIO]) -> tuple[Arrays, Notes, bool]:
    """Arrays and notes by layer name, and whether there is an optimizer's state."""
    entries: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)  # A layer may span several shards.
    names: dict[str, str] = {}
    has_optimizer = False

    def take(place: str, group: Any) -> None:
        if place.startswith("layers/") and place.endswith("/vars") and len(group):
            entries[place] |= {key: _stored_array(dataset) for key, dataset in group.items()}
            # Keras drops the name of a layer that begins a shard, which leaves its place, such as conv2d_6.
            key = place.split("/")[-2]
            names[place] = group.attrs.get("name") or names.get(place) or ONLY_OF_THEIR_CLASS.get(key, f"#{key}")

    for part in parts:
        with h5py.File(part, "r") as file:
            if "layer_names" in file.get("model_weights", file).attrs:
                return *_read_legacy(file), False
            file.visititems(take)
            has_optimizer |= "optimizer" in file
    arrays: Arrays = {}
    notes = {}
    for place, stored in entries.items():
        if (layer := names[place]) in arrays:
            raise OSError(f"it has two layers called {layer}, so it holds more than one network")
        if NOTES_KEY in stored:
            notes[layer] = decode_notes(stored.pop(NOTES_KEY))
        arrays[layer] = [stored[str(number)] for number in range(len(stored))]
    return arrays, notes, has_optimizer


def _read_legacy(file: h5py.File) -> tuple[Arrays, Notes]:
    """This layout has the notes in the model's config, and a LoRA update beside its kernel."""
    config = json.loads(file.attrs.get("model_config", "{}"), object_hook=_without_tuple_marks).get("config", {})
    notes = {layer["config"]["name"]: layer["config"] for layer in config.get("layers", ())}
    groups, arrays = file.get("model_weights", file), {}
    for layer in groups.attrs["layer_names"].astype(str):
        stored = {name: _stored_array(groups[layer][name]) for name in groups[layer].attrs["weight_names"].astype(str)}
        if rank := notes.get(layer, {}).get("lora_rank"):
            parts = {name.rpartition("/")[2]: array for name, array in stored.items()}
            update = (
                notes[layer].get("lora_alpha", rank) / rank * parts.pop("lora_kernel_a") @ parts.pop("lora_kernel_b")
            )
            stored = {"kernel": parts.pop("kernel") + update, **parts}
        if stored:
            arrays[layer] = list(stored.values())
    return arrays, notes


def _without_tuple_marks(value: dict[str, Any]) -> Any:
    return value["items"] if value.get("class_name") == "__tuple__" else value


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
    return Weights(source, Architecture.of(stages=stages), arrays, Framing(), {"class_names": class_names})
