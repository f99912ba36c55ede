"""The training step. XLA may compile each replica's gradients and its update. The all-reduce between them stays
outside, which is what makes that work under any strategy."""

import collections
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_resnet.architecture import PARTNER
from keras_resnet.data.pipeline import Batch, finish_on_device
from keras_resnet.errors import InputError, some
from keras_resnet.models.anatomy import Anatomy, run_model
from keras_resnet.models.overrides import computing_in, overriding
from keras_resnet.models.walking import layers_of
from keras_resnet.runs.recipes import Recipe
from keras_resnet.training.objective import Objective
from keras_resnet.training.optimizers import OPTIMIZERS
from keras_resnet.training.strategies import Execution

VOTES = 2  # To stop, and to save.
FIRST_LOSS_SCALE = 2.0**15
STEPS_TO_DOUBLE_SCALE = 2000


def graph_function(function: Callable[..., Any], xla: bool = False) -> Callable[..., Any]:
    return tf.function(function, jit_compile=xla or None, autograph=False)


def sum_over_replicas(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """In one message, because each all-reduce has a fixed cost."""
    if tf.distribute.get_replica_context().num_replicas_in_sync == 1:
        return tensors
    return _unpacked(_summed(_packed(tensors)), [tensor.shape for tensor in tensors])


def _summed(vector: tf.Tensor) -> tf.Tensor:
    # A collective needs its input's device, which a function's argument does not have.
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(vector))


def _packed(tensors: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)


def _unpacked(vector: tf.Tensor, shapes: list[tf.TensorShape]) -> list[tf.Tensor]:
    return list(map(tf.reshape, tf.split(vector, [shape.num_elements() for shape in shapes]), shapes))


def _stable_paths(variables: list[keras.Variable]) -> dict[int, str]:
    """Each variable's layer and name, by its id. Keras's automatic numbers differ from one start to the next."""
    counts: collections.Counter[str] = collections.Counter()
    paths = {}
    for variable in variables:
        path = "/".join(re.sub(r"_\d+$", "", part) for part in variable.path.split("/")[-2:])
        paths[id(variable)] = f"{path}#{counts[path]}" if counts[path] else path
        counts[path] += 1
    return paths


