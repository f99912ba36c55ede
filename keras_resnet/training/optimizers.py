"""The weight updates, each one fused kernel per tensor. Every replica applies them to its own copy."""

import tensorflow as tf

from keras_resnet.training.recipes import Recipe

ADAM_SQUARES_DECAY = 0.99
ADAM_VECTOR_SIZE = 0.2  # The typical size that is assumed for biases and batch normalisation.
ADAM_LEAST_SIZE = 1e-3  # So that a kernel of zeros can move.


def _zeros_like(weights: list[tf.Variable]) -> list[tf.Variable]:
    return [tf.Variable(tf.zeros(weight.shape), trainable=False) for weight in weights]


class Momentum:
    """The paper's update: v = momentum·v - rate·g, then w += v."""

    def __init__(self, weights: list[tf.Variable], recipe: Recipe) -> None:
        self.weights, self.recipe = weights, recipe
        self.state = _zeros_like(weights)

    def apply(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        for weight, velocity, gradient in zip(self.weights, self.state, gradients, strict=True):
            tf.raw_ops.ResourceApplyKerasMomentum(
                var=weight.handle,
                accum=velocity.handle,
                lr=rate,
                grad=gradient,
                momentum=self.recipe.momentum,
                use_nesterov=self.recipe.nesterov,
            )


class RelativeAdam:
    """Adam, with the rate as a share of each kernel's root mean square.

    Batch normalisation makes a kernel's size arbitrary, and released weights differ in it tenfold,
    so no absolute rate suits them all.
    """

    def __init__(self, weights: list[tf.Variable], recipe: Recipe) -> None:
        self.weights, self.recipe = weights, recipe
        self.means, self.squares = _zeros_like(weights), _zeros_like(weights)
        self.steps = tf.Variable(0.0, trainable=False)
        self.state = [*self.means, *self.squares, self.steps]

    def apply(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        steps = self.steps.assign_add(1.0)
        powers = {"beta1_power": self.recipe.momentum**steps, "beta2_power": ADAM_SQUARES_DECAY**steps}
        for weight, mean, square, gradient in zip(self.weights, self.means, self.squares, gradients, strict=True):
            size = tf.sqrt(tf.reduce_mean(tf.square(weight))) if weight.shape.rank > 1 else ADAM_VECTOR_SIZE
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=mean.handle,
                v=square.handle,
                lr=rate * tf.maximum(size, ADAM_LEAST_SIZE),
                beta1=self.recipe.momentum,
                beta2=ADAM_SQUARES_DECAY,
                epsilon=1e-8,
                grad=gradient,
                use_nesterov=self.recipe.nesterov,
                **powers,
            )


OPTIMIZERS: dict[str, type[Momentum | RelativeAdam]] = {"sgd": Momentum, "adam": RelativeAdam}
