"""What a Keras model is: its input, head, ending, task and framing. Our models and users' own take the same path."""

import contextlib
import dataclasses
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_resnet.architecture import Architecture
from keras_resnet.errors import InputError, first_line
from keras_resnet.framing import Framing, Shape
from keras_resnet.models import heads
from keras_resnet.models.layers import ImageNormalization, require_channels_last
from keras_resnet.models.losses import compiled_loss, task_of_loss
from keras_resnet.models.overrides import computing_in, overriding
from keras_resnet.models.walking import layers_of
from keras_resnet.tasks import TASKS, MultiLabel, SingleLabel, Task, task_from_notes

ENDINGS = ("linear", "softmax", "log_softmax", "sigmoid")
TRIAL_IMAGES = 4
TRIAL_SPREAD = 6.0  # Logits this large show whether anything after the head confines them.


@dataclasses.dataclass(frozen=True)
class Anatomy:
    model: keras.Model
    head: keras.Layer  # The last layer with a kernel. Its input is the model's features.
    ending: str  # One of ENDINGS: what the model has already applied to its outputs.
    is_direct: bool  # Whether the head is dense, and that function is all that follows it.

    @classmethod
    def of(cls, model: Any) -> "Anatomy":
        _require_one_picture_in(model)
        head = heads.head_of(model)
        if head is None or re.match(r"(partner_)?conv\d+_block", head.name) or len(model.outputs[0].shape) != 2:
            raise InputError(
                f"The model {model.name!r} has no head that puts out (images, answers); its output is "
                f"{model.outputs[0].shape}. Build it with include_top=True, or add pooling and a Dense head."
            )
        return cls(model, head, *_find_ending(model, head))

    @property
    def channels(self) -> int:
        return self.model.inputs[0].shape[-1]

    @property
    def fixed_shape(self) -> Shape | None:
        height, width = self.model.inputs[0].shape[1:3]
        return (height, width) if height and width else None

    @property
    def units(self) -> int:
        return self.model.outputs[0].shape[-1]

    @property
    def architecture(self) -> Architecture | None:
        """Of the ResNet of ours that it contains."""
        return next((entry.architecture for entry in self._entries), None)

    @property
    def pretrained(self) -> bool:
        """Whether it is on record that the model has been trained."""
        return self._notes["class_names"] is not None or any(entry.pretrained for entry in self._entries)

    @property
    def trained_on(self) -> str | None:
        """The note of its training images. The body keeps it where it can, since a head is soon replaced."""
        return next(filter(None, [*(entry.trained_on for entry in self._entries), self._notes["trained_on"]]), None)

    @property
    def familiarity(self) -> dict[str, Any] | None:
        """The note of what its training features were like. It is void once the model has been trained further."""
        note = self._notes["familiarity"]
        return note if note and note["head"] == self._head_checksum() else None

    def _head_checksum(self) -> int:
        return zlib.crc32(keras.ops.convert_to_numpy(self.head.kernel).tobytes())

    def can_probe(self, task: Task) -> bool:
        """Whether a linear fit to the features is all that the head is."""
        if not self.is_direct or not self.head.trainable or not self.head.use_bias or self.head.lora_enabled:
            return False
        is_binary = self.units < len(task.names)
        return is_binary or self.ending in ("linear", task.activation, f"log_{task.activation}")

    @property
    def has_new_head(self) -> bool:
        """A bias that is exactly zero has never had a step."""
        return self.is_direct and self.head.use_bias and not self.head.bias.numpy().any()

    def framing(self, shape: Shape | None = None, mode: str | None = None) -> Framing | None:
        """The recorded one, with any stated shape and mode. None if nothing gives the size."""
        if self._notes["framing"]:
            framing = Framing(**self._notes["framing"])
        elif self._entries:
            # A published crop goes with the head that it was published for. Another head sees the whole picture.
            is_original = self._notes["class_names"] or (
                isinstance(self.head, heads.Classifier) and not self.pretrained
            )
            framing = self._entries[0].framing.by(None if is_original else "stretch")
        elif shape or self.fixed_shape:
            framing = Framing().by("stretch")
        else:
            return None
        return framing.at(shape or self.fixed_shape).by(mode)

    @property
    def recorded_task(self) -> Task | None:
        names, notes = self._notes["class_names"], self._notes["task"]
        if names is None or len(names) not in (self.units, max(self.units, 2)):
            return None
        if notes is None:  # Weights from elsewhere, and from before there were tasks, have only their names.
            return (self.evident_task() or SingleLabel).for_head(self.units, names)
        return task_from_notes({"kind": notes["kind"], "names": names, **notes["fields"]})

    def evident_task(self, loss: Any = None) -> type[Task] | None:
        """The kind of task that the record, the graph or the loss settles."""
        if self._notes["task"] and self.recorded_task:
            return TASKS[self._notes["task"]["kind"]]
        if self.ending in ("softmax", "log_softmax"):
            return SingleLabel
        of_loss = task_of_loss(loss or compiled_loss(self.model), self.units)
        if of_loss is None and self.ending == "sigmoid":
            return MultiLabel if self.units > 1 else SingleLabel
        return of_loss

    def task(self, stated: type[Task] | None = None, names: Sequence[str] | None = None) -> Task:
        """What the outputs mean. Where nothing settles that, the user is asked."""
        recorded = self.recorded_task
        kind = stated or (type(recorded) if recorded else self.evident_task())
        # Names are those of classes, and so are the logits that a builder was asked for.
        if kind is None and names is not None and len(names) > 1:
            kind = SingleLabel
        if kind is None and isinstance(self.head, heads.Classifier) and self.units > 1:
            kind = SingleLabel
        if kind is None:
            raise InputError(
                f"The model {self.model.name!r} ends in {self.units} plain output(s), which could be logits of "
                "classes, logits of tags, or numbers. Pass task='single_label', 'multi_label' or 'regression'."
            )
        self.require_suits(kind)
        if type(recorded) is kind and recorded is not None:
            return dataclasses.replace(recorded, names=kind.for_head(self.units, names or recorded.names).names)
        return kind.for_head(self.units, names)

    def require_suits(self, task: Task | type[Task]) -> None:
        if self.ending not in task.endings:
            raise InputError(
                f"The model ends in {self.ending}, which does not suit the task {task.kind}. "
                f"End it in {task.activation}, or pass another task."
            )

    def record(self, task: Task, framing: Framing, trained_on: str, familiarity: dict[str, Any] | None = None) -> None:
        """Store what the trained model means in the model itself."""
        fields = {name: values for name, values in task.notes().items() if name not in ("kind", "names")}
        activation = "sigmoid" if (task.activation, self.units) == ("softmax", 1) else task.activation
        notes = {
            "class_names": task.names,
            "task": {"kind": task.kind, "activation": activation, "fields": fields},
            "framing": dataclasses.asdict(framing),
            "trained_on": None if self._entries else trained_on,
            "familiarity": familiarity and {**familiarity, "head": self._head_checksum()},
        }
        if type(self.head) is keras.layers.Dense:
            self.head.__class__ = heads.Dense
        for layer in (self.head, *layers_of(self.model, heads.Notes)):
            heads.write_notes(layer, notes)
        for entry in self._entries:
            entry.framing, entry.pretrained, entry.trained_on = framing, True, trained_on

    @contextlib.contextmanager
    def restored_on_failure(self) -> Iterator[None]:
        """A block that fails leaves the model's values and notes as they were."""
        values = [(variable, variable.numpy()) for variable in self.model.variables]
        notes = [(layer, heads.notes_on(layer)) for layer in (self.head, *layers_of(self.model, heads.Notes))]
        entries, head_class = [(entry, entry.notes()) for entry in self._entries], type(self.head)
        try:
            yield
        except BaseException:
            for variable, value in values:
                variable.assign(value)
            for layer, before in notes:
                heads.write_notes(layer, before)
            for entry, before in entries:
                entry.adopt_notes(before)
            self.head.__class__ = head_class
            raise

    def for_saving(self) -> keras.Model:
        """The model itself or, if its head cannot save notes, the same with a layer that can."""
        if layers_of(self.model, (*heads.HEAD_TYPES, heads.Notes))[-1:] == layers_of(self.model, heads.Noted)[-1:]:
            return self.model
        return keras.Model(self.model.inputs[0], heads.Notes(**self._notes, dtype="float32")(self.model.outputs[0]))

    @property
    def _notes(self) -> dict[str, Any]:
        return heads.notes_of(self.model)

    @property
    def _entries(self) -> list[ImageNormalization]:
        return layers_of(self.model, ImageNormalization)


