import dataclasses
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config as tf_config

from keras_resnet import RECIPES, hardware
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.training import probe
from keras_resnet.training.objective import Objective
from keras_resnet.training.optimizers import Muon, orthogonalize
from keras_resnet.training.passes import Passes
from keras_resnet.training.step import Learner
from keras_resnet.training.strategies import resolve_execution
from tests.helpers import classes, largest_difference, noise, ops_outside_xla, randomize, tiny_model

PAPER = dataclasses.replace(RECIPES["cifar-paper"], batch_size=8, steps=20)
IMAGES, LABELS = noise(20, 8, 8, 8, 3), np.int32(noise(20, 8) % 7)
NO_VOTES = tf.zeros(2)


def make_learner(replicas=None, precision="float32", xla="off", accumulate=1, sync_bn=False, recipe=PAPER, **options):
    execution = resolve_execution("auto", replicas, precision, xla, accumulate, sync_bn)
    with execution.strategy.scope():
        keras.utils.set_random_seed(0)
        model = randomize(tiny_model(stem="cifar", stages=(1, 1), input_shape=(8, 8, 3), **options))
    config, anatomy = types.SimpleNamespace(task=classes(7), recipe=recipe, class_weight=None), Anatomy.of(model)
    return Learner(anatomy, Objective(config, anatomy, LABELS.ravel()), recipe, execution)


def batches(learner):
    return learner.execution.prefetched(tf.data.Dataset.from_tensor_slices((IMAGES, LABELS)).repeat())


def advance(learner, steps=10):
    rates = (tf.constant(PAPER.rate(step, 20)) for step in range(steps))
    return np.array([learner.step(*step, NO_VOTES)[:2] for step in zip(batches(learner), rates, strict=False)])


def test_twenty_steps_equal_the_papers_update_in_numpy():
    learner, twin = make_learner(), make_learner().model
    advance(learner, 20)

    @tf.function
    def gradients(images, labels):
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(tf.math.log(tf.gather(twin(images, training=True), labels, batch_dims=1)))
        return tape.gradient(loss, twin.trainable_weights)

    weights = [np.float64(weight.numpy()) for weight in twin.trainable_weights]
    velocities = [0 * weight for weight in weights]
    for step, rate in enumerate([0.1] * 10 + [0.01] * 5 + [0.001] * 5):
        for i, gradient in enumerate(gradients(np.float32(IMAGES[step]), LABELS[step])):
            velocities[i] = 0.9 * velocities[i] - 1e-4 * rate * weights[i] - rate * gradient.numpy()
            weights[i] += velocities[i]
            twin.trainable_weights[i].assign(weights[i])
    # Leaving out the decay would move a weight of size 1 by 1e-3.
    assert largest_difference([weight.numpy() for weight in learner.weights], weights) < 2e-5


def test_adam_moves_a_kernel_by_a_share_of_its_size_and_blending_takes_some_back():
    learner = make_learner(recipe=dataclasses.replace(PAPER, optimizer="adam", keep_start=0.25))
    kernel, head = (learner.model.get_layer(name).kernel for name in ("conv1_conv", "predictions"))
    start = kernel.numpy()
    advance(learner, 1)
    # Adam's first step is the rate, whatever the gradient's size.
    moved, trained_head = kernel.numpy() - start, head.numpy()
    np.testing.assert_allclose(np.abs(moved), 0.1 * np.sqrt(np.mean(start**2)), rtol=0.02)
    learner.blend_with_start()
    np.testing.assert_allclose(kernel.numpy() - start, 0.75 * moved, atol=1e-6)
    np.testing.assert_array_equal(head, trained_head)


@pytest.mark.parametrize("shape", [(3, 144, 16), (2, 27, 64), (1, 1, 5)])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    uneven = left * np.geomspace(1e-4, 1e-6, min(shape[1:])) @ right
    inner = left.transpose(0, 2, 1) @ orthogonalize(tf.constant(uneven, tf.float32)).numpy() @ right.transpose(0, 2, 1)
    values = np.diagonal(inner, axis1=1, axis2=2)
    assert values.min() > 0.65 and values.max() < 1.25
    np.testing.assert_allclose(inner, values[:, np.newaxis] * np.eye(values.shape[1]), atol=1e-3)
    assert not orthogonalize(tf.zeros(shape)).numpy().any()


