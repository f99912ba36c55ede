"""Class activation maps (Zhou et al. 2016): where in a picture the evidence for an answer lies.

A place's evidence is its values in the last feature map times the answer's gradient by them. Under average pooling
and a dense head that is the original method, and it holds for any other ending too.
"""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_resnet.errors import InputError
from keras_resnet.framing import Framing
from keras_resnet.inference.steps import Arithmetic, Program, Step
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.models.overrides import computing_in, intercepting
from keras_resnet.tasks import Task

DIMMED = 0.35  # The brightness of what has no part in the answer.
GLOW = np.array([255, 60, 0], np.float32)
GLOW_OPACITY = 0.55


@dataclasses.dataclass
class _Recording(Arithmetic):
    """Keeps every value of a pass."""

    inner: Arithmetic
    values: dict[int, tf.Tensor] = dataclasses.field(default_factory=dict)

    def run(self, step: Step, inputs: list[Any]) -> list[Any]:
        results = self.inner.run(step, inputs)
        self.values.update(zip([*step.sources, *step.targets], [*inputs, *results], strict=True))
        return results


def evidence(
    anatomy: Anatomy, task: Task, program: Program, arithmetic: Arithmetic, images: np.ndarray, place: int | None
) -> np.ndarray:
    """A map in 0-1 for each framed picture, and for the output at `place` or else for its own answer."""
    recording, head_inputs = _Recording(arithmetic), []

    def note(layer: Any, inputs: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
        head_inputs.append(inputs)
        return output

    with computing_in(anatomy.model, "float32"), intercepting([anatomy.head], note):
        recording.run_all(program, tf.cast(images, anatomy.model.inputs[0].dtype))
        values = recording.values
        maps, ending = _last_maps(program, values)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(maps)
            for step in ending:
                recording.run(step, [values[source] for source in step.sources])
            outputs = tf.cast(values[program.output], tf.float32)
            # Past a saturated softmax or sigmoid, there is no gradient left.
            scores = head_inputs[-1] @ anatomy.head.kernel if anatomy.is_direct else outputs
            weights = task.emphasis(task.answers(outputs, anatomy.ending).numpy(), place)
            total = tf.reduce_sum(scores * np.float32(weights[:, -anatomy.units :]))
    slopes = tape.gradient(total, maps, unconnected_gradients="zero")
    parts = (tf.reduce_sum(each * slope, 3, keepdims=True) for each, slope in zip(maps, slopes, strict=True))
    heat = np.sum([tf.image.resize(part, images.shape[1:3], "bicubic") for part in parts], axis=(0, 4))
    heat = np.maximum(heat - np.median(heat, axis=(1, 2), keepdims=True), 0)
    return heat / np.maximum(heat.max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny)


def _last_maps(program: Program, values: dict[int, tf.Tensor]) -> tuple[list[tf.Tensor], list[Step]]:
    """The values with a height and a width that nothing else with one follows, and the steps from them to the end."""
    wanted, maps = {program.output}, {}
    ending: list[Step] = []
    for step in reversed(program.steps):
        if wanted & set(step.targets):
            ending.insert(0, step)
            for source in step.sources:
                shape = values[source].shape
                if shape.rank == 4 and shape[1] * shape[2] > 1:
                    maps[source] = values[source]
                else:
                    wanted.add(source)
    if not any(each.dtype.is_floating for each in maps.values()):
        raise InputError("The model has no feature map with a height and a width, so there is nothing to show.")
    return list(maps.values()), ending


def onto_picture(heat: np.ndarray, size: tuple[int, int], framing: Framing) -> np.ndarray:
    """From the model's frame to a picture of that (height, width). What a crop left out has no evidence."""
    own, frame = np.array(size, float), np.array(heat.shape, float)
    scale = {"crop": (framing.cover / own).max(), "fit": (frame / own).min(), "stretch": frame / own}[framing.mode]
    (top, left), (bottom, right) = (frame - own * scale) / 2, (frame + own * scale) / 2
    extent = Image.Transform.EXTENT
    moved = Image.fromarray(heat).transform(size[::-1], extent, (left, top, right, bottom), Image.Resampling.BILINEAR)
    return np.asarray(moved)


def overlay(picture: np.ndarray, heat: np.ndarray) -> Image.Image:
    """The evidence glows, and the rest is dimmed. `info["peak"]` is its strongest place, as (x, y)."""
    colours, share = picture if picture.shape[-1] == 3 else picture[..., :1], heat[..., np.newaxis]
    lit = colours * (DIMMED + (1 - DIMMED) * share)
    image = Image.fromarray((lit + GLOW_OPACITY * share**2 * (GLOW - lit)).astype(np.uint8))
    image.info["peak"] = tuple(map(int, np.unravel_index(heat.argmax(), heat.shape)[::-1]))
    return image
