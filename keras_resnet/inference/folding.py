"""A model's inference pass, rewritten as a flat list of fewer and cheaper steps that compute the same function.

A convolution takes in the padding before it and the batch normalisation, addition and ReLU after it. Pixels that a
later stride would throw away are never computed.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import keras
from keras import layers

from keras_resnet.inference.steps import NO_MARGINS, Call, Convolution, MaxPool, Program, Step, Window, is_norm
from keras_resnet.models.convolution import is_plain_convolution

POINTWISE = (layers.ReLU, layers.Identity, layers.Add)


def fold(model: keras.Model, head: keras.Layer) -> Program:
    """The head stays a layer, so that its input can be watched."""
    numbers = itertools.count(1)
    calls: list[Call] = []
    (output,) = _flatten(model, [0], calls, numbers)
    steps = [_as_step(call) if call.layer is not head else call for call in calls]
    steps = _fuse(list(_halve(steps, output, numbers)), output)
    return Program(steps, output)


def _flatten(model: Any, sources: list[int], calls: list[Call], numbers: Iterator[int]) -> list[int]:
    """Add the model's calls, with nested models opened, and give the numbers of its outputs."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    known = dict(zip(map(id, graph.inputs), sources, strict=True))
    for _, level in sorted(graph._nodes_by_depth.items(), reverse=True):
        for node in (node for node in level if not node.is_input):
            layer, read = node.operation, [known[id(tensor)] for tensor in node.input_tensors]
            if hasattr(layer, "_nodes_by_depth") or getattr(layer, "_functional", None):
                written = _flatten(layer, read, calls, numbers)
            else:
                written = [next(numbers) for _ in node.outputs]
                calls.append(Call(read, written, node))
            known.update(zip(map(id, node.outputs), written, strict=True))
    return [known[id(tensor)] for tensor in graph.outputs]


def _as_step(call: Call) -> Step:
    layer = call.layer
    if is_plain_convolution(layer):
        return Convolution(call.sources, call.targets, layer.kernel_size, layer.strides, layer.padding, layer=layer)
    if type(layer) is layers.MaxPooling2D:
        return MaxPool(call.sources, call.targets, layer.pool_size, layer.strides, layer.padding)
    return call


def _readers(steps: list[Step], output: int) -> dict[int, list[Any]]:
    """For each value, the steps that read it. None stands for the caller."""
    readers: dict[int, list[Any]] = collections.defaultdict(list, {output: [None]})
    for step in steps:
        for source in step.sources:
            readers[source].append(step)
    return readers


def _halve(steps: list[Step], output: int, numbers: Iterator[int]) -> Iterator[Step]:
    halved = _needed_at_even_pixels(steps, _readers(steps, output))
    for step in steps:
        is_halved = step.targets[0] in halved
        if isinstance(step, Convolution) and step.sources[0] in halved:
            step.strides = (1, 1)
        elif isinstance(step, Convolution) and is_halved:
            step.strides, step.padding, step.margins = (2, 2), "valid", ((step.size[0] // 2,) * 2,) * 2
        elif is_halved:
            for place, source in enumerate(step.sources):
                if source not in halved:
                    step.sources[place] = next(numbers)
                    yield MaxPool([source], [step.sources[place]], (1, 1), (2, 2), "valid")
        yield step


def _needed_at_even_pixels(steps: list[Step], readers: dict[int, list[Any]]) -> set[int]:
    """The values that only stride-2 1x1 convolutions ever look at: the end of each v1 stage."""
    halved: set[int] = set()

    def reads_even_pixels(step: Step | None) -> bool:
        if isinstance(step, Convolution):
            return step.size == (1, 1) and (step.strides == (2, 2) or step.targets[0] in halved)
        return step is not None and step.targets[0] in halved

    for step in reversed(steps):
        if isinstance(step, Convolution):
            centred = step.size == (1, 1) or (step.size == (3, 3) and step.padding == "same")
            can_halve = centred and step.strides == (1, 1)
        else:
            can_halve = isinstance(step, Call) and (type(step.layer) in POINTWISE or is_norm(step.layer))
            can_halve = can_halve and isinstance(step, Call) and step.keeps_shape
        if can_halve and all(map(reads_even_pixels, readers[step.targets[0]])):
            halved.add(step.targets[0])
    return halved


def _fuse(steps: list[Step], output: int) -> list[Step]:
    """A fused step stands where the last of its parts stood."""
    readers = _readers(steps, output)
    made: dict[int, Step] = {}  # The steps so far, in order, by their first target.

    def only_for_this(value: int) -> Any:
        return made.get(value) if len(readers[value]) == 1 else None

    def open_convolution(value: int) -> Convolution | None:
        step = only_for_this(value)
        return step if isinstance(step, Convolution) and not step.relu else None

    def extended(convolution: Convolution, by: Step, **changes: Any) -> Convolution:
        del made[convolution.targets[0]]
        return dataclasses.replace(convolution, targets=by.targets, **changes)

    step: Any
    for step in steps:
        before, convolution = only_for_this(step.sources[0]), open_convolution(step.sources[0])
        if isinstance(step, Window):
            if _is(before, layers.ZeroPadding2D) and step.padding == "valid" and step.margins == NO_MARGINS:
                del made[step.sources[0]]
                step.sources, step.margins = before.sources, before.layer.padding
        elif convolution and is_norm(step.layer) and convolution.norm is None:
            step = extended(convolution, step, norm=step.layer)
        elif convolution and _is_relu(step.layer):
            step = extended(convolution, step, relu=True)
        elif _is_relu(step.layer) and _is(before, layers.Add) and len(before.sources) == 2 and before.keeps_shape:
            for summand, branch in (before.sources, before.sources[::-1]):
                convolution = open_convolution(branch)
                if convolution and _is_spent_before(summand, convolution, made, len(readers[summand]) - 1):
                    del made[step.sources[0]]
                    step = extended(convolution, step, sources=[convolution.sources[0], summand], relu=True)
                    break
        made[step.targets[0]] = step
    return list(made.values())


def _is_spent_before(value: int, convolution: Convolution, made: dict[int, Step], readers: int) -> bool:
    """Whether its other readers all lead up to the convolution, which in int8 writes its result over the value."""
    waiting, passed = list(convolution.sources), set()
    while waiting and readers:
        source = waiting.pop()
        if source != value and source not in passed and source in made:
            passed.add(source)
            readers -= made[source].sources.count(value)
            waiting += made[source].sources
    return not readers


def _is(step: Step | None, kind: type) -> bool:
    return isinstance(step, Call) and type(step.layer) is kind


def _is_relu(layer: Any) -> bool:
    if type(layer) is layers.Activation:
        return layer.activation is keras.activations.relu
    return type(layer) is layers.ReLU and (layer.max_value, layer.negative_slope, layer.threshold) == (None, 0, 0)
