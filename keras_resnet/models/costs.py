"""Counting parameters and multiply-adds."""

import math
import re
from typing import Any

import keras

from keras_resnet.architecture import PARTNER
from keras_resnet.errors import InputError
from keras_resnet.models.walking import walk_layers


def costs_by_stage(model: keras.Model) -> list[dict[str, Any]]:
    """Trainable parameters, and one image's multiply-adds in convolutions and dense layers, as the paper counts."""
    rows: dict[str, dict[str, Any]] = {}
    for layer in walk_layers(model):
        if not layer.trainable_weights and not hasattr(layer, "kernel"):
            continue
        match = re.match(rf"({PARTNER})?(conv|block)\d+(?=_)", layer.name)
        stage = match[0] if match else "head"
        row = rows.setdefault(stage, {"stage": stage, "parameters": 0, "multiply_adds": 0})
        row["parameters"] += sum(math.prod(weight.shape) for weight in layer.trainable_weights)
        if hasattr(layer, "kernel"):
            positions = layer.output.shape[1:-1]
            if None in positions:
                raise InputError("Multiply-adds depend on the image size. Build the model with an input_shape.")
            row["multiply_adds"] += math.prod(layer.kernel.shape) * math.prod(positions)
    return list(rows.values())
