"""What a ResNet is, as data: everything that decides the function its weights compute."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from keras_resnet.errors import InputError, require_choice, require_count

# Each block's convolutions, as (kernel size, multiple of the stage's width).
BLOCKS = {"basic": ((3, 1), (3, 1)), "bottleneck": ((1, 1), (3, 1), (1, 4))}
SHORTCUTS = ("A", "B", "C", "highway", "none")
VARIANTS = ("v1", "v1.5")
STEM_STRIDES = {"imagenet": 4, "cifar": 1}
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

    @classmethod
    def of(cls, **options: Any) -> "Architecture":
        """Check the options, and take the paper's choice for those that are absent or None."""
        given = _stated(options)
        stem = given.setdefault("stem", "imagenet")
        require_choice("stem", stem, STEM_STRIDES)
        small = stem == "cifar"
        stages = given.setdefault("stages", (3, 3, 3) if small else (3, 4, 6, 3))
        given.setdefault("block", "basic" if small else "bottleneck")
        given.setdefault("shortcut", "A" if small else "B")
        given.setdefault("widths", tuple((16 if small else 64) << i for i in range(len(stages))))
        architecture = cls(**given)
        architecture._check()
        return architecture

    def _check(self) -> None:
        require_choice("block", self.block, BLOCKS)
        require_choice("variant", self.variant, VARIANTS)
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
        return sum(self.stages) * len(BLOCKS[self.block]) + 2

    @property
    def stride(self) -> int:
        return STEM_STRIDES[self.stem] << (len(self.stages) - 1)

    def contradictions(self, **options: Any) -> list[str]:
        """The stated options under which this architecture's weights would compute something else."""
        given = _stated(options)
        if self.block == "basic":  # The variants differ in bottlenecks only.
            require_choice("variant", given.pop("variant", "v1"), VARIANTS)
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
    if callable(given.get("shortcut")):
        given["shortcut"] = CUSTOM_SHORTCUT
    return given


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
    """The options that `resnetN` or `cifar_resnetN` stands for."""
    match = re.fullmatch(r"(cifar_)?resnet-?(\d+)", name.lower())
    if not match:
        raise InputError(
            "model must be resnet18, resnet34, resnet50, resnet101, resnet152, or resnetN or "
            f"cifar_resnetN with N = 6n+2; got {name!r}."
        )
    depth = int(match[2])
    return imagenet_family(depth) if depth in IMAGENET_DEPTHS and not match[1] else cifar_family(depth)
