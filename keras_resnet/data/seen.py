"""A model's memory of the images that it and its ancestors trained on."""

import base64
import dataclasses

import numpy as np

from keras_resnet.data.examples import Examples
from keras_resnet.data.likeness import SKETCH, families, joined

MOST_SKETCHES = 100_000  # 9 MB as text. Further images are known again only if they are unchanged.


@dataclasses.dataclass(frozen=True)
class Seen:
    ids: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    sketches: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, SKETCH), np.int8))

    @classmethod
    def from_note(cls, note: str | None) -> "Seen":
        ids, sketches = map(base64.b64decode, (note or " ").split(" "))
        return cls(np.frombuffer(ids, "<u8"), np.frombuffer(sketches, np.int8).reshape(-1, SKETCH))

    def note(self) -> str:
        parts = (self.ids.astype("<u8"), self.sketches[-MOST_SKETCHES:])
        return " ".join(base64.b64encode(part.tobytes()).decode() for part in parts)

    def including(self, examples: Examples) -> "Seen":
        assert examples.ids is not None and examples.sketches is not None
        ids, first = np.unique(examples.ids, return_index=True)
        is_new = ~np.isin(ids, self.ids)
        sketches = examples.sketches[first[is_new]]  # By digest, so that any part of them is a fair sample.
        return Seen(np.concatenate([self.ids, ids[is_new]]), np.concatenate([self.sketches, sketches]))

    def has(self, examples: Examples) -> np.ndarray:
        """Which of them are the very images."""
        assert examples.ids is not None
        return np.isin(examples.ids, self.ids)

    def compare(self, examples: Examples) -> Examples:
        """With their families, and marked where they are these images or copies of them."""
        assert examples.ids is not None and examples.sketches is not None
        family, known = np.split(families(np.concatenate([examples.sketches, self.sketches])), [len(examples)])
        return dataclasses.replace(
            examples,
            families=joined(family, examples.ids, *([] if examples.groups is None else [examples.groups])),
            is_copy=np.isin(family, np.concatenate([known, family[self.has(examples)]])),
        )
