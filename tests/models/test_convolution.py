import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_resnet import hardware
from keras_resnet.models import cpu_convolutions
from keras_resnet.models.convolution import Conv2D
from tests.helpers import largest_difference, noise, outputs, randomize, tiny_model


@pytest.fixture
def rewriting(monkeypatch):
    """Take the rewrites whatever this CPU is."""
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(hardware, "cpu_has_amx", lambda: False)


def observe(convolve, shape, kernel, signature):
    @tf.function(input_signature=[tf.TensorSpec(signature), tf.TensorSpec(kernel.shape)], autograph=False)
    def run(x, kernel):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = convolve(x, kernel)
        return y, *tape.gradient(y, [x, kernel], tf.random.stateless_normal(tf.shape(y), [1, 2]))

    return run(tf.random.stateless_normal(shape, [3, 4]), kernel)


@pytest.mark.parametrize("seed", range(8))
def test_rewrites_give_the_stock_output_and_gradients(seed):
    *shape, filters = map(int, np.random.default_rng(seed).integers(1, 8, 5))
    size, stride = [(3, 1), (1, 1), (3, 1), (1, 2)][seed % 4]
    kernel = tf.random.stateless_normal([size, size, shape[-1], filters], [seed, 0])
    rewrite = cpu_convolutions.centred_3x3
    if size == 1:
        rewrite = functools.partial(cpu_convolutions.pointwise, strides=(stride, stride))
    signature = shape if seed < 4 else [None, *shape[1:]]
    ours = observe(rewrite, shape, kernel, signature)
    stock = observe(lambda x, kernel: tf.nn.conv2d(x, kernel, stride, "SAME"), shape, kernel, signature)
    for got, expected in zip(ours, stock, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


def test_a_wide_bfloat16_layer_trains_by_the_rewrite_as_exactly_as_the_stock_layer(rewriting):
    x = tf.random.stateless_normal([9, 5, 6, 128], [0, 0])
    gradients, kinds = [], []
    for kind, dtype in ((keras.layers.Conv2D, "float32"), (Conv2D, "mixed_bfloat16")):
        layer = kind(
            130, 3, padding="same", use_bias=False, kernel_initializer=keras.initializers.HeNormal(0), dtype=dtype
        )
        layer.build(x.shape)

        @tf.function(input_signature=[tf.TensorSpec([None, *x.shape[1:]])], autograph=False)
        def gradient(x, layer=layer):
            return tf.gradients(tf.cast(layer(x, training=True), "float32") ** 2, layer.kernel.value)[0]

        gradients.append(gradient(x))
        kinds.append({op.type for op in gradient.get_concrete_function().graph.get_operations()})
    assert ["Conv2DBackpropFilter" in found for found in kinds] == [True, False]
    assert np.linalg.norm(gradients[1] - gradients[0]) < 0.01 * np.linalg.norm(gradients[0])


@pytest.mark.parametrize(
    ("flags", "rewrites"), [("avx2", False), ("avx512_bf16", True), ("avx512_bf16 amx_bf16", False)]
)
def test_other_cpus_keep_the_stock_op(tmp_path, monkeypatch, flags, rewrites):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr(hardware, "CPU_INFO", tmp_path / "cpuinfo")
    chosen = cpu_convolutions.choose_convolution(tf.zeros([8, 4, 4, 2]), (1, 1, 2, 2), (1, 1), "same")
    assert (chosen is not None) == rewrites


def with_stock_convolutions(model):
    def copy(layer):
        return (keras.layers.Conv2D if type(layer) is Conv2D else type(layer)).from_config(layer.get_config())

    stock = keras.models.clone_model(model, clone_function=copy)
    stock.set_weights(model.get_weights())
    return stock


def test_a_model_of_any_size_takes_the_same_step_as_with_stock_layers(rewriting):
    model = randomize(tiny_model(block="bottleneck", input_shape=(None, None, 3)))
    stock = with_stock_convolutions(model)
    for each in (model, stock):
        each.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
        each.train_on_batch(noise(4, 27, 34, 3), np.arange(4))
    assert largest_difference(model.get_weights(), stock.get_weights()) < 1e-4


def test_weights_saved_with_stock_convolutions_load_through_keras(tmp_path):
    saved = with_stock_convolutions(randomize(tiny_model()))
    saved.save_weights(tmp_path / "stock.weights.h5")
    model = tiny_model()
    keras.Model.load_weights(model, tmp_path / "stock.weights.h5")
    images = noise(2, 32, 32, 3)
    np.testing.assert_array_equal(outputs(model, images), outputs(saved, images))


def test_the_layer_survives_saving(tmp_path):
    tiny_model().save(tmp_path / "model.keras")
    assert type(keras.saving.load_model(tmp_path / "model.keras").get_layer("conv1_conv")) is Conv2D


def test_the_rewrite_runs_eagerly_too(rewriting):
    layer, x = Conv2D(4, 3, padding="same", use_bias=False, dtype="mixed_bfloat16"), tf.ones([8, 4, 4, 128])
    np.testing.assert_array_equal(*(np.float32(layer(x, training=training)) for training in (True, False)))