def test_muon_equals_its_definition_in_numpy():
    random = np.random.default_rng(0)
    shapes = [(3, 3, 4, 8), (8,), (1, 1, 4, 8), (3, 3, 4, 8), (8, 5)]
    expected = [random.normal(size=shape) for shape in shapes]
    weights = [tf.Variable(np.float32(weight)) for weight in expected]
    optimizer, sums = Muon(weights, RECIPES["cifar-fast"]), [0.0] * len(shapes)
    for _ in range(5):
        gradients = [random.normal(size=shape) for shape in shapes]
        optimizer.apply([tf.constant(gradient, tf.float32) for gradient in gradients], tf.constant(0.1))
        for i, (weight, gradient) in enumerate(zip(expected, gradients, strict=True)):
            gradient += 5e-4 * weight * (weight.ndim == 2)
            sums[i] = 0.9 * sums[i] + gradient
            step = 0.9 * sums[i] + gradient
            if weight.ndim == 4:
                left, values, right = np.linalg.svd(step.reshape(-1, 8) / np.linalg.norm(step), full_matrices=False)
                for _ in range(5):
                    values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
                step = 0.2 * (left * values @ right).reshape(weight.shape) + 5e-3 * weight
            weight -= 0.1 * step
    assert largest_difference([weight.numpy() for weight in weights], expected) < 1e-5


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("float16", 0.03)])
def test_muon_keeps_replicas_equal(precision, tolerance):
    recipe = dataclasses.replace(PAPER, optimizer="muon")
    one, two = (make_learner(*setup, recipe=recipe, freeze_bn=True) for setup in [(), (2, precision, "on")])
    two.loss_scale.assign(256)
    np.testing.assert_allclose(advance(two, 3)[:, 0], advance(one, 3)[:, 0], rtol=tolerance)
    for variable in [*two.weights, *two.optimizer.state]:
        np.testing.assert_array_equal(*variable.values)


def test_the_papers_schedules():
    cifar, imagenet = RECIPES["cifar-paper"], RECIPES["imagenet-paper"]
    rates = [cifar.rate(step, cifar.total_steps(50_000), 56) for step in (0, 31_999, 32_000, 47_999, 48_000)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 0.01, 0.001])
    assert [cifar.rate(step, 64_000, 110) for step in (399, 400)] == pytest.approx([0.01, 0.1])
    assert [imagenet.rate(step, 100) for step in (24, 25, 50, 75)] == pytest.approx([0.1, 0.01, 1e-3, 1e-4])


@pytest.fixture(scope="module")
def frozen_reference():
    learner = make_learner(freeze_bn=True)
    return advance(learner), learner.model.get_weights()


@pytest.mark.parametrize(
    "options",
    [{"replicas": 2}, {"replicas": 2, "xla": "on"}, {"accumulate": 4}, {"replicas": 2, "accumulate": 2, "xla": "on"}],
    ids=str,
)
def test_any_division_of_the_batch_gives_the_same_steps(frozen_reference, options):
    learner = make_learner(freeze_bn=True, **options)
    np.testing.assert_allclose(advance(learner), frozen_reference[0], atol=1e-4)
    assert largest_difference(learner.model.get_weights(), frozen_reference[1]) < 1e-4


@pytest.mark.parametrize("optimizer", ["adam", "unit-muon"])
def test_the_compiled_update_equals_the_plain_one(optimizer):
    recipe = dataclasses.replace(PAPER, optimizer=optimizer, nesterov=True)
    plain, compiled = (make_learner(xla=xla, recipe=recipe, freeze_bn=True) for xla in ("off", "on"))
    np.testing.assert_allclose(advance(compiled, 3), advance(plain, 3), rtol=2e-3)


def test_under_xla_only_the_all_reduce_is_outside():
    learner = make_learner(replicas=2, xla="on")
    graph = learner.step.get_concrete_function(next(batches(learner)), tf.constant(0.1), NO_VOTES).graph
    assert ops_outside_xla(graph) == {"AddN": 1, "compiled": 4}