class Learner:
    """A model, its optimizer's state and the step that advances both. Create it while the model is distributed."""

    def __init__(self, anatomy: Anatomy, objective: Objective, recipe: Recipe, execution: Execution) -> None:
        self.anatomy, self.objective, self.recipe, self.execution = anatomy, objective, recipe, execution
        self.model = model = anatomy.model
        self.norms = layers_of(model, keras.layers.BatchNormalization)
        numbers = range(1, recipe.frozen_stages + 1)
        stages = tuple(f"{prefix}conv{stage}_" for prefix in ("", PARTNER) for stage in numbers)
        self.frozen = [layer for layer in layers_of(model, keras.Layer) if layer.name.startswith(stages)]
        self.frozen += self.norms if recipe.freeze_bn else []
        fixed = {id(weight) for layer in self.frozen for weight in layer.weights}
        fixed |= {id(norm.gamma) for norm in self.norms if recipe.optimizer == "unit-muon"}  # They stay at one.
        trained = [weight for weight in model.trainable_weights if id(weight) not in fixed]
        self.weights = [weight.value for weight in trained]
        with execution.strategy.scope():
            self.optimizer = OPTIMIZERS[recipe.optimizer](self.weights, recipe)
            self.loss_scale = tf.Variable(FIRST_LOSS_SCALE, trainable=False)
            self.steps_since_overflow = tf.Variable(0.0, trainable=False)
        self.scales_loss = execution.precision == "float16"

        names = _stable_paths(model.variables)
        slots = self.optimizer.state_names([names[id(weight)] for weight in trained])
        # All that changes in training.
        self.state = {f"model/{names[id(variable)]}": variable.value for variable in model.variables}
        self.state |= {f"optimizer/{name}": slot for name, slot in zip(slots, self.optimizer.state, strict=True)}
        self.state |= {"loss_scale": self.loss_scale, "steps_since_overflow": self.steps_since_overflow}
        head = {id(weight) for weight in anatomy.head.weights}
        body = [weight for weight in trained if id(weight) not in head and recipe.keep_start]
        self._start = {names[id(weight)]: weight.numpy() for weight in body}

        # The head puts out the user's units, and the optimizer sees it in standard ones: (offset, scale) by place.
        self._units: dict[int, tuple[Any, Any]] = {}
        if (units := objective.task.standard_units()) and anatomy.can_probe(objective.task):
            places = (place for place, weight in enumerate(trained) if id(weight) in head)
            self._units = {place: (units[0] * (trained[place].ndim == 1), units[1]) for place in places}

        differentiate, update = self.compiled(self._differentiate), self.compiled(self._update)
        add = self.compiled(lambda sums, more: tf.nest.map_structure(tf.add, sums, more))
        self._packs = execution.replicas > 1  # One vector is one message.
        self._gradients, self._add = self.on_replicas(differentiate), self.on_replicas(add)
        self._apply = self.on_replicas(lambda sums, rate: update(_summed(sums) if self._packs else sums, rate))
        # In one graph, the parts of an accumulated batch could all be in memory at once.
        self.step = graph_function(self._step) if execution.accumulate == 1 else self._step

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self.execution.xla:
            return function
        compiled = graph_function(function, xla=True)
        # Given a tf.function itself, `run` would compile all replicas into one XLA program, which fails.
        return lambda *arguments: compiled(*arguments)

    def on_replicas(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            with self._as_in_training():
                return self.execution.strategy.run(function, arguments)

        return graph_function(run)

    @contextlib.contextmanager
    def _as_in_training(self) -> Iterator[None]:
        """Only while a graph is traced, so that callbacks see and save the model as it was given."""
        with (
            computing_in(self.model, self.execution.precision),
            overriding(self.frozen, "_trainable", False),  # The public setter would also reset each variable's flag.
            overriding(self.norms, "synchronized", self.execution.sync_bn),
        ):
            yield

    def arrays(self) -> dict[str, np.ndarray]:
        """All that a checkpoint must hold."""
        start = {f"start/{name}": array for name, array in self._start.items()}
        return {name: variable.numpy() for name, variable in self.state.items()} | start

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        if missing := [name for name in self.state if name not in arrays]:
            raise InputError(f"The checkpoint lacks {some(missing, 3)}. Pass the model that the run began with.")
        for name, variable in self.state.items():
            variable.assign(arrays[name])
        self._start = {name: arrays.get(f"start/{name}", array) for name, array in self._start.items()}

    def blend_with_start(self) -> None:
        """Weights between the pretrained and the fine-tuned ones generalise better (Wortsman et al. 2022)."""
        for name, start in self._start.items():
            weight = self.state[f"model/{name}"]
            weight.assign(weight.numpy() + self.recipe.keep_start * (start - weight.numpy()))

    def _step(self, parts: list[Batch], rate: tf.Tensor, votes: tf.Tensor) -> tf.Tensor:
        """Train on this worker's batch. Gives the global batch's loss and figure, then `votes` summed
        over all replicas, by which workers agree on things without another message."""
        sums = None
        for part in parts:
            gradients = self._gradients(part, votes)
            sums = gradients if sums is None else self._add(sums, gradients)
        return self.execution.first(self._apply(sums, rate))

    def _differentiate(self, part: Batch, votes: tf.Tensor) -> Any:
        """This part's contribution to the global batch's gradients and, last, to its loss, figure and votes."""
        images, targets = finish_on_device(self.objective.task, *part)
        objective, batch_size = self.objective, self.recipe.batch_size
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.weights)
            outputs = run_model(self.model, images, training=True)
            penalties = sum(tf.cast(penalty, tf.float32) for penalty in self.model.losses)
            loss = tf.reduce_sum(objective.losses(targets, outputs) + penalties) / batch_size
            scaled = loss * objective.gradient_scale * (self.loss_scale if self.scales_loss else 1.0)
        gradients = tape.gradient(scaled, self.weights, unconnected_gradients="zero")
        figure = tf.reduce_sum(objective.figures(targets, outputs)) / batch_size
        sums = [*map(tf.convert_to_tensor, gradients), tf.concat([tf.stack([loss, figure]), votes], axis=0)]
        return _packed(sums) if self._packs else sums

    def _update(self, sums: Any, rate: tf.Tensor) -> tf.Tensor:
        shapes = [*(weight.shape for weight in self.weights), tf.TensorShape([2 + VOTES])]
        *gradients, figures = _unpacked(sums, shapes) if self._packs else sums
        if self.scales_loss:
            self._descend_unless_overflowed([gradient / self.loss_scale for gradient in gradients], rate)
        else:
            self._descend(gradients, rate)
        return figures

    def _descend(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        gradients = list(gradients)
        for place, (offset, scale) in self._units.items():
            self.weights[place].assign((self.weights[place] - offset) / scale)
            gradients[place] *= scale
        self.optimizer.apply(gradients, rate)
        for place, (offset, scale) in self._units.items():
            self.weights[place].assign(self.weights[place] * scale + offset)

    def _descend_unless_overflowed(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(gradient)) for gradient in gradients])
        tf.cond(finite, lambda: self._descend(gradients, rate), lambda: None)
        streak = tf.where(finite, self.steps_since_overflow + 1, 0.0)
        factor = tf.where(finite, tf.where(streak >= STEPS_TO_DOUBLE_SCALE, 2.0, 1.0), 0.5)
        self.loss_scale.assign(tf.maximum(self.loss_scale * factor, 1.0))
        self.steps_since_overflow.assign(streak % STEPS_TO_DOUBLE_SCALE)
