"""One calibration, and from it one description of a network in eight bits, which every format writes out.

Runtimes give a feature map one step for all of its channels. A finer step for a weak channel is had by scaling that
channel up in the kernel that makes it, and down in the kernels that read it.
"""

import collections
import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import scipy.linalg
import tensorflow as tf

from keras_resnet.errors import InputError
from keras_resnet.exporting.rewriting import Border, Join, rewrite
from keras_resnet.inference.predictor import Predictor
from keras_resnet.inference.steps import Arithmetic, Convolution, MaxPool, Program, Step, convolve, finish, margins_of

# Without VNNI, x86 adds two products of a byte and a weight in 16 bits. Larger weights overflow them in silence.
WEIGHT_LIMIT = 64
# From the first number of pixels to the second, channels go from one range to each its own. With few pixels, a
# channel's largest value is poorly known.
FEW_PIXELS, MANY_PIXELS = 2000, 200_000
HEADROOM = 1.1
WEAKEST = 1e-2  # Against the strongest channel. Weaker ones are not scaled up further.
DAMPING = 0.005
BATCH = 8
ROWS = 2048  # Pixels from each batch, for a covariance.
WIDEST_PATCH = 1200
BLOCK = 64

Key = int | Convolution  # A value, or the result of that convolution before its addition.


@dataclasses.dataclass(frozen=True)
class Grid:
    """A value is `step * gains[channel] * n`, for whole n in 0 to 255 or, if it is signed, -128 to 127."""

    step: float
    gains: np.ndarray
    signed: bool

    @property
    def limits(self) -> tuple[int, int]:
        return (-128, 127) if self.signed else (0, 255)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """It maps a value over its gains to a value over its gains."""

    weights: np.ndarray  # int8
    steps: np.ndarray  # Of each filter.
    bias: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.weights * self.steps


@dataclasses.dataclass(frozen=True)
class Quantised:
    program: Program
    grids: dict[Key, Grid]
    kernels: dict[Convolution, Kernel]  # Other steps are in float.

    def without(self, steps: Collection[Convolution]) -> "Quantised":
        kept = {step: kernel for step, kernel in self.kernels.items() if step not in steps}
        return dataclasses.replace(self, kernels=kept)


def quantise(predictor: Predictor, pictures: np.ndarray) -> Quantised:
    calibration = Calibration(rewrite(predictor.program, predictor.framing.shape))
    if not calibration.convolutions:
        raise InputError("The model has no plain Conv2D layer, which is what int8 speeds up. Export it in float32.")
    for batch in np.array_split(pictures, math.ceil(len(pictures) / BATCH)):  # Evenly, for a single image may stall.
        predictor.run(tf.constant(batch), calibration)
    return calibration.quantised()


