"""The weight updates. Every replica applies them to its own copy."""

import collections
from collections.abc import Sequence

import tensorflow as tf

from keras_resnet.runs.recipes import Recipe

ADAM_SQUARES_DECAY = 0.99
ADAM_VECTOR_SIZE = 0.2  # The typical size that is assumed for biases and batch normalisation.
ADAM_LEAST_SIZE = 1e-3  # So that a kernel of zeros can move.
MUON_RATE_SHARE = 0.2  # The length of a kernel's step along each direction, as a share of the rate.
# Five rounds of this odd polynomial take singular values from 0.002 upwards to about 1 (Jordan et al. 2024).
MUON_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
MUON_ROUNDS = 5
# UnitMuon's other weights, as shares of its rate. The values are airbench's (Jordan 2024), at a batch of 500.
BIAS_RATE_SHARE, HEAD_RATE_SHARE, SHRINK_SHARE = 220.0, 0.043, 0.0083
BIAS_MOMENTUM, UNIT_ROUNDS = 0.85, 3


def _decayed(gradient: tf.Tensor, weight: tf.Variable, recipe: Recipe) -> tf.Tensor:
    decays = recipe.weight_decay and (recipe.decay_all or weight.shape.rank > 1)
    return gradient + recipe.weight_decay * weight if decays else gradient


def _zeros_like(weights: list[tf.Variable]) -> list[tf.Variable]:
    return [tf.Variable(tf.zeros(weight.shape), trainable=False) for weight in weights]


class Momentum:
    """The paper's update: v = momentum·v - rate·g, then w += v."""

    def __init__(self, weights: list[tf.Variable], recipe: Recipe) -> None:
        self.weights, self.recipe = weights, recipe
        self.state = _zeros_like(weights)

    def state_names(self, weight_names: Sequence[str]) -> list[str]:
        return [f"velocity/{name}" for name in weight_names]

    def apply(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        for weight, velocity, gradient in zip(self.weights, self.state, gradients, strict=True):
            tf.raw_ops.ResourceApplyKerasMomentum(
                var=weight.handle,
                accum=velocity.handle,
                lr=rate,
                grad=_decayed(gradient, weight, self.recipe),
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

    def state_names(self, weight_names: Sequence[str]) -> list[str]:
        return [*(f"{slot}/{name}" for slot in ("mean", "square") for name in weight_names), "steps"]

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
                grad=_decayed(gradient, weight, self.recipe),
                use_nesterov=self.recipe.nesterov,
                **powers,
            )


class Muon:
    """Momentum whose steps for convolution kernels are orthogonalised, so that weak directions learn too.

    The other weights take the paper's update, and kernels shrink as fast as they do under it.
    """

    rounds = MUON_ROUNDS

    def __init__(self, weights: list[tf.Variable], recipe: Recipe) -> None:
        self.weights, self.recipe = weights, recipe
        self.kernels_by_shape: dict[tuple[int, ...], list[int]] = collections.defaultdict(list)
        self.others: list[int] = []
        for index, weight in enumerate(weights):
            (self.kernels_by_shape[tuple(weight.shape)] if weight.shape.rank == 4 else self.others).append(index)
        self.momentum = Momentum([weights[index] for index in self.others], recipe)
        # Kernels of one shape are updated as one stack, because small operations cost mostly their launch.
        self.sums = [
            tf.Variable(tf.zeros([len(indices), *shape]), trainable=False)
            for shape, indices in self.kernels_by_shape.items()
        ]
        self.state = [*self.momentum.state, *self.sums]

    def state_names(self, weight_names: Sequence[str]) -> list[str]:
        sums = [f"sums/{'x'.join(map(str, shape))}" for shape in self.kernels_by_shape]
        return self.momentum.state_names([weight_names[index] for index in self.others]) + sums

    def apply(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        self._apply_to_others([gradients[index] for index in self.others], rate)
        momentum = self.recipe.momentum
        for indices, stored in zip(self.kernels_by_shape.values(), self.sums, strict=True):
            stack = tf.stack([gradients[index] for index in indices])
            total = momentum * stored + stack
            stored.assign(total)
            direction = momentum * total + stack if self.recipe.nesterov else total
            matrices = orthogonalize(tf.reshape(direction, [len(indices), -1, stack.shape[-1]]), self.rounds)
            for index, step in zip(indices, tf.unstack(tf.reshape(matrices, stack.shape)), strict=True):
                self.weights[index].assign(self._moved(self.weights[index], step, rate))

    def _apply_to_others(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        self.momentum.apply(gradients, rate)

    def _moved(self, kernel: tf.Variable, step: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        kept = 1 - rate * self.recipe.weight_decay / (1 - self.recipe.momentum)
        return kept * kernel - step * (MUON_RATE_SHARE * rate)


class UnitMuon(Muon):
    """For runs of a few epochs. Filters are held at unit length, so the rate is the angle by which they turn.

    Batch normalisation's biases must travel far in that time, and get a rate thousands of times the head's.
    """

    rounds = UNIT_ROUNDS

    def _apply_to_others(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        for weight, velocity, gradient in zip(self.momentum.weights, self.momentum.state, gradients, strict=True):
            is_bias = weight.shape.rank == 1 and "beta" in weight.name
            change = (BIAS_RATE_SHARE if is_bias else HEAD_RATE_SHARE) * gradient + SHRINK_SHARE * weight
            total = BIAS_MOMENTUM * velocity + change
            velocity.assign(total)
            weight.assign_sub(rate * (BIAS_MOMENTUM * total + change))

    def _moved(self, kernel: tf.Variable, step: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(kernel) * kernel.shape[-1] ** 0.5 - rate * step


def orthogonalize(matrices: tf.Tensor, rounds: int = MUON_ROUNDS) -> tf.Tensor:
    """Each matrix with its singular values moved to about 1, by Newton-Schulz iteration."""
    if matrices.shape[1] < matrices.shape[2]:
        return tf.linalg.matrix_transpose(orthogonalize(tf.linalg.matrix_transpose(matrices), rounds))
    linear, cubic, quintic = MUON_POLYNOMIAL
    matrices = tf.math.l2_normalize(matrices, axis=[1, 2], epsilon=1e-24)
    for _ in range(rounds):
        gram = tf.matmul(matrices, matrices, transpose_a=True)
        matrices = linear * matrices + matrices @ (cubic * gram + quintic * gram @ gram)
    return matrices


OPTIMIZERS: dict[str, type[Momentum | RelativeAdam | Muon]] = {
    "sgd": Momentum,
    "adam": RelativeAdam,
    "muon": Muon,
    "unit-muon": UnitMuon,
}
