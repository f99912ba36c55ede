"""A model's inference pass, rewritten into fewer and cheaper ops that compute the same function.

Each batch normalisation goes into the convolution before it, and pixels
that a later stride would throw away are never computed.
"""

import collections
import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from keras_resnet.models.batch_norm import FusedBatchNormalization
from keras_resnet.models.convolution import is_plain_convolution

NORMS = (layers.BatchNormalization, FusedBatchNormalization)
POINTWISE = (*NORMS, layers.ReLU, layers.Identity, layers.Add)

Kernels = list[tf.Variable] | None
Node = Any  # One call of a layer in a functional graph. Keras has no public name for it.


def run_folded(
    model: keras.Model, inputs: list[tf.Tensor], seen: dict[int, tf.Tensor], kernels: Kernels = None
) -> list[tf.Tensor]:
    """The model's outputs in inference mode. `seen` gets each layer's input, by the layer's id.

    Folded kernels become variables, which `kernels` keeps alive. Without that list they are constants of the graph,
    which stay in their fastest layout but take seconds to start.
    """
    graph = model._functional if isinstance(model, keras.Sequential) else model
    levels = sorted(graph._nodes_by_depth.items(), reverse=True)
    nodes = [node for _, level in levels for node in level if not node.is_input]
    readers: dict[int, list[Node]] = collections.defaultdict(list)
    for node in nodes:
        for tensor in node.input_tensors:
            readers[id(tensor)].append(node)
    for tensor in graph.outputs:
        readers[id(tensor)].append(None)
    halved = _needed_at_even_pixels(nodes, readers)

    values = {id(symbol): value for symbol, value in zip(graph.inputs, inputs, strict=True)}
    absorbed = set()
    for node in nodes:
        layer, output = node.operation, id(node.outputs[0])
        arguments = {id(tensor): values[id(tensor)] for tensor in node.input_tensors}
        first = id(node.input_tensors[0])
        seen[id(layer)] = arguments[first]
        if is_plain_convolution(layer):
            norm, *others = readers[output]
            if others or norm is None or not _is_norm(norm.operation):
                norm = None
            absorbed.add(norm)
            strides = (1, 1) if first in halved else (2, 2) if output in halved else layer.strides
            results = _convolve(arguments[first], layer, norm and norm.operation, strides, kernels)
        elif node in absorbed:
            results = arguments[first]
        else:
            if output in halved:
                arguments = {key: x if key in halved else _even_pixels(x) for key, x in arguments.items()}
            results = _call(node, arguments, seen, kernels)
        values.update(zip(map(id, node.outputs), keras.tree.flatten(results), strict=True))
    return [values[id(symbol)] for symbol in graph.outputs]


def _needed_at_even_pixels(nodes: list[Node], readers: dict[int, list[Node]]) -> set[int]:
    """The tensors that only stride-2 1x1 convolutions ever look at: the end of each v1 stage."""
    halved: set[int] = set()

    def reads_even_pixels(node: Node) -> bool:
        if node is None:
            return False
        layer, is_halved = node.operation, id(node.outputs[0]) in halved
        if is_plain_convolution(layer):
            return layer.kernel_size == (1, 1) and (layer.strides == (2, 2) or is_halved)
        return is_halved

    for node in reversed(nodes):
        layer, output = node.operation, id(node.outputs[0])
        if is_plain_convolution(layer):
            centred = layer.kernel_size == (1, 1) or (layer.kernel_size == (3, 3) and layer.padding == "same")
            can_halve = centred and layer.strides == (1, 1)
        else:
            can_halve = type(layer) in POINTWISE and _same_shapes(node)
        if can_halve and all(map(reads_even_pixels, readers[output])):
            halved.add(output)
    return halved


def _same_shapes(node: Node) -> bool:
    return all(tensor.shape == node.outputs[0].shape for tensor in node.input_tensors)


def _is_norm(layer: Any) -> bool:
    return type(layer) in NORMS and layer.axis == -1


def _array(variable: Any) -> np.ndarray:
    return np.asarray(variable.numpy(), np.float64)


def _scale_and_shift(norm: layers.BatchNormalization) -> tuple[np.ndarray, np.ndarray]:
    scale = (_array(norm.gamma) if norm.scale else 1) / np.sqrt(_array(norm.moving_variance) + norm.epsilon)
    return scale, (_array(norm.beta) if norm.center else 0) - _array(norm.moving_mean) * scale


def _constant(values: np.ndarray, like: tf.Tensor) -> tf.Tensor:
    return tf.constant(values.astype(like.dtype.as_numpy_dtype))


def _convolve(x: tf.Tensor, conv: layers.Conv2D, norm: Any, strides: tuple[int, int], kernels: Kernels) -> tf.Tensor:
    x, padding = tf.cast(x, conv.compute_dtype), conv.padding.upper()
    with tf.init_scope():
        kernel, bias = conv.kernel.numpy(), _array(conv.bias) if conv.use_bias else np.zeros(conv.filters)
        if norm:
            scale, shift = _scale_and_shift(norm)
            kernel, bias = kernel * np.float32(scale), bias * scale + shift
        if kernels is not None:  # Given a tf.Variable, tf.function would trace everything a second time.
            kernels.append(ResourceVariable(tf.cast(kernel, x.dtype), trainable=False))
    if strides != conv.strides and conv.kernel_size == (3, 3):
        x, padding = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), "VALID"
    # In this form, TensorFlow fuses the bias, and the addition and ReLU after it, into one kernel.
    return tf.nn.bias_add(
        tf.nn.conv2d(x, _constant(kernel, x) if kernels is None else kernels[-1], strides, padding), _constant(bias, x)
    )


def _even_pixels(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 1, 2, "VALID")


def _call(node: Node, arguments: dict[int, tf.Tensor], seen: dict[int, tf.Tensor], kernels: Kernels) -> Any:
    layer = node.operation
    tensors = [arguments[id(tensor)] for tensor in node.input_tensors]
    if hasattr(layer, "_nodes_by_depth") or getattr(layer, "_functional", None):
        return run_folded(layer, tensors, seen, kernels)
    if _is_norm(layer):
        with tf.init_scope():
            scale, shift = _scale_and_shift(layer)
        return tensors[0] * _constant(scale, tensors[0]) + _constant(shift, tensors[0])
    args, kwargs = node.arguments.fill_in(arguments)
    if isinstance(layer, keras.Layer) and "training" in inspect.signature(layer.call).parameters:
        kwargs["training"] = False
    variables = getattr(layer, "variables", [])
    with tf.init_scope():
        arrays = [variable.numpy() for variable in variables]
    with keras.StatelessScope(list(zip(variables, map(tf.constant, arrays), strict=True))):
        return layer(*args, **kwargs)