class Calibration(Arithmetic):
    """Run a program with this, eagerly, and it notes what the convolutions read and write."""

    def __init__(self, program: Program) -> None:
        self.program = program
        # The int8 op has no groups.
        self.convolutions = {
            step: tuple(tf.constant(array, tf.float32) for array in step.weights())
            for step in program.steps
            if isinstance(step, Convolution) and step.layer.groups == 1
        }
        self.reach: dict[Key, np.ndarray] = {}  # Each channel's largest size.
        self.signed: set[Key] = set()
        self.pixels: dict[Key, int] = {}
        self.moments: dict[Convolution, list[Any]] = {}  # The count, sum and sum of products of sampled inputs.
        self.images = 0
        self.random = np.random.default_rng(0)

    def run_all(self, program: Program, images: tf.Tensor) -> tf.Tensor:
        self.images += len(images)
        return super().run_all(self.program, images)

    def run(self, step: Step, inputs: list[Any]) -> list[Any]:
        if isinstance(step, Join):
            for key, value in zip(step.sources, inputs, strict=True):
                self._note_range(key, value)
        if not isinstance(step, Convolution) or step not in self.convolutions:
            return super().run(step, inputs)
        branch = convolve(step, tf.cast(inputs[0], tf.float32), *self.convolutions[step])
        result = finish(step, branch, *inputs[1:])
        self._note_moments(step, inputs[0])
        for key, value in zip([*step.sources, *step.targets], [*inputs, result], strict=True):
            self._note_range(key, value)
        self.signed |= set() if step.relu else set(step.targets)
        if len(inputs) > 1:
            self._note_range(step, tf.maximum(branch, -self.reach[step.sources[1]]))  # The ReLU cuts off the rest.
        return [result]

    def quantised(self) -> Quantised:
        grids = self._grids()
        return Quantised(self.program, grids, {step: self._kernel(step, grids) for step in self.convolutions})

    def _note_range(self, key: Key, value: tf.Tensor) -> None:
        rows = np.asarray(memoryview(value)).reshape(-1, value.shape[-1])
        low, high = rows.min(axis=0), rows.max(axis=0)
        self.reach[key] = np.maximum(self.reach.get(key, 0), np.maximum(-low, high))
        self.pixels[key] = max(self.pixels.get(key, 0), self.images * len(rows) // len(value))
        if low.min() < 0:
            self.signed.add(key)

    def _note_moments(self, step: Convolution, value: tf.Tensor) -> None:
        """Of whole patches or, where those have too many values, of single pixels."""
        pixels = np.asarray(memoryview(value), np.float32)
        size = step.size if math.prod(step.size) * pixels.shape[-1] <= WIDEST_PATCH else (1, 1)
        if size != (1, 1):
            pixels = np.pad(pixels, [(0, 0), *margins_of(step, pixels.shape), (0, 0)])
        patches = np.moveaxis(np.lib.stride_tricks.sliding_window_view(pixels, size, (1, 2)), 3, -1)
        count = math.prod(patches.shape[:3])
        places = self.random.integers(0, count, ROWS) if count > ROWS else np.arange(count)
        rows = tf.constant(patches[np.unravel_index(places, patches.shape[:3])].reshape(len(places), -1))
        found = [len(rows), tf.reduce_sum(rows, 0), tf.matmul(rows, rows, transpose_a=True)]
        self.moments[step] = [old + new for old, new in zip(self.moments.get(step, [0] * 3), found, strict=True)]

    def _grids(self) -> dict[Key, Grid]:
        """What is added together shares its gains, and a pooling hands on the grid that it is given."""
        family: dict[Key, Key] = {}
        for step in self.program.steps:
            if isinstance(step, MaxPool) and step.sources[0] in self.reach:
                family[step.targets[0]] = family.get(step.sources[0], step.sources[0])
            elif isinstance(step, Convolution) and len(step.sources) > 1:
                family[step] = family[step.targets[0]] = family.get(step.sources[1], step.sources[1])
        shares: dict[Key, Any] = collections.defaultdict(lambda: WEAKEST)
        for key, reach in self.reach.items():
            shares[family.get(key, key)] = np.maximum(shares[family.get(key, key)], reach / (reach.max() or 1))
        grids = {}
        for key, reach in self.reach.items():
            root, signed = family.get(key, key), key in self.signed
            trust = np.interp(np.log(self.pixels[root]), np.log([FEW_PIXELS, MANY_PIXELS]), [0, 1])
            gains = (shares[root] ** trust).astype(np.float32)
            fraction, exponent = math.frexp((HEADROOM * (reach / gains).max() or 1) / (127 if signed else 255))
            # With few digits, every multiple of the step is exact, as converters need it to be.
            grids[key] = Grid(math.ldexp(math.ceil(256 * fraction) / 256, exponent), gains, signed)
        for step in self.program.steps:
            if isinstance(step, MaxPool) and step.sources[0] in grids:
                grids[step.targets[0]] = grids[step.sources[0]]
            elif isinstance(step, Border):
                grids[step.targets[0]] = Grid(1, np.ones(len(step.colour), np.float32), False)
            elif isinstance(step, Join):
                own, other = (grids[source] for source in step.sources)
                if own.signed == other.signed and step.sources[0] not in family:
                    own = grids[step.sources[0]] = Grid(other.step, own.gains * own.step / other.step, own.signed)
                    grids[step.targets[0]] = Grid(own.step, np.concatenate([own.gains, other.gains]), own.signed)
        return grids

    def _kernel(self, step: Convolution, grids: dict[Key, Grid]) -> Kernel:
        source, target = grids[step.sources[0]], grids[step.targets[0]]
        kernel, bias = (array.numpy() for array in self.convolutions[step])
        kernel, bias = kernel * source.gains[:, np.newaxis] / target.gains, bias / target.gains
        # The floor keeps the bias within 32 bits, and gives an all-zero filter a step.
        floor = (np.abs(bias) + target.step) / source.step / 2**24
        steps = np.maximum(np.abs(kernel).max(axis=(0, 1, 2)) / WEIGHT_LIMIT, floor)
        count, total, products = map(np.asarray, self.moments[step])
        gains = np.resize(source.gains, len(total))
        mean = total / count / gains
        covariance = products / count / np.outer(gains, gains) - np.outer(mean, mean)
        exact = (kernel / steps).reshape(-1, len(mean), len(steps))
        weights = round_together(exact, covariance)
        bias += steps * (mean @ (exact - weights).sum(axis=0))  # What rounding has done to the average result.
        weights = weights.reshape(kernel.shape)
        return Kernel(weights, steps.astype(np.float32), bias.astype(np.float32))


def round_together(kernel: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Round one input channel at a time, and make up for its error in those that vary with it (Frantar et al. 2023)."""
    channels, variances = len(covariance), np.diag(covariance)
    order = np.argsort(variances, kind="stable")  # The strongest are rounded first, and are last here.
    damped = covariance[np.ix_(order, order)] + (DAMPING * variances.mean() + 1e-8) * np.eye(channels)
    factor = scipy.linalg.cholesky(damped, check_finite=False)
    feedback = (factor / np.diag(factor)[:, np.newaxis]).astype(np.float32)
    exact = np.moveaxis(kernel, 1, 0).reshape(channels, -1)[order]
    whole, errors = np.zeros_like(exact), np.zeros_like(exact)
    for end in range(channels, 0, -BLOCK):
        start = max(end - BLOCK, 0)
        wanted = exact[start:end] + feedback[start:end, end:] @ errors[end:]
        for row in reversed(range(start, end)):
            best = wanted[row - start] + feedback[row, row + 1 : end] @ errors[row + 1 : end]
            whole[row] = np.rint(best).clip(-WEIGHT_LIMIT, WEIGHT_LIMIT)
            errors[row] = exact[row] - whole[row]
    restored = whole[np.argsort(order)].reshape(channels, len(kernel), -1)
    return np.ascontiguousarray(np.moveaxis(restored, 0, 1), np.int8)
