import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_resnet.models.batch_norm import FusedBatchNormalization
from tests.helpers import largest_difference, noise, randomize, tiny_model


def observe(kind, shape, training, dtype):
    rng = np.random.default_rng(1)
    x, cotangent = (tf.constant(rng.normal(1, 2, shape), "float32") for _ in range(2))
    layer = kind(momentum=0.9, epsilon=1e-5, dtype=dtype)
    layer.build(shape)
    randomize(layer)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.cast(layer(x, training=training), "float32")
    gradients = tape.gradient(y, [x, layer.gamma.value, layer.beta.value], cotangent)
    return [np.asarray(value) for value in (y, *gradients, *layer.get_weights())]


@pytest.mark.parametrize("shape", [(4, 5, 3, 6), (2, 1, 1, 3), (1, 1, 1, 3), (5, 3)])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-4), ("mixed_bfloat16", 3e-2)])
def test_agrees_with_the_stock_layer(shape, training, dtype, tolerance):
    fused, stock = (
        observe(k, shape, training, dtype) for k in (FusedBatchNormalization, keras.layers.BatchNormalization)
    )
    for ours, theirs in zip(fused, stock, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * max(1, np.abs(theirs).max()))


def test_models_take_the_fused_kernel():
    model = tiny_model()
    assert isinstance(model.get_layer("conv1_bn"), keras.layers.BatchNormalization)
    traced = tf.function(lambda x: model(x, training=True)).get_concrete_function(tf.TensorSpec([2, 32, 32, 3]))
    kinds = [op.type for op in traced.graph.get_operations()]
    assert kinds.count("FusedBatchNormV3") == sum(layer.name.endswith("_bn") for layer in model.layers) > 0


def test_frozen_survives_saving_and_unfreezing(tmp_path):
    randomize(tiny_model(freeze_bn=True)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.trainable = False
    model.trainable = True
    norm, conv = model.get_layer("conv1_bn"), model.get_layer("conv1_conv")
    before = norm.get_weights(), conv.get_weights()
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.train_on_batch(noise(4, 32, 32, 3), np.arange(4))
    assert largest_difference(norm.get_weights(), before[0]) == 0
    assert largest_difference(conv.get_weights(), before[1]) > 0
