"""What a Keras loss says about the model that it goes with."""

from collections.abc import Callable
from typing import Any

import keras

from keras_resnet.errors import InputError
from keras_resnet.tasks import MultiLabel, Regression, SingleLabel, Task

FOR_NUMBERS = ("mean_", "huber", "log_cosh", "poisson")

Loss = Callable[[Any, Any], Any]


def as_loss(loss: Any) -> Loss | None:
    """From anything that `compile` takes for a model with one output."""
    found = keras.tree.flatten(loss)
    try:
        (single,) = found
        return None if single is None else keras.losses.get(single)
    except ValueError as error:
        raise InputError(
            f"loss must be one Keras loss, its name, or a function of two tensors; got {loss!r}."
        ) from error


def compiled_loss(model: keras.Model) -> Loss | None:
    return as_loss(model.loss) if model.compiled and model.loss else None


def stock_name(loss: Loss | None) -> str:
    """The name of one of Keras's own losses, and "" for any other."""
    function: Any = getattr(loss, "fn", loss)
    return function.__name__ if getattr(function, "__module__", "").startswith("keras.src.losses") else ""


def task_of_loss(loss: Loss | None, units: int | None) -> type[Task] | None:
    name = stock_name(loss)
    if name.startswith(FOR_NUMBERS):
        return Regression
    if "categorical" in name:
        return SingleLabel
    if name.startswith("binary") and units:
        return MultiLabel if units > 1 else SingleLabel
    return None


def wants_probabilities(loss: Loss) -> bool:
    return stock_name(loss).endswith("crossentropy") and not getattr(loss, "from_logits", False)
