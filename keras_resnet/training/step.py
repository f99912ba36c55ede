"""The training step. Each replica's forward and backward pass may be compiled by XLA; the
all-reduce and the update stay outside it, which is what makes that work under any strategy."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_resnet.models import inspection
from keras_resnet.training.execution import Execution
from keras_resnet.training.optimizers import OPTIMIZERS
from keras_resnet.training.recipes import Recipe

FIRST_LOSS_SCALE = 2.0**15
STEPS_TO_DOUBLE_SCALE = 2000


def graph_function(function: Callable[..., Any], xla: bool = False) -> Callable[..., Any]:
    return tf.function(function, jit_compile=xla or None, autograph=False)


def sum_over_replicas(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """In one message, because each all-reduce has a fixed cost."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return tensors
    total = context.all_reduce("SUM", tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0))
    parts = tf.split(total, [tensor.shape.num_elements() for tensor in tensors])
    return [tf.reshape(part, tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


class Learner:
    """A model, its optimizer's state and the step that advances both. Create it in the strategy's scope."""

    def __init__(self, model: keras.Model, recipe: Recipe, execution: Execution, class_weights: np.ndarray) -> None:
        self.model, self.recipe, self.execution = model, recipe, execution
        self.class_weights = class_weights.astype(np.float32)
        self.from_logits = inspection.puts_out_logits(model)
        self.weights = [weight.value for weight in model.trainable_weights]
        self.optimizer = OPTIMIZERS[recipe.optimizer](self.weights, recipe)
        self.loss_scale = tf.Variable(FIRST_LOSS_SCALE, trainable=False)
        self.steps_since_overflow = tf.Variable(0.0, trainable=False)
        self.scales_loss = execution.precision == "float16"

        head = {id(weight) for weight in inspection.head_of(model).weights}
        body = [weight for weight in model.trainable_weights if id(weight) not in head and recipe.keep_start]
        self._start = [(weight.value, weight.numpy()) for weight in body]

        run = execution.strategy.run
        differentiate = graph_function(self._differentiate, xla=True) if execution.xla else self._differentiate
        # Given a tf.function itself, `run` would compile all replicas into one XLA program, which fails.
        self._gradients = graph_function(
            lambda *batch: run(lambda *part: differentiate(*part), tuple(map(execution.share, batch)))
        )
        self._add = graph_function(lambda *parts: run(lambda a, b: list(map(tf.add, a, b)), parts))
        self._apply = graph_function(lambda *arguments: execution.first(run(self._update, arguments)))
        # In one graph, the parts of an accumulated batch could all be in memory at once.
        self.step = graph_function(self._step) if execution.accumulate == 1 else self._step

    @property
    def state(self) -> list[tf.Variable]:
        """All that a checkpoint must hold."""
        variables = [variable.value for variable in self.model.variables]
        return [*variables, *self.optimizer.state, self.loss_scale, self.steps_since_overflow]

    def blend_with_start(self) -> None:
        """Weights between the pretrained and the fine-tuned ones generalise better (Wortsman et al. 2022)."""
        for weight, start in self._start:
            weight.assign(weight.numpy() + self.recipe.keep_start * (start - weight.numpy()))

    def _step(self, images: tf.Tensor, labels: tf.Tensor, rate: tf.Tensor, votes: tf.Tensor) -> tf.Tensor:
        """Train on this worker's batch. Gives the global batch's loss and top-1, then `votes` summed
        over all replicas, by which workers agree on things without another message."""
        parts = self.execution.accumulate
        sums = None
        for batch in zip(tf.split(images, parts), tf.split(labels, parts), strict=True):
            gradients = self._gradients(*batch)
            sums = gradients if sums is None else self._add(sums, gradients)
        return self._apply(sums, rate, votes)

    def _differentiate(self, images: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
        """This part's contribution to the global batch's gradients and, last, to its loss and top-1."""
        recipe = self.recipe
        targets = labels if labels.dtype.is_floating else tf.one_hot(labels, len(self.class_weights))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.weights)
            scores = self.model(tf.cast(images, tf.float32), training=True)
            losses = keras.losses.categorical_crossentropy(targets, scores, self.from_logits, recipe.label_smoothing)
            losses *= tf.linalg.matvec(targets, self.class_weights)
            loss = tf.reduce_sum(losses + sum(self.model.losses)) / recipe.batch_size
            scaled = loss * self.loss_scale if self.scales_loss else loss
        gradients = tape.gradient(scaled, self.weights, unconnected_gradients="zero")
        correct = tf.cast(tf.equal(tf.argmax(scores, axis=1), tf.argmax(targets, axis=1)), tf.float32)
        return [*gradients, tf.stack([loss, tf.reduce_sum(correct) / recipe.batch_size])]

    def _update(self, sums: list[tf.Tensor], rate: tf.Tensor, votes: tf.Tensor) -> tf.Tensor:
        *gradients, figures, votes = sum_over_replicas([*sums, votes])
        if self.scales_loss:
            self._descend_unless_overflowed([gradient / self.loss_scale for gradient in gradients], rate)
        else:
            self.optimizer.apply(gradients, rate)
        return tf.concat([figures, votes], axis=0)

    def _descend_unless_overflowed(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(gradient)) for gradient in gradients])
        tf.cond(finite, lambda: self.optimizer.apply(gradients, rate), lambda: None)
        streak = tf.where(finite, self.steps_since_overflow + 1, 0.0)
        factor = tf.where(finite, tf.where(streak >= STEPS_TO_DOUBLE_SCALE, 2.0, 1.0), 0.5)
        self.loss_scale.assign(tf.maximum(self.loss_scale * factor, 1.0))
        self.steps_since_overflow.assign(streak % STEPS_TO_DOUBLE_SCALE)
