import keras
import numpy as np
import pytest

from keras_resnet import load
from keras_resnet.exporting.signatures import portable
from keras_resnet.inference.steps import Arithmetic
from tests.helpers import noise, outputs, randomize, tiny_model


def operations(classifier, kind):
    graph = portable(classifier, Arithmetic()).get_concrete_function().graph
    return [op for op in graph.get_operations() if op.type == kind]


@pytest.mark.parametrize("seed", range(12))
def test_any_resnet_folds_to_the_same_function(seed):
    rng = np.random.default_rng(seed)
    shape = (*map(int, rng.integers(20, 50, 2)), 3)
    model = tiny_model(
        input_shape=shape,
        shortcut=["B", "A", "C", "highway", "none", "B"][seed % 6],
        block=["bottleneck", "basic"][seed % 5 == 4],
        variant=["v1", "v1.5"][seed % 4 == 3],
        preactivation=seed in (7, 11),
        output_stride=4 if seed == 8 else None,
    )
    classifier, images = load(randomize(model, seed)), noise(3, *shape)
    np.testing.assert_allclose(classifier.forward(images)[0], outputs(model, images), atol=2e-5)
    assert not operations(classifier, "FusedBatchNormV3") + operations(classifier, "ReadVariableOp")


def test_a_batch_of_any_length_is_answered_whole_and_in_order():
    model = randomize(tiny_model(input_shape=(224, 224, 3)))  # Four such pictures make a part.
    classifier, images = (
        load(model),
        noise(41, 224, 224, 3) // np.uint8(np.arange(1, 42))[:, None, None, None],
    )
    expected = classifier.unfolded(images)
    for count in (0, 1, 4, 5, 41):
        for got, wanted in zip(classifier.forward(images[:count]), expected, strict=True):
            np.testing.assert_allclose(got, wanted[:count], atol=2e-5, strict=True)


def test_a_v1_stage_ends_at_half_resolution():
    sides = [op.outputs[0].shape[1] for op in operations(load(tiny_model()), "Conv2D")]
    assert sorted(sides) == [4] * 6 + [8] * 5 + [16]  # Unhalved, it would be four at 4 and seven at 8.


@pytest.mark.parametrize(
    "ending",
    [
        lambda: [keras.layers.Dense(4)],
        lambda: [keras.layers.Dense(4, "softmax")],
        lambda: [keras.layers.Dense(4, "log_softmax")],
        lambda: [keras.layers.Dense(4), keras.layers.Softmax()],
        lambda: [keras.layers.Dense(4), keras.layers.Activation("softmax")],
    ],
)
def test_probabilities_whatever_the_activation(ending):
    layers = [keras.layers.RandomFlip(), tiny_model(include_top=False), keras.layers.GlobalAveragePooling2D()]
    body = keras.Sequential(
        [keras.Input((32, 32, 3)), *layers, keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    )
    head, *rest = ending()
    model, images = randomize(keras.Sequential([body, head, *rest])), noise(2, 32, 32, 3)
    features = outputs(body, images, training=False)
    powers = np.exp(features @ head.kernel.numpy() + head.bias.numpy())
    probabilities, got_features = load(model, task="single_label").forward(images)
    np.testing.assert_allclose(probabilities, powers / powers.sum(axis=1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(got_features, features, atol=1e-4)


def test_one_sigmoid_unit_is_two_classes():
    model = keras.Sequential([tiny_model(include_top=False, pooling="avg"), keras.layers.Dense(1, "sigmoid")])
    images = noise(2, 32, 32, 3)
    positive = outputs(model, images)
    np.testing.assert_allclose(load(model).forward(images)[0], np.hstack([1 - positive, positive]), atol=1e-5)
