"""A set of weights together with what they mean, wherever they came from."""

import dataclasses
import json
from typing import Any

import numpy as np

from keras_resnet.architecture import PARTNER, PLUS, Architecture, stem_names
from keras_resnet.framing import Framing

NOTES_KEY = "notes"  # The entry of a layer in a weights file that holds JSON.
HEAD = "predictions"
NORMALIZATION = "normalization"


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    framing: Framing
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # Of pixels in 0-1.
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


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

    def pooled_by(self, pooling: str | None) -> "Weights":
        """Another pooling needs another head."""
        if pooling in (None, self.architecture.pooling):
            return self
        architecture = Architecture.of(**{**vars(self.architecture), "pooling": pooling})
        return dataclasses.replace(self.without_head(), architecture=architecture)

    def for_channels(self, channels: int) -> "Weights":
        """Channels take the colours in turn, and those with the same colour share its kernel.

        So a picture whose further channels repeat its first ones gives the same answer as those alone.
        """
        colours = np.arange(channels) % self.channels
        shares = (colours == np.arange(self.channels)[:, np.newaxis]).astype(np.float32)
        shares[channels:] = 1  # A colour that has no channel is the mean of them all.
        shares /= shares.sum(axis=1, keepdims=True)
        arrays = self.arrays | {NORMALIZATION: [values[colours] for values in self.arrays[NORMALIZATION]]}
        for prefix, body in self.architecture.bodies.items():
            first = f"{prefix}{stem_names(body.stem)[0]}_conv"
            arrays[first] = [np.einsum("yxcf,cn->yxnf", arrays[first][0], shares)]
        return dataclasses.replace(self, arrays=arrays)

    def with_partner(self, other: "Weights") -> "Weights":
        """Two networks behind this one's normalisation. The other's first layers absorb the difference."""
        (mean, std), (own_mean, own_std) = self.arrays[NORMALIZATION], other.arrays[NORMALIZATION]
        first = stem_names(other.architecture.stem)[0]
        (kernel,), (gamma, beta, moving_mean, variance) = other.arrays[f"{first}_conv"], other.arrays[f"{first}_bn"]
        shift = np.einsum("yxcf,c->f", kernel, (mean - own_mean) / own_std)  # Exact but for the padded border.
        body: dict[str, Any] = other.without_head().arrays | {
            f"{first}_conv": [np.float32(kernel * (std / own_std)[:, np.newaxis])],
            f"{first}_bn": [gamma, beta, np.float32(moving_mean - shift), variance],
        }
        del body[NORMALIZATION]
        return dataclasses.replace(
            self,
            source=f"{self.source}{PLUS}{other.source}",
            architecture=dataclasses.replace(self.architecture, partner=other.architecture),
            arrays=self.without_head().arrays | {PARTNER + name: values for name, values in body.items()},
            head_notes={},
        )


def decode_notes(stored: Any) -> dict[str, Any]:
    return json.loads(np.asarray(stored).tobytes())
