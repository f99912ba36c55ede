"""The steps of a folded model, and their arithmetic in floating point. Values are known by number; 0 is the input."""

import dataclasses
import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from keras_resnet.models.batch_norm import FusedBatchNormalization

Pair = tuple[int, int]
NO_MARGINS = ((0, 0), (0, 0))


@dataclasses.dataclass(eq=False)
class Step:
    sources: list[int]
    targets: list[int]

    def compute(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class Call(Step):
    """A layer, run as it is."""

    node: Any  # One call of a layer in a functional graph. Keras has no public name for it.

    @property
    def layer(self) -> Any:
        return self.node.operation

    @property
    def keeps_shape(self) -> bool:
        return all(tensor.shape == self.node.outputs[0].shape for tensor in self.node.input_tensors)

    def compute(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        layer, node = self.layer, self.node
        if is_norm(layer):
            scale, shift = (_constant(values, inputs[0].dtype) for values in _scale_and_shift(layer))
            return [inputs[0] * scale + shift]
        args, kwargs = node.arguments.fill_in(dict(zip(map(id, node.input_tensors), inputs, strict=True)))
        if isinstance(layer, keras.Layer) and "training" in inspect.signature(layer.call).parameters:
            kwargs["training"] = False
        variables = getattr(layer, "variables", [])
        with tf.init_scope():
            arrays = [variable.numpy() for variable in variables]
        with keras.StatelessScope(list(zip(variables, map(tf.constant, arrays), strict=True))):
            return keras.tree.flatten(layer(*args, **kwargs))


@dataclasses.dataclass(eq=False)
class Window(Step):
    size: Pair
    strides: Pair
    padding: str  # "same" or "valid".
    margins: tuple[Pair, Pair] = NO_MARGINS  # Of zeros, added first.


class MaxPool(Window):
    def compute(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        return [tf.nn.max_pool2d(padded(self, inputs[0]), self.size, self.strides, self.padding.upper())]


@dataclasses.dataclass(eq=False)
class Convolution(Window):
    """A second source is added to the result, before the ReLU."""

    layer: Any = None
    norm: Any = None
    relu: bool = False
    arrays: tuple[np.ndarray, np.ndarray] | None = None  # In place of those two layers' weights.

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and the bias, with the normalisation in them."""
        if self.arrays:
            return self.arrays
        layer = self.layer
        with tf.init_scope():
            kernel, bias = layer.kernel.numpy(), _array(layer.bias) if layer.use_bias else np.zeros(layer.filters)
        scale, shift = _scale_and_shift(self.norm) if self.norm else (1, 0)
        return kernel * np.float32(scale), bias * scale + shift


class Arithmetic:
    """Runs steps with TensorFlow's own ops. Kernels are constants of the graph, which stay in their fastest layout
    but take seconds to start."""

    part_pixels = 4 * 224**2  # How much of a batch to run at a time on a CPU.

    def run(self, step: Step, inputs: list[Any]) -> list[Any]:
        inputs = [self.as_float(value) for value in inputs]
        if isinstance(step, Convolution):
            x = tf.cast(inputs[0], step.layer.compute_dtype)
            return [finish(step, self.convolution(step, x), *inputs[1:])]
        return step.compute(inputs)

    def run_all(self, program: "Program", images: tf.Tensor) -> tf.Tensor:
        values = {0: images}
        last_readers = {source: step for step in program.steps for source in step.sources}
        for step in program.steps:
            values.update(zip(step.targets, self.run(step, [values[source] for source in step.sources]), strict=True))
            for source in set(step.sources):
                if last_readers[source] is step:
                    del values[source]
        return self.as_float(values[program.output])

    def variables(self) -> list[tf.Variable]:
        """Those that tracing has made, which a SavedModel must hold."""
        return []

    def as_float(self, value: Any) -> tf.Tensor:
        return value

    def convolution(self, step: Convolution, x: tf.Tensor) -> tf.Tensor:
        return convolve(step, x, *(_constant(array, x.dtype) for array in step.weights()))


class WithVariables(Arithmetic):
    """Kernels are variables, which a graph neither copies nor optimises.

    `may_stall` says that the graph may run on a CPU that stalls on single images. There, 3D convolutions do not.
    """

    part_pixels = 8 * 224**2  # Each part lays the kernels out anew.

    def __init__(self, may_stall: bool) -> None:
        self.may_stall = may_stall
        self.kept: dict[Convolution, tuple[tf.Variable, np.ndarray]] = {}

    def variables(self) -> list[tf.Variable]:
        return [kernel for kernel, _ in self.kept.values()]

    def convolution(self, step: Convolution, x: tf.Tensor) -> tf.Tensor:
        if step not in self.kept:
            kernel, bias = step.weights()
            self.kept[step] = variable_of(kernel, x.dtype), bias
        variable, shift = self.kept[step][0], _constant(self.kept[step][1], x.dtype)
        if not self.may_stall or x.dtype != tf.float32 or step.layer.groups > 1:
            return convolve(step, x, variable, shift)
        volumes, filters = tf.expand_dims(padded(step, x), 1), tf.expand_dims(variable, 0)
        result = tf.nn.conv3d(volumes, filters, [1, 1, *step.strides, 1], step.padding.upper())
        return tf.squeeze(tf.nn.bias_add(result, shift), 1)


@dataclasses.dataclass(frozen=True)
class Program:
    steps: list[Step]
    output: int


def variable_of(values: np.ndarray, dtype: tf.DType) -> tf.Variable:
    with tf.init_scope():  # Given a tf.Variable, tf.function would trace everything a second time.
        return ResourceVariable(tf.cast(values, dtype), trainable=False)


def padded(step: Window, x: tf.Tensor) -> tf.Tensor:
    return x if step.margins == NO_MARGINS else tf.pad(x, [(0, 0), *step.margins, (0, 0)])


def margins_of(step: Window, shape: Any) -> Any:
    """All the zeros around an input of that shape."""
    if step.padding == "valid":
        return step.margins
    sides = zip(shape[1:3], step.size, step.strides, strict=True)
    totals = (max(size - (side % stride or stride), 0) for side, size, stride in sides)
    return tuple((total // 2, total - total // 2) for total in totals)


def convolve(step: Convolution, x: tf.Tensor, kernel: Any, bias: Any) -> tf.Tensor:
    # In this form, TensorFlow fuses the bias, and the addition and ReLU after it, into one kernel.
    return tf.nn.bias_add(tf.nn.conv2d(padded(step, x), kernel, step.strides, step.padding.upper()), bias)


def finish(step: Convolution, x: tf.Tensor, summand: tf.Tensor | None = None) -> tf.Tensor:
    x = x if summand is None else tf.cast(summand, x.dtype) + x
    return tf.nn.relu(x) if step.relu else x


def is_norm(layer: Any) -> bool:
    return type(layer) in (keras.layers.BatchNormalization, FusedBatchNormalization) and layer.axis == -1


def _scale_and_shift(norm: keras.layers.BatchNormalization) -> tuple[np.ndarray, np.ndarray]:
    with tf.init_scope():
        scale = (_array(norm.gamma) if norm.scale else 1) / np.sqrt(_array(norm.moving_variance) + norm.epsilon)
        return scale, (_array(norm.beta) if norm.center else 0) - _array(norm.moving_mean) * scale


def _array(variable: Any) -> np.ndarray:
    return np.asarray(variable.numpy(), np.float64)


def _constant(values: np.ndarray, dtype: tf.DType) -> tf.Tensor:
    return tf.constant(values.astype(dtype.as_numpy_dtype, copy=False))