def run_model(model: keras.Model, images: Any, training: bool = False) -> Any:
    """Its one output as float32, whether or not the model wraps its input and output in lists or dictionaries."""
    inputs = keras.ops.cast(images, model.inputs[0].dtype)
    structure = getattr(getattr(model, "_functional", model), "_inputs_struct", None)
    outputs = model(keras.tree.map_structure(lambda _: inputs, structure), training=training)
    return keras.ops.cast(keras.tree.flatten(outputs)[0], "float32")


def _require_one_picture_in(model: Any) -> None:
    inputs = getattr(model, "inputs", None) if isinstance(model, keras.Model) else None
    if not inputs or len(inputs) != 1 or len(inputs[0].shape) != 4 or len(model.outputs) != 1:
        raise InputError(
            "model must be a Keras model with one output and one keras.Input((height, width, channels)); got "
            f"{model!r}. Wrap a subclassed model: x = keras.Input(shape); keras.Model(x, model(x))."
        )
    layouts = (getattr(layer, "data_format", None) for layer in layers_of(model, keras.Layer))
    require_channels_last(inputs[0].shape[1:], next(filter(None, layouts), "channels_last"))


def _find_ending(model: keras.Model, head: keras.Layer) -> tuple[str, bool]:
    """By sending known logits through whatever follows the head, so that it does not matter how that is written."""
    logits, outputs = _trial(model, head)
    if not np.isfinite(outputs).any() or not np.ptp(outputs):
        raise InputError(
            f"The outputs of {model.name!r} are constant or not finite, whatever its head gives. "
            "Check its weights, and end a single unit in sigmoid, not softmax."
        )
    if isinstance(head, keras.layers.Dense) and logits.shape == outputs.shape:
        for name in ENDINGS if logits.shape[-1] > 1 else ("linear", "sigmoid"):
            if np.allclose(outputs, keras.activations.get(name)(logits), atol=1e-4):
                return name, True
    if outputs.min() >= 0 and outputs.max() <= 1 + 1e-4:
        return "softmax" if np.allclose(outputs.sum(axis=1), 1, atol=1e-3) else "sigmoid", False
    is_logarithm = outputs.max() <= 1e-4 and np.allclose(np.exp(outputs).sum(axis=1), 1, atol=1e-3)
    return "log_softmax" if is_logarithm else "linear", False


