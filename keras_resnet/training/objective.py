"""What a run minimises: the task's loss, or the user's."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_resnet.errors import InputError, first_line
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.models.losses import Loss, as_loss, compiled_loss, wants_probabilities
from keras_resnet.runs.config import RunConfig

BASELINE_IMAGES = 10_000


class Objective:
    def __init__(self, config: RunConfig, anatomy: Anatomy, targets: np.ndarray, loss: Any = None) -> None:
        """`targets` are the training set's. Without a `loss`, the model's compiled one is used, or else the task's."""
        self.task, self.anatomy, self.smoothing = config.task, anatomy, config.recipe.label_smoothing
        self.weights = self.task.loss_weights(targets, config.recipe.balance_classes, config.class_weight)
        self.own_loss = as_loss(loss) or compiled_loss(anatomy.model)
        self.takes_class_numbers = False
        self.gradient_scale = 1.0
        if self.own_loss is not None:
            self._adapt_to(self.own_loss, targets)

    def losses(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """For each image."""
        dense = self.task.dense(targets)
        if self.own_loss is None:
            return self.task.loss(dense, outputs, self.anatomy.ending, self.smoothing, self.weights)
        truth = (
            tf.cast(tf.argmax(dense, axis=1), tf.float32)
            if self.takes_class_numbers
            else dense[:, -outputs.shape[-1] :]
        )
        # A Keras loss's `call` is the part before it takes the mean.
        losses = tf.cast(
            (self.own_loss.call if isinstance(self.own_loss, keras.Loss) else self.own_loss)(truth, outputs), tf.float32
        )
        each = tf.reduce_mean(losses, list(range(1, losses.shape.rank))) * tf.ones_like(outputs[:, 0])
        return each if (self.weights == 1).all() else each * self.task.image_weights(dense, self.weights)

    def figures(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """The task's running figure for each image."""
        return self.task.running(self.task.dense(targets), self.task.answers(outputs, self.anatomy.ending))

    def _adapt_to(self, loss: Loss, targets: np.ndarray) -> None:
        units = self.anatomy.units
        if wants_probabilities(loss) and self.anatomy.ending in ("linear", "log_softmax"):
            raise InputError(
                f"The loss takes probabilities, and the model gives logits. Pass from_logits=True to the loss, "
                f"or end the model in {self.task.activation}."
            )
        # Not as many rows as outputs, so that targets in the wrong form cannot broadcast.
        trial = targets[np.arange(4 if units == 3 else 3) % len(targets)]
        outputs = tf.fill([len(trial), units], 1 / (units + 1))
        for self.takes_class_numbers in (True, False) if targets.ndim == 1 and units > 1 else (False,):
            try:
                self.losses(trial, outputs)
                break
            except InputError:
                raise
            except Exception as error:  # Whatever the user's function raises.
                failure = error
        else:
            raise InputError(
                f"The loss fails on this task's targets and outputs of shape {outputs.shape}: {first_line(failure)} "
                "It must take (targets, outputs), as in Keras."
            ) from failure
        if (standard := self.task.standard_units()) is not None:
            # In the user's units a loss can have any size. A constant factor gives it the size that rates expect.
            some_targets = targets[:: -(-len(targets) // BASELINE_IMAGES)]
            baseline = float(np.mean(self.losses(some_targets, tf.constant(standard[0] + 0 * some_targets))))
            self.gradient_scale = 0.5 / baseline if 0 < baseline < np.inf else 1.0
