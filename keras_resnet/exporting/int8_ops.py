"""A quantised network as TensorFlow ops: oneDNN's int8 convolutions, or float ones between roundings."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.python.framework import kernels

from keras_resnet.exporting.quantising import Grid, Kernel, Quantised
from keras_resnet.exporting.rewriting import Border, Join
from keras_resnet.inference.steps import (
    NO_MARGINS,
    Arithmetic,
    Convolution,
    MaxPool,
    Program,
    Step,
    convolve,
    finish,
    margins_of,
    variable_of,
)

CONVOLUTION = "_FusedQuantizedConv2D"  # It has no Python wrapper.
WORD = 8  # Moving pixels is several times faster as 64-bit words than as bytes.


class OnGrid(NamedTuple):
    values: tf.Tensor
    grid: Grid


class Int8(Arithmetic):
    """Values stay on their grids from one quantised convolution to the next."""

    def __init__(self, network: Quantised) -> None:
        self.network = network

    def run_all(self, program: Program, images: tf.Tensor) -> tf.Tensor:
        return super().run_all(self.network.program, images)

    def run(self, step: Step, inputs: list[Any]) -> list[Any]:
        grids, kernels = self.network.grids, self.network.kernels
        if isinstance(step, Convolution) and step in kernels:
            return [OnGrid(self.convolve(step, kernels[step], *self._on_grids(step, inputs)), grids[step.targets[0]])]
        if isinstance(step, MaxPool) and isinstance(inputs[0], OnGrid):
            return [OnGrid(self.pool(step, inputs[0]), inputs[0].grid)]
        if isinstance(step, Border | Join) and any(step.targets[0] in reader.sources for reader in kernels):
            grid = grids[step.targets[0]]
            if isinstance(step, Border):
                return [OnGrid(self.border(step, inputs[0], grid), grid)]
            if all((grids[source].step, grids[source].signed) == (grid.step, grid.signed) for source in step.sources):
                return [OnGrid(self.join([x.values for x in self._on_grids(step, inputs)], grid), grid)]
        return super().run(step, inputs)

    def _on_grids(self, step: Step, inputs: list[Any]) -> list[OnGrid]:
        pairs = zip(inputs, map(self.network.grids.__getitem__, step.sources), strict=True)
        return [x if isinstance(x, OnGrid) else OnGrid(self.rounded(x, grid), grid) for x, grid in pairs]

    def border(self, step: Border, pixels: tf.Tensor, grid: Grid) -> tf.Tensor:
        raise NotImplementedError

    def join(self, parts: list[tf.Tensor], grid: Grid) -> tf.Tensor:
        raise NotImplementedError

    def rounded(self, x: tf.Tensor, grid: Grid) -> tf.Tensor:
        raise NotImplementedError

    def convolve(self, step: Convolution, kernel: Kernel, x: OnGrid, summand: OnGrid | None = None) -> tf.Tensor:
        raise NotImplementedError

    def pool(self, step: MaxPool, x: OnGrid) -> tf.Tensor:
        raise NotImplementedError


class Simulated(Int8):
    """Float values over their gains, rounded by the ops that converters turn into int8."""

    def as_float(self, value: Any) -> tf.Tensor:
        return _times(value.values, value.grid.gains) if isinstance(value, OnGrid) else value

    def rounded(self, x: tf.Tensor, grid: Grid) -> tf.Tensor:
        return _snapped(_times(tf.cast(x, tf.float32), 1 / grid.gains), grid)

    def convolve(self, step: Convolution, kernel: Kernel, x: OnGrid, summand: OnGrid | None = None) -> tf.Tensor:
        result = convolve(step, x.values, self.kernel(kernel), kernel.bias)
        if summand is not None:  # These runtimes add in a step of their own.
            result = summand.values + _snapped(result, self.network.grids[step])
        return _snapped(finish(step, result), self.network.grids[step.targets[0]])

    def pool(self, step: MaxPool, x: OnGrid) -> tf.Tensor:
        return _snapped(step.compute([x.values])[0], x.grid)

    def border(self, step: Border, pixels: tf.Tensor, grid: Grid) -> tf.Tensor:
        return _snapped(step.compute([tf.cast(pixels, tf.float32)])[0], grid)

    def join(self, parts: list[tf.Tensor], grid: Grid) -> tf.Tensor:
        return _snapped(tf.concat(parts, axis=3), grid)

    def kernel(self, kernel: Kernel) -> tf.Tensor:
        return tf.constant(kernel.values)


class Native(Int8):
    """Whole numbers, in bytes. Kernels are variables, so that a server holds them once; the op is told that they
    never change, and keeps them in its own layout."""

    def __init__(self, network: Quantised) -> None:
        super().__init__(network)
        self.kept: dict[Convolution, tf.Variable] = {}

    def variables(self) -> list[tf.Variable]:
        return list(self.kept.values())

    @staticmethod
    def is_available() -> bool:
        return bool(kernels.get_registered_kernels_for_op(CONVOLUTION).kernel)

    def as_float(self, value: Any) -> tf.Tensor:
        if not isinstance(value, OnGrid):
            return value
        whole = tf.bitcast(value.values, tf.int8 if value.grid.signed else tf.uint8)
        return _times(tf.cast(whole, tf.float32), value.grid.gains * value.grid.step)

    def rounded(self, x: tf.Tensor, grid: Grid) -> tf.Tensor:
        whole = tf.clip_by_value(tf.math.rint(_times(tf.cast(x, tf.float32), 1 / grid.gains / grid.step)), *grid.limits)
        return tf.bitcast(tf.cast(whole, tf.int8 if grid.signed else tf.uint8), _type_of(grid))

    def convolve(self, step: Convolution, kernel: Kernel, x: OnGrid, summand: OnGrid | None = None) -> tf.Tensor:
        values, weights, bias, strides = x.values, kernel.weights, kernel.bias, step.strides
        margins = margins_of(step, values.shape)
        if x.grid.signed:  # Without VNNI, oneDNN would halve the weights for signed input.
            values, margins = _shifted(_with_margins(values, margins), tf.quint8), NO_MARGINS
            bias = bias - np.float32(128 * x.grid.step * kernel.steps * weights.sum(axis=(0, 1, 2)))
        if step.size == (1, 1) and strides != (1, 1) and margins == NO_MARGINS:
            values, strides = _every(values, strides), (1, 1)
        if values.shape[-1] <= 4 and strides == (2, 2):
            values, weights = _in_patches(_with_margins(values, margins), weights)
            strides, margins = (1, 1), NO_MARGINS
        if summand and summand.grid.signed:  # The op would read its negative values as zeros.
            bias = bias - np.float32(128 * summand.grid.step)
            summand = OnGrid(_shifted(summand.values, tf.quint8), dataclasses.replace(summand.grid, signed=False))
        target = self.network.grids[step.targets[0]]
        if step not in self.kept:
            self.kept[step] = variable_of(weights, tf.int8)
        tensors = [
            values,
            tf.bitcast(self.kept[step], tf.qint8),
            tf.constant(bias),
            *([summand.values] if summand else []),
        ]
        ranges = [0, 255 * x.grid.step, -127 * kernel.steps, 127 * kernel.steps]
        for grid in [summand.grid, target] if summand else [target]:
            ranges += [-127 * grid.step, 127 * grid.step] if grid.signed else [0, 255 * grid.step]
        tensors += [tf.constant(bound, tf.float32) for bound in ranges]
        fused = ["BiasAdd", *(["Sum"] if summand else []), *(["Relu"] if step.relu else []), "Requantize"]
        outputs = [_type_of(target), tf.float32, tf.float32]
        types = {
            "Tinput": tf.quint8,
            "Tfilter": tf.qint8,
            "Tbias": tf.float32,
            "out_type": outputs[0],
            "Tsummand": outputs[0],
        }
        attributes = {name: AttrValue(type=dtype.as_datatype_enum) for name, dtype in types.items()} | {
            "Thost_inputs": _list(type=[tensor.dtype.as_datatype_enum for tensor in tensors]),
            "Thost_outputs": _list(type=[dtype.as_datatype_enum for dtype in outputs]),
            "Tdevice_inputs": _list(),
            "Tdevice_outputs": _list(),
            "strides": _list(i=[1, *strides, 1]),
            "is_filter_const": AttrValue(b=True),
            "padding": AttrValue(s=b"EXPLICIT"),
            "explicit_paddings": _list(i=[0, 0, *margins[0], *margins[1], 0, 0]),
            "fused_ops": _list(s=[name.encode() for name in fused]),
        }
        op = tf.compat.v1.get_default_graph().create_op(CONVOLUTION, tensors, outputs, name="int8", attrs=attributes)
        return op.outputs[0]

    def pool(self, step: MaxPool, x: OnGrid) -> tf.Tensor:
        values = _with_margins(x.values, step.margins)
        if step.size == (1, 1):
            return _every(values, step.strides)
        window = {"ksize": [1, *step.size, 1], "strides": [1, *step.strides, 1], "padding": step.padding.upper()}
        values = _shifted(values, tf.quint8) if x.grid.signed else values
        pooled = tf.raw_ops.QuantizedMaxPool(input=values, min_input=0.0, max_input=1.0, **window).output
        return _shifted(pooled, tf.qint8) if x.grid.signed else pooled

    def border(self, step: Border, pixels: tf.Tensor, grid: Grid) -> tf.Tensor:
        return tf.bitcast(step.compute([tf.cast(pixels, tf.uint8)])[0], tf.quint8)

    def join(self, parts: list[tf.Tensor], grid: Grid) -> tf.Tensor:
        return tf.bitcast(tf.concat([tf.bitcast(part, tf.uint8) for part in parts], axis=3), _type_of(grid))


def _times(x: tf.Tensor, factors: np.ndarray) -> tf.Tensor:
    """By channel. Broadcasting along whole rows is several times faster than along a few channels."""
    height, width, channels = x.shape[1:]
    if channels > 4:
        return x * np.float32(factors)
    rows = tf.reshape(x, [-1, width * channels]) * np.tile(np.float32(factors), width)
    return tf.reshape(rows, [-1, height, width, channels])


def _snapped(x: tf.Tensor, grid: Grid) -> tf.Tensor:
    low, high = (np.float32(limit * grid.step) for limit in grid.limits)
    return tf.quantization.fake_quant_with_min_max_vars(x, low, high)


def _type_of(grid: Grid) -> tf.DType:
    return tf.qint8 if grid.signed else tf.quint8


def _list(**values: Any) -> AttrValue:
    return AttrValue(list=AttrValue.ListValue(**values))


def _shifted(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Signed bytes plus 128, or unsigned ones less 128."""
    return tf.bitcast(tf.bitwise.bitwise_xor(tf.bitcast(x, tf.uint8), 128), dtype)


