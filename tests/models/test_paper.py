"""The networks against the paper's tables."""

import keras
import numpy as np
import pytest

import keras_resnet
from keras_resnet.models.costs import costs_by_stage
from tests.helpers import noise, outputs

# Trainable parameters with options A, B and C, and option B's multiply-adds.
IMAGENET = {
    18: (11_515_688, 11_689_512, 12_043_816, 1.814e9),
    34: (21_623_848, 21_797_672, 22_716_840, 3.664e9),
    50: (22_780_456, 25_557_032, 40_128_552, 3.858e9),
    101: (41_772_584, 44_549_160, 76_981_288, 7.570e9),
    152: (57_416_232, 60_192_808, 107_335_720, 11.282e9),
}
CIFAR = {20: 269_722, 32: 464_154, 44: 658_586, 56: 853_018, 110: 1_727_962, 1202: 19_421_274}


def trainable(model):
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


def unfilled(builder, *args, **options):
    with keras.StatelessScope(initialize_variables=False):  # Counting needs no values.
        model = builder(*args, **options)
    # Otherwise Keras would fill them in at the end of the next such scope.
    keras.backend.clear_session(free_memory=False)
    return model


@pytest.mark.parametrize("depth", IMAGENET)
def test_imagenet_family(depth):
    builder = getattr(keras_resnet, f"ResNet{depth}")
    *counts, multiply_adds = IMAGENET[depth]
    models = [unfilled(builder, weights=None, shortcut=option) for option in ("A", None, "C", "none")]
    assert list(map(trainable, models)) == [*counts, counts[0]]
    total = sum(row["multiply_adds"] for row in costs_by_stage(models[1]))
    assert total == pytest.approx(multiply_adds, rel=0.01)


@pytest.mark.parametrize("depth", CIFAR)
def test_cifar_family(depth):
    assert trainable(unfilled(keras_resnet.CifarResNet, depth)) == CIFAR[depth]


@pytest.mark.slow
def test_resnet1202_steps_saves_and_reloads(tmp_path):
    model = keras_resnet.CifarResNet(1202, zero_init_residual=True)
    model.compile(keras.optimizers.SGD(0.01), "sparse_categorical_crossentropy", run_eagerly=True)
    images = noise(2, 32, 32, 3)
    before = model.get_layer("conv1_conv").kernel.numpy()
    assert np.isfinite(model.train_on_batch(images, np.array([1, 2])))
    assert not np.array_equal(model.get_layer("conv1_conv").kernel.numpy(), before)
    model.save(tmp_path / "deep.keras")
    loaded = keras.saving.load_model(tmp_path / "deep.keras", compile=False)
    expected = outputs(model, images)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(outputs(loaded, images), expected)
