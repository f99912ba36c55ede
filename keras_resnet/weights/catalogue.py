"""The released weights that this package knows by name."""

import dataclasses
from typing import Any

from keras_resnet.architecture import Architecture, named_family
from keras_resnet.errors import InputError
from keras_resnet.framing import Framing
from keras_resnet.weights.weights import Preprocessing

HUB_PREFIX = "hf://"
IMAGENET, PRETRAINED, NO_WEIGHTS = "imagenet", "pretrained", "none"  # What `weights` may be besides a place.
# What "pretrained" chooses among.
GENERAL, CAPTIONED = "hf://timm/resnet50d.ra2_in1k", "hf://timm/resnet50_clip.openai"
LIGHT = "hf://timm/resnet18.a1_in1k"
FAMILY_OPTIONS = ("stages", "block", "widths", "stem", "groups", "base_width")


@dataclasses.dataclass(frozen=True)
class Release:
    repository: str  # On the Hugging Face Hub.
    revision: str | None  # None follows the main branch.
    model: str
    preprocessing: Preprocessing
    top1: float | None  # On ImageNet at 224 px, from the model card.
    licence: str = "Apache-2.0"
    trained_on: str = "ImageNet"

    @property
    def source(self) -> str:
        return HUB_PREFIX + self.repository


def _cropped(fraction: float, interpolation: str = "bicubic") -> Preprocessing:
    return Preprocessing(Framing(224, fraction, interpolation))


_CLIP = Preprocessing(
    Framing(224, 0.9, "bicubic"), (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
)
# For each model, the first is what "imagenet" stands for.
_ROWS: list[tuple[Any, ...]] = [
    ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", "resnet18", _cropped(0.95), 71.49),
    ("timm/resnet34.a1_in1k", "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf", "resnet34", _cropped(0.95), 76.42),
    ("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", "resnet50", _cropped(0.95), 80.38),
    ("timm/resnet101.a1_in1k", None, "resnet101", _cropped(0.95), 81.50),
    ("timm/resnet152.a1_in1k", None, "resnet152", _cropped(0.95), 81.97),
    ("timm/resnet34d.ra2_in1k", "a5413743ca8b64733faaab21d68820b410c66acb", "resnet34d", _cropped(0.875), 77.10),
    ("timm/resnet50d.ra2_in1k", "ea1a9b5ed97c7ca1b1401a81bbf9a19c9044797b", "resnet50d", _cropped(0.875), 80.53),
    (
        "timm/wide_resnet50_2.racm_in1k",
        "30f73aceaaa1911830a9795b83ab1908dba18719",
        "wide_resnet50_2",
        _cropped(0.875),
        81.45,
    ),
    (
        "timm/resnext50_32x4d.a1h_in1k",
        "cc736cb0940158d05966023116d90fca4c38dae3",
        "resnext50_32x4d",
        _cropped(0.95),
        81.10,
    ),
    (
        "timm/resnet50.tv_in1k",
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        "resnet50",
        _cropped(0.875, "bilinear"),
        76.13,
        "BSD-3-Clause",
    ),
    ("microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19", "resnet50", _cropped(0.875), None),
    (
        "facebook/detr-resnet-50",
        "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
        "resnet50",
        _cropped(0.875, "bilinear"),
        None,
        "Apache-2.0",
        "ImageNet, then COCO",
    ),
    (
        "timm/resnet50_clip.openai",
        "ec3d92cf63a5f9d591f0d611b736895966c73076",
        "resnet50_clip",
        _CLIP,
        None,
        "MIT",
        "captioned pictures",
    ),
]
CATALOGUE = {row[0]: Release(*row) for row in _ROWS}


def imagenet_release(**options: Any) -> Release:
    """For the family that these builder options describe."""
    wanted = Architecture.of(**options)
    family = {name: getattr(wanted, name) for name in FAMILY_OPTIONS}
    releases = [release for release in CATALOGUE.values() if release.trained_on == Release.trained_on]
    for release in releases:
        if not Architecture.of(**named_family(release.model)).contradictions(**family):
            return release
    raise InputError(
        f"ImageNet weights exist for {', '.join(dict.fromkeys(release.model for release in releases))}; got "
        f"{wanted.block} blocks {wanted.stages} on the {wanted.stem} stem. Pass weights=None."
    )
