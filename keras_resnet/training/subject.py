"""The model that a run trains: what it is before it is built, and building it for the data."""

import contextlib
import dataclasses
import hashlib
import inspect
import random
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_resnet.errors import InputError, some
from keras_resnet.framing import Framing
from keras_resnet.models import inspection
from keras_resnet.models.architecture import Architecture, named_family
from keras_resnet.models.builders import ResNet, resolve_architecture
from keras_resnet.models.layers import Classifier, ImageNormalization
from keras_resnet.models.weight_files import find_weights
from keras_resnet.models.weights import Weights
from keras_resnet.training.recipes import Recipe

FAMILY_OPTIONS = ("stages", "block", "stem")


@dataclasses.dataclass(frozen=True)
class NamedModel:
    """One of ours, from a name, builder options and perhaps weights."""

    architecture: Architecture
    shortcut: Any
    weights: Weights | None

    @classmethod
    def of(cls, name: str | None, weights: Any, options: dict[str, Any]) -> "NamedModel":
        options = {**(named_family(name) if name else {}), **options}
        Architecture.of(**options)  # Refuse a mistyped option before a long download.
        found = weights and find_weights(weights, **{key: options.get(key) for key in FAMILY_OPTIONS})
        return cls(resolve_architecture(found, **options), options.get("shortcut"), found)

    @property
    def pretrained(self) -> bool:
        return self.weights is not None

    @property
    def framing(self) -> Framing | None:
        return self.weights.framing if self.weights else None

    @property
    def depth(self) -> int:
        return self.architecture.depth

    def channels(self, of_data: int) -> int:
        return 1 if self.weights and self.weights.channels == 1 else of_data

    def knows(self, class_names: list[str]) -> bool:
        """Whether the weights bring a head for exactly these classes."""
        return self.weights is not None and self.weights.class_names == class_names

    def describe(self) -> dict[str, Any]:
        weights = self.weights
        arrays = (array for name in sorted(weights.arrays) for array in weights.arrays[name]) if weights else ()
        return {
            "name": f"resnet{self.depth}",
            **dataclasses.asdict(self.architecture),
            "weights": weights and weights.source,
            "weights_digest": weights and _digest(arrays),
        }

    def build(self, recipe: Recipe, framing: Framing, channels: int, class_names: list[str]) -> keras.Model:
        weights = self.weights
        if weights and not self.knows(class_names):
            weights = weights.without_head()
        model = ResNet(
            **{
                **dataclasses.asdict(self.architecture),
                "shortcut": self.shortcut or self.architecture.shortcut,
            },
            weights=weights,
            input_shape=(*framing.shape, channels),
            classes=len(class_names),
            zero_init_residual=recipe.zero_init_residual and self.architecture.shortcut != "none",
        )
        return _annotate(model, framing, class_names)


@dataclasses.dataclass(frozen=True)
class OwnModel:
    """The user's own Keras model. A copy is trained, so that a failed run cannot spoil it."""

    model: keras.Model

    @classmethod
    def of(cls, model: Any, weights: Any, options: dict[str, Any], offered: dict[str, Any]) -> "OwnModel":
        """A function gets those of the `offered` arguments that it has parameters for."""
        if stated := [*options, *["weights"] * (weights is not None)]:
            raise InputError(f"{some(stated)} only go with a model's name. Build them into your own model.")
        if callable(model) and not isinstance(model, keras.Model):
            wanted = inspect.signature(model).parameters
            model = model(**{name: value for name, value in offered.items() if name in wanted})
        inspection.input_shape_of(model)
        outputs, activation = model.outputs[0].shape[1:], inspection.output_activation(model)
        if outputs != (offered["classes"],) or activation not in ("softmax", "linear", "log_softmax"):
            raise InputError(
                f"The data has {offered['classes']} classes, and the model ends in {activation} of shape "
                f"{outputs}. End it in Dense({offered['classes']}), with softmax or no activation."
            )
        inspection.head_of(model)
        return cls(model)

    @property
    def pretrained(self) -> bool:
        norms = inspection.layers_of(self.model, keras.layers.BatchNormalization)
        return bool(norms) and bool(np.any(norms[0].moving_variance.numpy() != 1))

    @property
    def framing(self) -> Framing | None:
        is_sized = all(inspection.input_shape_of(self.model))
        return inspection.framing_of(self.model) if is_sized or self.pretrained else None

    @property
    def architecture(self) -> Architecture | None:
        found = inspection.layers_of(self.model, ImageNormalization)
        return found[0].architecture if found else None

    @property
    def depth(self) -> int:
        return self.architecture.depth if self.architecture else 0

    def channels(self, of_data: int) -> int:
        return inspection.input_shape_of(self.model)[-1]

    def knows(self, class_names: list[str]) -> bool:
        return inspection.class_names_of(self.model) == class_names

    def describe(self) -> dict[str, Any]:
        shapes = _digest(np.array(weight.shape) for weight in self.model.weights)
        architecture = dataclasses.asdict(self.architecture) if self.architecture else {}
        return {"name": "own model", **architecture, "shapes_digest": shapes}

    def build(self, recipe: Recipe, framing: Framing, channels: int, class_names: list[str]) -> keras.Model:
        def copy(layer: keras.Layer) -> keras.Layer:
            if layer is head and type(layer) is keras.layers.Dense:  # So that it can carry the class names.
                return Classifier.from_config(layer.get_config())
            # A Lambda layer holds only the user's own function, which Keras would refuse to copy.
            return layer if isinstance(layer, keras.layers.Lambda) else type(layer).from_config(layer.get_config())

        head = inspection.head_of(self.model)
        model = keras.models.clone_model(self.model, clone_function=copy, recursive=True)
        model.set_weights(self.model.get_weights())
        return _annotate(model, framing, class_names)

    def take_result(self, trained: keras.Model) -> None:
        self.model.set_weights(trained.get_weights())
        _annotate(self.model, inspection.framing_of(trained), inspection.class_names_of(trained))


Subject = NamedModel | OwnModel


def _annotate(model: keras.Model, framing: Framing, class_names: list[str] | None) -> keras.Model:
    for normalization in inspection.layers_of(model, ImageNormalization):
        normalization.framing = framing
    if isinstance(head := inspection.head_of(model), Classifier):
        head.adopt_notes({"class_names": class_names})
    return model


def _digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def frozen_layers(model: keras.Model, recipe: Recipe) -> list[keras.Layer]:
    stages = tuple(f"conv{stage}_" for stage in range(1, recipe.frozen_stages + 1))
    return [
        layer
        for layer in inspection.walk_layers(model)
        if layer.name.startswith(stages) or (recipe.freeze_bn and isinstance(layer, keras.layers.BatchNormalization))
    ]


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras's initializers take their seeds from Python's generator, which is put back afterwards."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
