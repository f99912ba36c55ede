"""The model that a run starts from: one of ours by name, or the user's own."""

import contextlib
import dataclasses
import functools
import inspect
import json
import random
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_resnet.architecture import Architecture, named_family
from keras_resnet.data.seen import Seen
from keras_resnet.errors import InputError, first_line, some
from keras_resnet.framing import Framing
from keras_resnet.models import heads
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.models.builders import ResNet, resolve_architecture
from keras_resnet.models.overrides import overriding
from keras_resnet.runs.config import RunConfig
from keras_resnet.runs.folder import RunFolder
from keras_resnet.tasks import SingleLabel, Task, task_from_notes
from keras_resnet.training.digests import describe, digest
from keras_resnet.training.request import OWN_MODEL, Request
from keras_resnet.weights.catalogue import NO_WEIGHTS
from keras_resnet.weights.finding import find_weights
from keras_resnet.weights.weights import Weights


@dataclasses.dataclass(frozen=True)
class NamedModel:
    """From a name, builder options and perhaps weights. It is built for whatever the data needs."""

    architecture: Architecture
    shortcut: Any
    weights: Weights | None
    is_open: bool = False  # Whether the weights are candidates, among which a search is to choose.
    built: Anatomy | None = None  # By that search.

    fixed_shape = None

    @classmethod
    def of(cls, name: str | None, weights: Any, options: dict[str, Any]) -> "NamedModel":
        options = {**(named_family(name) if name else {}), **options}
        Architecture.of(**options)  # Refuse a mistyped option before a long download.
        found = weights and find_weights(weights, **options).pooled_by(options.get("pooling"))
        return cls(resolve_architecture(found, **options), options.get("shortcut"), found)

    @property
    def pretrained(self) -> bool:
        return self.weights is not None

    @property
    def framing(self) -> Framing | None:
        return self.weights.framing if self.weights else None

    @functools.cached_property
    def seen(self) -> Seen:
        weights = self.weights
        if weights and weights.trained_on is None:
            run = RunFolder(Path(weights.source).parent)
            if run.model == Path(weights.source) and run.config.exists():
                return run.training_images()
        return Seen.from_note(weights.trained_on if weights else None)

    def channels(self, of_data: int) -> int:
        return 1 if self.weights and self.weights.channels == 1 else of_data

    def task_for(self, of_data: Task) -> Task:
        return of_data

    def knows(self, task: Task) -> bool:
        """Whether it brings a head for exactly this task."""
        if self.weights is None or self.weights.classes != len(task.names):
            return False
        notes = self.weights.head_notes
        kind = (notes.get("task") or {}).get("kind", SingleLabel.kind)
        return (notes.get("class_names"), kind) == (list(task.names), task.kind)

    def describe(self) -> dict[str, Any]:
        weights = self.weights
        return {
            "name": self.architecture.name,
            **dataclasses.asdict(self.architecture),
            "weights": weights
            and (str(Path(weights.source).absolute()) if Path(weights.source).exists() else weights.source),
            "weights_digest": weights and self._digest,
        }

    @functools.cached_property
    def _digest(self) -> str:
        arrays = self.weights.arrays if self.weights else {}
        return digest(array for name in sorted(arrays) for array in arrays[name])

    def build(self, config: RunConfig, channels: int) -> Anatomy:
        if self.built:
            return self.built
        weights, architecture = self.weights, self.architecture
        options = {name: value for name, value in vars(architecture).items() if name not in ("pooling", "partner")}
        with seeded(config.seed):
            model = ResNet(
                **{**options, "shortcut": self.shortcut or architecture.shortcut},
                weights=weights.without_head() if weights and not self.knows(config.task) else weights,
                input_shape=(*config.framing.shape, channels),
                classes=len(config.task.names),
                classifier_activation=config.task.activation,
                zero_init_residual=config.recipe.zero_init_residual and architecture.shortcut != "none",
            )
        return Anatomy.of(model)


