"""Class activation maps (Zhou et al. 2016): where in a picture the evidence for an answer lies.

A place's evidence is its values in the last feature map times the answer's gradient by them. Under average pooling
and a dense head that is the original method, and it holds for any other ending too. That map is coarse, so two finer
ones sharpen it, as in LayerCAM (Jiang et al. 2021).
"""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_resnet.errors import InputError
from keras_resnet.framing import Framing
from keras_resnet.inference.steps import Arithmetic, Convolution, Program, Step
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.models.overrides import computing_in, intercepting
from keras_resnet.tasks import Task

FINER_MAPS = 2
COARSE_SHARE = 0.2  # What is kept of the last map where the finer ones show nothing.
DIMMED = 0.55  # The brightness of what has no part in the answer.
GLOW = np.array([255, 60, 0], np.float32)
GLOW_OPACITY = 0.55


@dataclasses.dataclass
class _Recording(Arithmetic):
    """Keeps every value of a pass, and has the tape watch it."""

    inner: Arithmetic
    tape: tf.GradientTape
    values: dict[int, tf.Tensor] = dataclasses.field(default_factory=dict)

    def run(self, step: Step, inputs: list[Any]) -> list[Any]:
        self.tape.watch([value for value in inputs if value.dtype.is_floating])
        results = self.inner.run(step, inputs)
        self.values.update(zip([*step.sources, *step.targets], [*inputs, *results], strict=True))
        return results


def evidence(
    anatomy: Anatomy, task: Task, program: Program, arithmetic: Arithmetic, images: np.ndarray, place: int | None
) -> np.ndarray:
    """A map in 0-1 for each framed picture, and for the output at `place` or else for its own answer."""
    tape = tf.GradientTape(persistent=True, watch_accessed_variables=False)
    recording, head_inputs = _Recording(arithmetic, tape), []

    def note(layer: Any, inputs: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
        head_inputs.append(inputs)
        return output

    with computing_in(anatomy.model, "float32"), intercepting([anatomy.head], note), tape:
        outputs = tf.cast(recording.run_all(program, tf.cast(images, anatomy.model.inputs[0].dtype)), tf.float32)
        # Past a saturated softmax or sigmoid, there is no gradient left.
        scores = head_inputs[-1] @ anatomy.head.kernel if anatomy.is_direct else outputs
        weights = task.emphasis(task.answers(outputs, anatomy.ending).numpy(), place)
        total = tf.reduce_sum(scores * np.float32(weights[:, -anatomy.units :]))

    def heats(maps: list[tf.Tensor], least_slope: float) -> list[np.ndarray]:
        slopes = tape.gradient(total, maps, unconnected_gradients="zero") if maps else []
        products = (each * tf.maximum(slope, least_slope) for each, slope in zip(maps, slopes, strict=True))
        sums = (tf.reduce_sum(product, 3, keepdims=True) for product in products)
        return [tf.image.resize(each, images.shape[1:3], "bicubic").numpy()[..., 0] for each in sums]

    last = _last_maps(program, recording.values)
    heat = _above_median(np.sum(heats(last, -np.inf), axis=0))
    with contextlib.suppress(tf.errors.OpError, LookupError):  # On a CPU, a grouped convolution has no gradient.
        heat *= COARSE_SHARE + sum(map(_above_median, heats(_finer_maps(program, recording.values, last), 0)))
    return _above_median(heat)


def _above_median(heat: np.ndarray) -> np.ndarray:
    heat = np.maximum(heat - np.median(heat, axis=(1, 2), keepdims=True), 0)
    return heat / np.maximum(heat.max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny)


def _area(value: tf.Tensor) -> int:
    return value.shape[1] * value.shape[2] if value.shape.rank == 4 else 1


def _last_maps(program: Program, values: dict[int, tf.Tensor]) -> list[tf.Tensor]:
    """The values with a height and a width that nothing else with one follows."""
    wanted = {program.output}
    for step in reversed(program.steps):
        if any(target in wanted and _area(values[target]) == 1 for target in step.targets):
            wanted.update(step.sources)
    maps = [values[number] for number in sorted(wanted) if _area(values[number]) > 1]
    if not maps or not all(each.dtype.is_floating for each in maps):
        raise InputError("The model has no feature map with a height and a width, so there is nothing to show.")
    return maps


def _finer_maps(program: Program, values: dict[int, tf.Tensor], last: list[tf.Tensor]) -> list[tf.Tensor]:
    """The ends of the stages before: at each size, the last block's output or else the last convolution's."""
    convolutions = [step for step in program.steps if isinstance(step, Convolution)]
    results = (values[step.targets[0]] for step in sorted(convolutions, key=lambda step: len(step.sources)))
    by_area = {_area(result): result for result in results}
    return [by_area[area] for area in sorted(by_area) if area > max(map(_area, last))][:FINER_MAPS]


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
