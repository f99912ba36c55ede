"""The networks that studies compare, and what the paper found for them."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from keras_resnet.errors import InputError, require_choice, some


@dataclasses.dataclass(frozen=True)
class Contender:
    options: Mapping[str, Any]  # Arguments of `train`.
    cifar_error: float | None = None  # The paper's test error, in percent, after 64,000 steps.
    imagenet_error: str = ""  # Its 10-crop top-1 error for the network that plays this part on ImageNet.


@dataclasses.dataclass(frozen=True)
class Study:
    contenders: dict[str, Contender]  # The first is what the others are compared with.
    seeds: int = 1
    on_request: dict[str, Contender] = dataclasses.field(default_factory=dict)

    def choose(self, networks: Sequence[str] | Mapping[str, Mapping[str, Any]] | None) -> dict[str, Contender]:
        if networks is None:
            return self.contenders
        known = self.contenders | self.on_request
        if isinstance(networks, str) or not networks:
            raise InputError(f"networks must list some of {', '.join(known)}; got {networks!r}.")
        if not isinstance(networks, Mapping):
            for name in networks:
                require_choice("networks", name, known)
            return {name: known[name] for name in networks}
        for name, options in networks.items():
            if fixed := sorted({"data", "out", "seed"} & set(options)):
                raise InputError(f"The network {name!r} cannot set {some(fixed)}, which the study decides.")
            # The name becomes a folder, a CSV cell and a Markdown cell.
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
                raise InputError(f"A network's name needs up to 40 letters, digits, - and _; got {name!r}.")
        if len({name.lower() for name in networks}) < len(networks):
            raise InputError(f"Networks' names must differ in more than case; got {', '.join(networks)}.")
        return {name: Contender({"model": "cifar_resnet20", **options}) for name, options in networks.items()}


CIFAR_ERRORS = {20: 8.75, 32: 7.51, 44: 7.17, 56: 6.97, 110: 6.43, 1202: 7.93}  # The paper's Table 6.


def _network(depth: int, imagenet_error: str = "", **options: Any) -> Contender:
    cifar_error = None if options else CIFAR_ERRORS[depth]
    return Contender({"model": f"cifar_resnet{depth}", **options}, cifar_error, imagenet_error)


STUDIES = {
    "degradation": Study(
        {
            "plain-20": _network(20, "plain-18: 27.94", shortcut="none"),
            "plain-56": _network(56, "plain-34: 28.54", shortcut="none"),
            "ResNet-20": _network(20, "ResNet-18: 27.88"),
            "ResNet-56": _network(56, "ResNet-34: 25.03"),
        }
    ),
    "shortcuts": Study(
        {
            "A": _network(20, "ResNet-34 A: 25.03"),
            "B": _network(20, "ResNet-34 B: 24.52", shortcut="B"),
            "C": _network(20, "ResNet-34 C: 24.19", shortcut="C"),
            "highway": _network(20, shortcut="highway"),
        },
        seeds=3,
        on_request={
            "preactivation": _network(20, preactivation=True),
            "plain": _network(20, "plain-34: 28.54", shortcut="none"),
        },
    ),
    "depth": Study(
        {f"ResNet-{depth}": _network(depth) for depth in (20, 32, 44, 56, 110)},
        on_request={"ResNet-1202": _network(1202)},
    ),
}
