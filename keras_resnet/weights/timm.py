"""timm's ResNet weights, from the Hugging Face Hub or a safetensors file, without torch."""

import json
import re
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy

from keras_resnet.architecture import IMAGENET_DEPTHS, Architecture
from keras_resnet.errors import InputError, some
from keras_resnet.framing import Framing
from keras_resnet.weights import imagenet
from keras_resnet.weights.weights import HEAD, IMAGENET_MEAN, IMAGENET_STD, NORMALIZATION, Weights

HUB_PREFIX = "hf://"
WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.json"
IMAGENET_TAG = "a1_in1k"
BN_PARTS = ("weight", "bias", "running_mean", "running_var")


def imagenet_repository(**family: Any) -> str:
    wanted = Architecture.of(**family)
    for depth, layout in IMAGENET_DEPTHS.items():
        if (wanted.block, wanted.stages) == layout and wanted.stem == "imagenet":
            return f"timm/resnet{depth}.{IMAGENET_TAG}"
    raise InputError(
        "ImageNet weights exist for ResNet-18, -34, -50, -101 and -152 with their own blocks; got "
        f"{wanted.block} blocks {wanted.stages} on the {wanted.stem} stem. Pass weights=None."
    )


def download(repository: str) -> Weights:
    try:
        config, weights = (
            Path(huggingface_hub.hf_hub_download(repository, name)) for name in (CONFIG_FILE, WEIGHTS_FILE)
        )
    except Exception as error:  # The Hub's client raises its HTTP library's errors as well as its own.
        raise InputError(
            f"Could not download {repository} ({type(error).__name__}). Check the name and the network, or "
            f"fetch {WEIGHTS_FILE} and {CONFIG_FILE} from https://huggingface.co/{repository} into a folder "
            "and pass that folder as weights. weights=None needs no download."
        ) from error
    return read(weights, config, HUB_PREFIX + repository)


def read(path: Path, config_path: Path, source: str) -> Weights:
    """Read a state dict. Without a config file, it gets timm's default preprocessing."""
    try:
        config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
        state = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{source} or its {CONFIG_FILE} is damaged ({error}). Download it again.") from error
    # Some relatives, such as the blurred ones, have a plain ResNet's tensors and another function.
    if not re.fullmatch(r"(tv_|gluon_|ssl_|swsl_)?resnet\d+(_v1b)?", config.get("architecture", "resnet0")):
        raise _not_plain(source, f"it is a {config['architecture']}")
    state = {key: value for key, value in state.items() if not key.endswith("num_batches_tracked")}
    try:
        arrays, architecture = _convert(state)
    except KeyError as error:
        raise _not_plain(source, f"it has no tensor {error}") from error
    if state:
        raise _not_plain(source, f"it also has {some(sorted(state), 3)}")

    settings = config.get("pretrained_cfg", {})
    channels = arrays["conv1_conv"][0].shape[2]
    arrays[NORMALIZATION] = [
        255 * np.array(settings[key]) if key in settings else np.array(default)
        for key, default in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD))
    ]
    if len(arrays[NORMALIZATION][0]) != channels:
        raise InputError(f"{source} takes {channels} channels. State their mean and std in {config_path}.")
    framing = Framing(
        settings.get("input_size", [224])[-1],
        settings.get("crop_pct", Framing.crop_fraction),
        settings.get("interpolation", Framing.interpolation),
    )
    names = config.get("label_names")
    if names is None and HEAD in arrays:
        names = imagenet.names_if_imagenet(len(arrays[HEAD][1]))
    return Weights(source, architecture, arrays, framing, {"class_names": names})


def _convert(state: dict[str, np.ndarray]) -> tuple[dict[str, list[np.ndarray]], Architecture]:
    """Move the tensors that a plain ResNet has out of `state`, under our names and layouts."""
    arrays = {}

    def move(name: str, convolution: str, norm: str) -> None:
        arrays[f"{name}_conv"] = [state.pop(f"{convolution}.weight").transpose(2, 3, 1, 0)]
        arrays[f"{name}_bn"] = [state.pop(f"{norm}.{part}") for part in BN_PARTS]

    bottleneck = "layer1.0.conv3.weight" in state
    stages = [
        sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv1\.weight", key)) for key in state) for stage in range(1, 5)
    ]
    widths = [len(state[f"layer{stage}.0.conv1.weight"]) for stage in range(1, 5)]
    move("conv1", "conv1", "bn1")
    for stage, count in enumerate(stages, start=1):
        for block in range(count):
            ours, theirs = f"conv{stage + 1}_block{block + 1}", f"layer{stage}.{block}"
            for number in range(1, 4 if bottleneck else 3):
                move(f"{ours}_{number}", f"{theirs}.conv{number}", f"{theirs}.bn{number}")
            if f"{theirs}.downsample.0.weight" in state:
                move(f"{ours}_0", f"{theirs}.downsample.0", f"{theirs}.downsample.1")
    if "fc.weight" in state:
        arrays[HEAD] = [state.pop("fc.weight").T, state.pop("fc.bias")]
    block_kind = "bottleneck" if bottleneck else "basic"
    return arrays, Architecture.of(stages=stages, widths=widths, block=block_kind, variant="v1.5")


def _not_plain(source: str, reason: str) -> InputError:
    return InputError(f"{source} is not a plain timm ResNet: {reason}. Use one like timm/resnet50.a1_in1k.")