def _moved(x: tf.Tensor, move: Any) -> tf.Tensor:
    """`move` rearranges whole pixels."""
    height, width, channels = x.shape[1:]
    if channels % WORD:
        return tf.bitcast(move(tf.bitcast(x, tf.uint8)), x.dtype)
    words = move(tf.bitcast(tf.reshape(x, [-1, height, width, channels // WORD, WORD]), tf.int64))
    return tf.reshape(tf.bitcast(words, x.dtype), [-1, *words.shape[1:3], channels])


def _with_margins(x: tf.Tensor, margins: Any) -> tf.Tensor:
    return x if margins == NO_MARGINS else _moved(x, lambda x: tf.pad(x, [(0, 0), *margins, (0, 0)]))


def _every(x: tf.Tensor, strides: tuple[int, int]) -> tf.Tensor:
    return _moved(x, lambda x: x[:, :: strides[0], :: strides[1]])


def _in_patches(x: tf.Tensor, weights: np.ndarray) -> tuple[tf.Tensor, np.ndarray]:
    """The input and kernel for the same result at stride 1, from 2x2 patches. oneDNN is slow on few channels."""
    sides = [(side - size) // 2 + (size + 1) // 2 for side, size in zip(x.shape[1:3], weights.shape[:2], strict=True)]
    x = _with_margins(x, tuple((0, max(2 * side - own, 0)) for side, own in zip(sides, x.shape[1:3], strict=True)))
    patches = tf.nn.space_to_depth(tf.bitcast(x, tf.uint8)[:, : 2 * sides[0], : 2 * sides[1]], 2)
    even = np.pad(weights, [(0, size % 2) for size in weights.shape[:2]] + [(0, 0)] * 2)
    height, width, channels, filters = even.shape
    split = even.reshape(height // 2, 2, width // 2, 2, channels, filters).swapaxes(1, 2)
    return tf.bitcast(patches, tf.quint8), split.reshape(height // 2, width // 2, 4 * channels, filters)
