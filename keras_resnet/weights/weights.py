"""A set of weights together with what they mean, wherever they came from."""

import dataclasses
import json
from typing import Any

import numpy as np

from keras_resnet.architecture import Architecture
from keras_resnet.framing import Framing

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
NOTES_KEY = "notes"  # The entry of a layer in a weights file that holds JSON.
HEAD = "predictions"
NORMALIZATION = "normalization"


@dataclasses.dataclass(frozen=True)
class Weights:
    source: str
    architecture: Architecture
    arrays: dict[str, list[np.ndarray]]  # By layer name, in the order of `layer.weights`.
    framing: Framing
    head_notes: dict[str, Any]  # As the head keeps them: "class_names" and, from a run, "task" and "framing".
    has_optimizer: bool = False
    trained_on: str | None = None  # A note of the images that `train` has fitted them to.

    @property
    def channels(self) -> int:
        return len(self.arrays[NORMALIZATION][0])

    @property
    def classes(self) -> int | None:
        return len(self.arrays[HEAD][1]) if HEAD in self.arrays else None

    @property
    def activation(self) -> str | None:
        """The one that goes with the head's recorded task."""
        return (self.head_notes.get("task") or {}).get("activation")

    def without_head(self) -> "Weights":
        arrays = {name: values for name, values in self.arrays.items() if name != HEAD}
        return dataclasses.replace(self, arrays=arrays, head_notes={})


def decode_notes(stored: Any) -> dict[str, Any]:
    return json.loads(np.asarray(stored).tobytes())
