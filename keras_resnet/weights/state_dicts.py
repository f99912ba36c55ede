"""ResNets that timm, torchvision or Transformers has written as safetensors, read without torch."""

import dataclasses
import itertools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from keras_resnet.architecture import BLOCKS, PLAIN_WIDTH, Architecture, stem_names
from keras_resnet.errors import InputError, some
from keras_resnet.framing import Framing
from keras_resnet.weights import imagenet
from keras_resnet.weights.weights import HEAD, NORMALIZATION, Preprocessing, Weights

WEIGHTS_FILE, CONFIG_FILE, PREPROCESSOR_FILE = "model.safetensors", "config.json", "preprocessor_config.json"
BN_PARTS = ("weight", "bias", "running_mean", "running_var")
PILLOW_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}
# Some relatives, such as the blurred ones, have a known network's tensors and another function.
KNOWN_TO_TIMM = r"(tv_|gluon_|ssl_|swsl_|ig_|wide_)?resnex?t\d+([cd]|_v1[bcd]|_2|d?_\d+x\d+d|_clip(_gap)?)?"
OTHER_FUNCTIONS = ("downsample_in_first_stage", "dilation")  # Switches in a config of Transformers.

Pair = tuple[str, str]  # The keys of a convolution and of its batch normalisation.
Json = dict[str, Any]


class Layout(NamedTuple):
    """A library's keys. `blocks` takes a stage's number from 0 and from 1, and then the block's number."""

    stems: dict[str, list[Pair]]
    blocks: str
    convolutions: list[Pair]
    shortcuts: dict[str, Pair]  # By the variant that has them.
    head: str
    unused: str = ""  # What else the network may hold.

    def block(self, stage: int, block: int) -> str:
        return self.blocks.format(stage, stage + 1, block)


def _pairs(pattern: str, norm: str, parts: Any) -> list[Pair]:
    return [(pattern.format(part), norm.format(part)) for part in parts]


LAYOUTS = [
    Layout(  # timm and torchvision
        {"imagenet": [("conv1", "bn1")], "deep": [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]},
        "layer{1}.{2}.",
        _pairs("conv{}", "bn{}", "123"),
        {"v1.5": ("downsample.0", "downsample.1"), "d": ("downsample.1", "downsample.2")},
        "{}fc",
    ),
    Layout(  # Transformers
        {"imagenet": [("embedder.embedder.convolution", "embedder.embedder.normalization")]},
        "encoder.stages.{0}.layers.{2}.",
        _pairs("layer.{}.convolution", "layer.{}.normalization", "012"),
        {"v1.5": ("shortcut.convolution", "shortcut.normalization")},
        "classifier.1",
    ),
    Layout(  # CLIP in timm. Its head is attention that leads to the captions' space.
        {"deep": _pairs("stem.conv{}.conv", "stem.conv{}.bn", "123")},
        "stages.{0}.{2}.",
        _pairs("conv{}.conv", "conv{}.bn", ("1_1x1", "2_kxk", "3_1x1")),
        {"clip": ("shortcut.conv.conv", "shortcut.conv.bn")},
        "{}head.fc",
        unused="head.",
    ),
]


def read(path: Path, source: str, preprocessing: Preprocessing | None = None) -> Weights:
    """Without `preprocessing`, it is that of the config files beside `path`, or else ImageNet's usual one."""
    try:
        config, preprocessor = (
            dict(json.loads(file.read_bytes())) if file.exists() else {}
            for file in map(path.with_name, (CONFIG_FILE, PREPROCESSOR_FILE))
        )
        state = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise InputError(f"{source} or its {CONFIG_FILE} is damaged ({error}). Download it again.") from error
    if not re.fullmatch(KNOWN_TO_TIMM, config.get("architecture", "resnet0")):
        raise _unknown(source, f"it is a {config['architecture']}")
    if config.get("hidden_act", "relu") != "relu" or any(map(config.get, OTHER_FUNCTIONS)):
        raise _unknown(source, "its config sets another activation or other strides")
    try:
        arrays, options = _convert(state, source)
    except KeyError as error:
        raise _unknown(source, f"it has no tensor {error}") from error
    if config.get("downsample_in_bottleneck"):
        options["variant"] = "v1"

    timm = config.get("pretrained_cfg", {})
    preprocessing = preprocessing or _preprocessing(timm, preprocessor)
    if timm.get("test_input_size"):
        test_crop = timm["test_input_size"][-1], timm.get("test_crop_pct") or preprocessing.framing.crop_fraction
        framing = dataclasses.replace(preprocessing.framing, test_crop=test_crop)
        preprocessing = dataclasses.replace(preprocessing, framing=framing)
    arrays[NORMALIZATION] = [255 * np.array(preprocessing.mean), 255 * np.array(preprocessing.std)]
    channels = arrays[f"{stem_names(options['stem'])[0]}_conv"][0].shape[2]
    if len(preprocessing.mean) != channels:
        raise InputError(f"{source} takes {channels} channels. State their mean and std in its {CONFIG_FILE}.")
    names = _class_names(config, len(arrays[HEAD][1])) if HEAD in arrays else None
    return Weights(source, Architecture.of(**options), arrays, preprocessing.framing, {"class_names": names})