@dataclasses.dataclass(frozen=True)
class OwnModel:
    """The user's Keras model. That very object is trained."""

    anatomy: Anatomy
    pretrained: bool

    @classmethod
    def of(cls, request: Request, **offered: Any) -> "OwnModel":
        """A function gets those of the `offered` arguments that it has parameters for."""
        model = request.model
        if stated := [*request.model_options, *["weights"] * (request.weights not in (None, NO_WEIGHTS))]:
            raise InputError(f"{some(stated)} only go with a model's name. Build them into your own model.")
        if callable(model) and not isinstance(model, keras.Layer):
            wanted = inspect.signature(model).parameters
            with seeded(request.seed or 0):
                model = model(**{name: value for name, value in offered.items() if name in wanted})
        anatomy = Anatomy.of(model)
        if request.pretrained is not None:
            return cls(anatomy, request.pretrained)
        return cls(anatomy, anatomy.pretrained or bool(request.named_recipe and request.named_recipe.probe))

    @property
    def architecture(self) -> Architecture | None:
        return self.anatomy.architecture

    @property
    def fixed_shape(self) -> tuple[int, int] | None:
        return self.anatomy.fixed_shape

    @property
    def framing(self) -> Framing | None:
        return self.anatomy.framing() if self.anatomy.pretrained else None

    @functools.cached_property
    def seen(self) -> Seen:
        return Seen.from_note(self.anatomy.trained_on)

    def channels(self, of_data: int) -> int:
        return self.anatomy.channels

    def task_for(self, of_data: Task) -> Task:
        """The data's task, in the order of the model's outputs."""
        self.anatomy.require_suits(of_data)
        recorded = self.anatomy.recorded_task
        if recorded and recorded.kind == of_data.kind and set(recorded.names) == set(of_data.names):
            return dataclasses.replace(of_data, names=recorded.names)
        return of_data.named_for(self.anatomy.units)

    def knows(self, task: Task) -> bool:
        recorded = self.anatomy.recorded_task
        return recorded is not None and (recorded.kind, recorded.names) == (task.kind, task.names)

    def describe(self) -> dict[str, Any]:
        """Kernels are drawn anew whenever a script builds its model; biases and statistics differ only if trained."""
        model = self.anatomy.model
        weights = model.get_weights()
        return {
            "name": OWN_MODEL,
            **(dataclasses.asdict(self.architecture) if self.architecture else {}),
            "pretrained": self.pretrained,
            "shapes_digest": digest(np.array(weight.shape) for weight in weights),
            "layers": describe(model),
            "compiled_loss": describe(model.loss if model.compiled else None),
            "statistics_digest": digest(weight for weight in weights if weight.ndim < 2),
            "weights_digest": digest(weights),
        }

    def build(self, config: RunConfig, channels: int) -> Anatomy:
        try:
            self.anatomy.model.get_config()
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                f"Keras could not save this model at the end of the run: {first_line(error)} "
                "Give your own layers a get_config method."
            ) from error
        return self.anatomy

    def take_result(self, run: RunFolder, config: RunConfig, seen: Seen) -> None:
        """Become the model that a finished run trained."""
        with self.anatomy.restored_on_failure():
            self._load_weights(run.model)
            calibrated, stored = run.read_result().get("calibrated_task"), _stored_notes(run.model)
            task = task_from_notes(calibrated) if calibrated else config.task
            self.anatomy.record(task, config.framing, seen.note(), stored.get("familiarity"))

    def _load_weights(self, path: Path) -> None:
        """Through Keras's weights reader, which unlike its model reader runs nothing from the file."""
        head = self.anatomy.head
        try:
            # Arrays are filed under their layer's class, and formats 1 and 2 made every head a Classifier.
            is_classifier = b"keras_resnet>Classifier" in zipfile.Path(path, "config.json").read_bytes()
            stored_class = heads.Classifier if is_classifier and isinstance(head, keras.layers.Dense) else type(head)
            with overriding([head], "__class__", stored_class), overriding([self.anatomy.model], "optimizer", None):
                keras.Model.load_weights(self.anatomy.for_saving(), path)
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} cannot be loaded: {first_line(error)} Restore it, or choose another --out."
            ) from error


Start = NamedModel | OwnModel


def _stored_notes(path: Path) -> dict[str, Any]:
    """The head's, from the text of a .keras file's config."""
    found: list[dict[str, Any]] = [{}]

    def note(entry: dict[str, Any]) -> dict[str, Any]:
        if entry.get("familiarity"):
            found.append(entry)
        return entry

    json.loads(zipfile.Path(path, "config.json").read_bytes(), object_hook=note)
    return found[-1]


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras's initializers take their seeds from Python's generator, which is put back afterwards."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