def test_frozen_bn_avoids_the_fused_kernel_under_op_determinism(monkeypatch):
    def kinds():
        model = tiny_model(freeze_bn=True)
        return ops_outside_xla(tf.function(model).get_concrete_function(tf.zeros((2, 32, 32, 3))).graph)

    assert "FusedBatchNormV3" in kinds()
    monkeypatch.setattr(tf_config, "is_op_determinism_enabled", lambda: True)
    assert "FusedBatchNormV3" not in kinds()


def test_synchronised_bn_equals_one_replica_and_turns_xla_off():
    one, two = make_learner(), make_learner(replicas=2, sync_bn=True, xla="on")
    assert not two.execution.xla and "synchronised" in two.execution.reasons[0]
    np.testing.assert_allclose(advance(two), advance(one), atol=1e-4)
    assert largest_difference(two.model.get_weights(), one.model.get_weights()) < 1e-4


@pytest.mark.parametrize("xla", ["off", "on"])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_follows_float32(precision, xla):
    exact, learner = make_learner(freeze_bn=True), make_learner(2, precision, xla, freeze_bn=True)
    learner.loss_scale.assign(256)
    start = exact.model.get_weights()
    np.testing.assert_allclose(advance(learner, 3)[:, 0], advance(exact, 3)[:, 0], rtol=0.03)
    moved = largest_difference(exact.model.get_weights(), start)
    assert largest_difference(learner.model.get_weights(), exact.model.get_weights()) < 0.1 * moved


def test_an_overflow_skips_the_step_and_halves_the_scale():
    learner = make_learner(2, "float16", freeze_bn=True)
    learner.loss_scale.assign(2.0**40)
    before = learner.model.get_weights()
    advance(learner, 1)
    assert largest_difference(learner.model.get_weights(), before) == 0
    assert [scale.numpy() for scale in learner.loss_scale.values] == [2.0**39] * 2


@pytest.mark.parametrize("xla", ["off", "on"])
def test_replicas_end_with_the_mean_of_their_statistics(xla):
    learner = make_learner(replicas=2, xla=xla)
    advance(learner, 3)
    monitor = Passes(learner)
    drifted = [[copy.numpy() for copy in statistic.values] for statistic in monitor.statistics]
    assert not np.allclose(*drifted[0])
    monitor.agree_on_statistics()
    for statistic, copies in zip(monitor.statistics, drifted, strict=True):
        np.testing.assert_array_equal(*statistic.values)
        np.testing.assert_allclose(statistic.values[1], np.mean(copies, axis=0), atol=1e-6)


def test_statistics_are_recomputed_as_a_true_average():
    learner = make_learner(replicas=2, accumulate=2)
    model = learner.model
    Passes(learner).recompute_statistics(batches(learner), 5)
    seen = keras.Model(model.input, model.get_layer("conv1_conv").output)(np.float32(np.concatenate(IMAGES[:5])))
    np.testing.assert_allclose(model.get_layer("conv1_bn").moving_mean, np.mean(seen, axis=(0, 1, 2)), atol=1e-5)
    assert model.get_layer("conv1_bn").momentum == 0.9


@pytest.mark.parametrize(("flags", "precision"), [("avx2 avx512f", "float32"), ("avx512f avx512_bf16", "bfloat16")])
def test_auto_takes_bfloat16_only_with_its_instructions(tmp_path, monkeypatch, flags, precision):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr(hardware, "CPU_INFO", tmp_path / "cpuinfo")
    execution = resolve_execution("auto", 1, "auto", "auto", 1, False)
    assert (execution.precision, execution.xla) == (precision, False)


def test_the_probe_finds_the_odds_and_balances_classes():
    # With one binary feature, the best model predicts each group's weighted class shares.
    features = np.float32([[0]] * 100 + [[5]] * 100)
    labels = np.array([0] * 90 + [1] * 10 + [0] * 70 + [1] * 30)
    for balance, expected in [(False, [0.1, 0.3]), (True, [40 / 130, 120 / 190])]:
        weights = classes(2).loss_weights(labels, balance, None)
        kernel, bias = probe.solve(classes(2), features, np.float32(np.eye(2)[labels]), weights, 0.01)
        np.testing.assert_allclose(tf.nn.softmax([[0], [5]] @ kernel + bias)[:, 1], expected, atol=0.01)