def _convert(state: dict[str, np.ndarray], source: str) -> tuple[dict[str, list[np.ndarray]], dict[str, Any]]:
    """The ResNet's arrays under our names, and its builder options. It may be a part of a larger model."""
    found = [
        (layout, key.removesuffix(first))
        for layout in LAYOUTS
        for key in state
        if key.endswith(first := f"{layout.block(0, 0)}{layout.convolutions[0][0]}.weight")
    ]
    if len(found) != 1:
        raise _unknown(source, f"it holds {len(found) or 'no'} networks with keys that timm or Transformers uses")
    layout, prefix = found[0]
    arrays = {}

    def has(place: str, pair: Pair) -> bool:
        return np.ndim(state.get(f"{prefix}{place}{pair[0]}.weight", 0)) == 4

    def move(name: str, place: str, pair: Pair) -> None:
        arrays[f"{name}_conv"] = [state.pop(f"{prefix}{place}{pair[0]}.weight").transpose(2, 3, 1, 0)]
        arrays[f"{name}_bn"] = [state.pop(f"{prefix}{place}{pair[1]}.{part}") for part in BN_PARTS]

    stem = next((name for name, pairs in layout.stems.items() if has("", pairs[0])), next(iter(layout.stems)))
    for name, pair in zip(stem_names(stem), layout.stems[stem], strict=True):
        move(name, "", pair)
    kind = "bottleneck" if has(layout.block(0, 0), layout.convolutions[2]) else "basic"
    stages, widths, variant = [], [], next(iter(layout.shortcuts))
    for stage in itertools.takewhile(lambda n: has(layout.block(n, 0), layout.convolutions[0]), itertools.count()):
        count = 0
        while has(place := layout.block(stage, count), layout.convolutions[0]):
            count += 1
            for number, pair in enumerate(layout.convolutions[: len(BLOCKS[kind])], start=1):
                move(last := f"conv{stage + 2}_block{count}_{number}", place, pair)
            for owner, pair in layout.shortcuts.items():
                if has(place, pair):
                    move(f"conv{stage + 2}_block{count}_0", place, pair)
                    variant = owner
        stages.append(count)
        widths.append(len(arrays[f"{last}_bn"][0]) // BLOCKS[kind][-1][1])
    if f"{(head := layout.head.format(prefix))}.weight" in state:
        arrays[HEAD] = [state.pop(f"{head}.weight").T, state.pop(f"{head}.bias")]
    passed_over = rf"{re.escape(prefix + layout.unused)}.*" if layout.unused else ""
    if rest := [k for k in state if k.startswith(prefix) and not re.fullmatch(f"{passed_over}|.*_tracked", k)]:
        raise _unknown(source, f"it also has {some(sorted(rest), 3)}")

    per_group, inner = arrays["conv2_block1_2_conv"][0].shape[2:]
    options = {"stages": stages, "widths": widths, "block": kind, "stem": stem, "variant": variant}
    return arrays, options | {"groups": inner // per_group, "base_width": per_group * PLAIN_WIDTH // widths[0]}


def _preprocessing(timm: Json, transformers: Json) -> Preprocessing:
    size = transformers.get("size", Framing.size) if "crop_pct" in transformers else Framing.size
    framing = Framing(
        timm.get("input_size", [size["shortest_edge"] if isinstance(size, dict) else size])[-1],
        (timm | transformers).get("crop_pct", Framing.crop_fraction),
        timm.get("interpolation", PILLOW_FILTERS.get(transformers.get("resample", 0), Framing.interpolation)),
    )
    stated = {name: timm.get(name, transformers.get(f"image_{name}")) for name in ("mean", "std")}
    return Preprocessing(framing, **{name: tuple(values) for name, values in stated.items() if values})


def _class_names(config: Json, classes: int) -> list[str] | None:
    labels = [config["id2label"].get(str(number), "") for number in range(classes)] if "id2label" in config else []
    if labels and all(labels) and not labels[0].startswith(("tench,", "LABEL_")):
        return labels
    return config.get("label_names") or imagenet.names_if_imagenet(classes)


def _unknown(source: str, reason: str) -> InputError:
    return InputError(f"{source} is not a ResNet that can be built here: {reason}. Use one like timm/resnet50.a1_in1k.")
