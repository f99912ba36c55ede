"""Two rewrites of a program that spare int8 its most harmful roundings: of the normalised picture, and of a
projection shortcut, whose result is often far larger than the block's."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.inference.steps import NO_MARGINS, Call, Convolution, MaxPool, Program, Step, margins_of
from keras_resnet.models.layers import ImageNormalization


@dataclasses.dataclass(eq=False)
class Border(Step):
    """Surrounds pictures with one colour."""

    margins: Any
    colour: np.ndarray

    def compute(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        (x,) = inputs
        frame = np.pad(np.zeros(x.shape[1:]), [*self.margins, (0, 0)], constant_values=1) * self.colour
        return [tf.pad(x, [(0, 0), *self.margins, (0, 0)]) + tf.constant(frame, x.dtype)]


class Join(Step):
    def compute(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        return [tf.concat(inputs, axis=3)]


def rewrite(program: Program, shape: tuple[int, int]) -> Program:
    steps = list(_joining_projections(list(_reading_pixels(program.steps, shape))))
    read = {program.output, *(source for step in steps for source in step.sources)}
    return Program([step for step in steps if read & set(step.targets)], program.output)


def _reading_pixels(steps: list[Step], shape: tuple[int, int]) -> Iterator[Step]:
    """The first convolution normalises, and is padded with the mean colour in place of zeros."""
    first: Any = steps[0]
    norm = first.layer if isinstance(first, Call) else None
    is_plain = type(norm) is ImageNormalization and first.keeps_shape
    for step in steps:
        if norm and is_plain and _is_dense(step) and isinstance(step, Convolution) and step.sources == first.targets:
            mean, deviation, (kernel, bias) = norm.mean.numpy(), norm.std.numpy(), step.weights()
            kernel = kernel / deviation[:, np.newaxis]
            arrays, bordered = (kernel, bias - mean @ kernel.sum(axis=(0, 1), dtype=np.float64)), [-step.targets[0]]
            yield Border([0], bordered, margins_of(step, (None, *shape)), np.rint(mean).clip(0, 255))
            step = dataclasses.replace(step, sources=bordered, padding="valid", margins=NO_MARGINS, arrays=arrays)
        yield step


def _joining_projections(steps: list[Step]) -> Iterator[Step]:
    """The sum of two 1x1 convolutions is one, of their inputs side by side. New values have negative numbers."""
    readers = collections.Counter(source for step in steps for source in step.sources)
    pointwise: dict[int, Any] = {step.targets[0]: step for step in steps if _is_pointwise(step)}
    for step in steps:
        shortcut = pointwise.get(step.sources[-1])
        if isinstance(step, Convolution) and _is_pointwise(step) and len(step.sources) > 1 and shortcut:
            is_open = not shortcut.relu and readers[step.sources[1]] == readers[step.sources[0]] == 1
            if is_open and step.strides == (1, 1):
                (kernel, bias), (other_kernel, other_bias) = step.weights(), shortcut.weights()
                skipped, joined = shortcut.sources, [-step.targets[0]]
                if shortcut.strides != (1, 1):
                    skipped = [-shortcut.targets[0]]
                    yield MaxPool(shortcut.sources, skipped, (1, 1), shortcut.strides, "valid")
                yield Join([step.sources[0], *skipped], joined)
                arrays = np.concatenate([kernel, other_kernel], axis=2), bias + other_bias
                step = dataclasses.replace(step, sources=joined, arrays=arrays)
        yield step


def _is_dense(step: Step) -> bool:
    return isinstance(step, Convolution) and step.layer.groups == 1


def _is_pointwise(step: Any) -> bool:
    return _is_dense(step) and (step.size, step.margins) == ((1, 1), NO_MARGINS)