def _trial(model: keras.Model, head: keras.Layer) -> tuple[np.ndarray, np.ndarray]:
    """Logits, and the model's outputs if its head had computed them."""
    activation, sent = head.activation or keras.activations.linear, []

    def send(shape: Sequence[int]) -> Any:
        half = np.random.default_rng(0).normal(0, TRIAL_SPREAD, (TRIAL_IMAGES // 2, *[1] * (len(shape) - 2), shape[-1]))
        half[0] *= TRIAL_SPREAD / np.abs(half[0]).max()
        sent.append(np.broadcast_to(np.concatenate([half, -half]), shape).astype(np.float32))
        return activation(keras.ops.convert_to_tensor(sent[-1]))

    is_stock = type(head) in (keras.layers.Dense, heads.Dense, heads.Classifier)
    if is_stock and model.outputs[0]._keras_history.operation is head:  # Nothing follows, so nothing need run.
        outputs = send((TRIAL_IMAGES, head.units))
        return sent[-1], np.asarray(outputs)
    sides = [side or Framing.size for side in model.inputs[0].shape[1:]]
    images = np.random.default_rng(0).integers(0, 256, (TRIAL_IMAGES, *sides), np.uint8)
    try:
        with computing_in(model, "float32"), overriding([head], "activation", lambda x: send(tuple(x.shape))):
            outputs = run_model(model, images)
        return sent[-1], np.asarray(outputs)
    except Exception as error:  # Whatever the user's own layers raise.
        raise InputError(
            f"The model {model.name!r} fails on pictures of shape {tuple(sides)}: {first_line(error)} "
            "Give its keras.Input the size that it takes, and end it in a Dense layer."
        ) from error
