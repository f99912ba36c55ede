"""A model's last weights, and the notes on what their outputs mean. Replacing the head drops the notes with it."""

import json
from typing import Any

import keras

from keras_resnet.models.layers import NotesInWeights
from keras_resnet.models.walking import layers_of

NOTE_NAMES = ("class_names", "task", "framing", "trained_on", "familiarity")
HEAD_TYPES = (keras.layers.Dense, keras.layers.Conv2D, keras.layers.EinsumDense)


def notes_on(layer: keras.Layer) -> dict[str, Any]:
    return dict.fromkeys(NOTE_NAMES) | json.loads(getattr(layer, "_head_notes", "{}"))


def write_notes(layer: keras.Layer, notes: dict[str, Any]) -> None:
    layer._head_notes = json.dumps(notes)  # As text, which Keras does not search for variables.


class Noted(keras.layers.Layer):
    """Keeps the notes in its config."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        notes = {name: kwargs.pop(name, None) for name in NOTE_NAMES}
        super().__init__(*args, **kwargs)
        self.adopt_notes(notes)

    def notes(self) -> dict[str, Any]:
        return notes_on(self)

    def adopt_notes(self, notes: dict[str, Any]) -> None:
        write_notes(self, notes)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.notes()}


@keras.saving.register_keras_serializable("keras_resnet")
class Classifier(Noted, NotesInWeights, keras.layers.Dense):
    """The builders' head, whatever its task."""


# Keras's weight files key layers by class name, so with this one they still suit the stock layer.
@keras.saving.register_keras_serializable("keras_resnet")
class Dense(Noted, keras.layers.Dense):
    """What the stock head of a user's own model becomes once `train` has something to note."""


@keras.saving.register_keras_serializable("keras_resnet")
class Notes(Noted, keras.layers.Identity):
    """Follows a head of any other type in a run's saved model."""


def head_of(model: keras.Model) -> keras.Layer | None:
    return next(reversed(layers_of(model, HEAD_TYPES)), None)


def notes_of(model: keras.Model) -> dict[str, Any]:
    return notes_on(next(reversed(layers_of(model, (*HEAD_TYPES, Notes))), model))
