"""A set of weights together with what they mean, wherever they came from."""

import dataclasses

import keras
import numpy as np

from keras_resnet.errors import InputError, some
from keras_resnet.framing import Framing
from keras_resnet.models.architecture import Architecture
from keras_resnet.models.inspection import layers_of, walk_layers
from keras_resnet.models.layers import Classifier, ImageNormalization

HEAD = "predictions"
NORMALIZATION = "normalization"


@dataclasses.dataclass(frozen=True)
class Weights:
    source: str
    architecture: Architecture
    arrays: dict[str, list[np.ndarray]]  # By layer name, in the order of `layer.weights`.
    framing: Framing
    class_names: list[str] | None
    has_optimizer: bool = False

    @property
    def channels(self) -> int:
        return len(self.arrays[NORMALIZATION][0])

    @property
    def classes(self) -> int | None:
        return len(self.arrays[HEAD][1]) if HEAD in self.arrays else None

    def without_head(self) -> "Weights":
        arrays = {name: values for name, values in self.arrays.items() if name != HEAD}
        return dataclasses.replace(self, arrays=arrays, class_names=None)

    def copy_to(self, model: keras.Model, *, head: bool = True, skip_mismatch: bool = False) -> None:
        """Check everything, then assign. With `head=False`, the model keeps its own head."""
        normalization = layers_of(model, ImageNormalization)[0]
        normalization.require_architecture(self.architecture, f"The weights in {self.source}")
        ours = {layer.name: layer for layer in walk_layers(model) if layer.weights}
        if not head:
            ours.pop(HEAD, None)
        misfits = [
            name
            for name, layer in ours.items()
            if [tuple(w.shape) for w in layer.weights] != [a.shape for a in self.arrays.get(name, [])]
        ]
        if misfits and not skip_mismatch:
            raise InputError(
                f"The weights in {self.source} do not fit these layers: {some(misfits)}. "
                "For other classes or channels, pass them to a builder as weights=."
            )
        for name in ours.keys() - misfits:
            ours[name].set_weights(self.arrays[name])
            if isinstance(ours[name], Classifier):
                ours[name].adopt_notes({"class_names": self.class_names})
        normalization.framing = self.framing
