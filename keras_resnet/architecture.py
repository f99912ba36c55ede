"""What a ResNet is, as data: everything that decides the function its weights compute."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from keras_resnet.errors import InputError, require_choice, require_count

# Each block's convolutions, as (kernel size, multiple of the stage's width).
BLOCKS = {"basic": ((3, 1), (3, 1)), "bottleneck": ((1, 1), (3, 1), (1, 4))}
SHORTCUTS = ("A", "B", "C", "highway", "none")
# How a stage shrinks the map. "v1" strides in a bottleneck's first 1x1 and "v1.5" in its 3x3. "d" also averages
# before the shortcut's projection, and "clip" in place of every stride. "pooled" has a convolution and a
# maximum before each stage's blocks.
VARIANTS = ("v1", "v1.5", "d", "clip", "pooled")
STEM_STRIDES = {"imagenet": 4, "cifar": 1, "deep": 4, "patches": 1}
OWN_STEMS = {"d": "deep", "clip": "deep", "pooled": "patches"}
ACTIVATIONS = ("relu", "gelu")
HEAD_POOLINGS = ("avg", "max", "root")
PLAIN_WIDTH = 64
PARTNER, PLUS = "partner_", "+"  # Before the layer names of a pair's second network, and between the two's names.
SHALLOW = "shallow_resnet"
IMAGENET_DEPTHS = {
    18: ("basic", (2, 2, 2, 2)),
    34: ("basic", (3, 4, 6, 3)),
    50: ("bottleneck", (3, 4, 6, 3)),
    101: ("bottleneck", (3, 4, 23, 3)),
    152: ("bottleneck", (3, 8, 36, 3)),
}
MAX_BLOCKS = 1000  # ResNet-1202 has 600.
BN_EPSILON = 1e-5
CUSTOM_SHORTCUT = "custom"  # How a callable is recorded in files.

Shortcut = str | Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Architecture:
    stages: tuple[int, ...]
    block: str
    widths: tuple[int, ...]
    stem: str
    shortcut: str
    variant: str = "v1"
    preactivation: bool = False
    groups: int = 1  # Of a bottleneck's 3x3.
    base_width: int = PLAIN_WIDTH  # The channels of each group, in a stage of PLAIN_WIDTH.
    activation: str = "relu"
    pooling: str = "avg"  # Before the head.
    partner: "Architecture | None" = None  # A second network on the same input. The head gets the features of both.

    @classmethod
    def of(cls, **options: Any) -> "Architecture":
        """Check the options, and take the paper's choice for those that are absent or None."""
        given = _stated(options)
        stem = given.setdefault("stem", OWN_STEMS.get(str(given.get("variant")), "imagenet"))
        require_choice("stem", stem, STEM_STRIDES)
        small = stem == "cifar"
        stages = given.setdefault("stages", (3, 3, 3) if small else (3, 4, 6, 3))
        given.setdefault("block", "basic" if small else "bottleneck")
        given.setdefault("shortcut", "A" if small else "B")
        given.setdefault("widths", tuple((16 if small else 64) << i for i in range(len(stages))))
        given.setdefault("pooling", "max" if given.get("variant") == "pooled" else "avg")
        architecture = cls(**given)
        architecture._check()
        return architecture

    def _check(self) -> None:
        require_choice("block", self.block, BLOCKS)
        require_choice("variant", self.variant, VARIANTS)
        require_choice("activation", self.activation, ACTIVATIONS)
        require_choice("pooling", self.pooling, HEAD_POOLINGS)
        require_count("groups", self.groups)
        require_count("base_width", self.base_width)
        if self.block == "basic" and (self.groups, self.base_width) != (1, PLAIN_WIDTH):
            raise InputError("groups and base_width shape bottleneck blocks. For basic blocks, pass widths.")
        if self.shortcut != CUSTOM_SHORTCUT:
            require_choice("shortcut", self.shortcut, SHORTCUTS)
        if not 1 <= len(self.stages) <= 8 or len(self.stages) != len(self.widths):
            raise InputError(
                "stages and widths need one number each per stage, for 1 to 8 stages; "
                f"got stages={self.stages}, widths={self.widths}."
            )
        for count, width in zip(self.stages, self.widths, strict=True):
            require_count("Each of stages", count)
            require_count("Each of widths", width)
        if sum(self.stages) > MAX_BLOCKS:
            raise InputError(f"A network has at most {MAX_BLOCKS} blocks; got {sum(self.stages)}.")

    @property
    def depth(self) -> int:
        return sum(self.stages) * len(BLOCKS[self.block]) + 2 + len(self.stages) * (self.variant == "pooled")

    @property
    def stride(self) -> int:
        return STEM_STRIDES[self.stem] << (len(self.stages) - (self.variant != "pooled"))

    @property
    def is_for_small_pictures(self) -> bool:
        return STEM_STRIDES[self.stem] == 1

    @property
    def bodies(self) -> dict[str, "Architecture"]:
        """Each network, by what its layers' names begin with."""
        return {"": dataclasses.replace(self, partner=None)} | ({PARTNER: self.partner} if self.partner else {})

    @property
    def name(self) -> str:
        if self.partner:
            return PLUS.join(body.name for body in self.bodies.values())
        stem = f"{self.depth}{'d' * (self.variant == 'd')}"
        if self.groups > 1:
            return f"resnext{stem}_{self.groups}x{self.base_width}d"
        if self.base_width == 2 * PLAIN_WIDTH:
            return f"wide_resnet{stem}_2"
        return {"pooled": SHALLOW, "clip": f"resnet{stem}_clip"}.get(self.variant, f"resnet{stem}")

    def inner_width(self, width: int) -> int:
        return max(1, width * self.base_width // PLAIN_WIDTH) * self.groups

    def contradictions(self, **options: Any) -> list[str]:
        """The stated options under which this architecture's weights would compute something else."""
        given = _stated(options)
        if self.block == "basic" and {self.variant, given.get("variant")} <= {"v1", "v1.5"}:
            del given["variant"]  # They differ in bottlenecks only.
        return [
            f"{name}={value!r} where the weights have {getattr(self, name)!r}"
            for name, value in given.items()
            if value != getattr(self, name)
        ]


ARCHITECTURE_FIELDS = [field.name for field in dataclasses.fields(Architecture)]


def _stated(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {"stages", "widths"}:
        given[name] = tuple(given[name])
    if isinstance(given.get("partner"), dict):
        given["partner"] = Architecture.of(**given["partner"])
    if callable(given.get("shortcut")):
        given["shortcut"] = CUSTOM_SHORTCUT
    return given


def stem_names(stem: str) -> list[str]:
    return ["conv1_1", "conv1_2", "conv1_3"] if stem == "deep" else ["conv1"]


def imagenet_family(depth: int) -> dict[str, Any]:
    block, stages = IMAGENET_DEPTHS[depth]
    return {"stem": "imagenet", "block": block, "stages": stages}


def cifar_family(depth: int) -> dict[str, Any]:
    require_count("depth", depth, least=8)
    if depth % 6 != 2:
        below = depth - (depth - 2) % 6
        raise InputError(f"A CIFAR ResNet's depth is 6n+2, such as {below} or {below + 6}; got {depth}.")
    return {"stem": "cifar", "stages": ((depth - 2) // 6,) * 3}


def named_family(name: str) -> dict[str, Any]:
    """The options that a model's name stands for."""
    if name == SHALLOW:
        layout = {"stages": (1, 1, 1), "widths": (64, 256, 256), "block": "basic"}
        return layout | {"stem": "patches", "variant": "pooled", "activation": "gelu"}
    if match := re.fullmatch(r"(cifar_)?resnet-?(\d+)", name.lower()):
        depth = int(match[2])
        return imagenet_family(depth) if depth in IMAGENET_DEPTHS and not match[1] else cifar_family(depth)
    pattern = r"resnet(\d+)(d|_clip)|wide_resnet(\d+)_2|resnext(\d+)_(\d+)x(\d+)d"
    match = re.fullmatch(pattern, name.lower())
    if not match or (depth := int(match[1] or match[3] or match[4])) not in IMAGENET_DEPTHS:
        raise InputError(
            "model must be resnet18, resnet34, resnet50, resnet101 or resnet152; a relative of those, such as "
            "resnet50d, wide_resnet50_2, resnext50_32x4d or resnet50_clip; resnetN or cifar_resnetN with "
            f"N = 6n+2; or {SHALLOW}; got {name!r}."
        )
    if match[2]:
        return imagenet_family(depth) | {"stem": "deep", "variant": match[2].lstrip("_")}
    inner = {"base_width": 2 * PLAIN_WIDTH} if match[3] else {"groups": int(match[5]), "base_width": int(match[6])}
    return imagenet_family(depth) | {"variant": "v1.5", **inner}
