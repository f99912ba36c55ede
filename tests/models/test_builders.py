import inspect
import os

import keras
import numpy as np
import pytest

import keras_resnet
from tests.helpers import noise, outputs, python, randomize, tinted_arrays, tiny_model


def test_arguments_are_those_of_keras_applications():
    theirs, ours = (inspect.signature(m.ResNet50).parameters.values() for m in (keras.applications, keras_resnet))
    positional = [(p.name, p.default) for p in ours if p.kind != p.KEYWORD_ONLY]
    assert positional == [(p.name, p.default) for p in theirs]


@pytest.mark.parametrize("shortcut", ["A", "B", "C", "highway", "none"])
@pytest.mark.parametrize(
    "options", [{"block": "basic"}, {"variant": "v1.5"}, {"preactivation": True, "stem": "cifar"}], ids=str
)
def test_every_kind_takes_any_size_and_survives_saving(shortcut, options, tmp_path):
    model = randomize(tiny_model(shortcut=shortcut, input_shape=(None, None, 1), **options))
    model.save(tmp_path / "model.keras")
    images = noise(2, 37, 22, 1)
    expected = outputs(model, images)
    np.testing.assert_allclose(expected.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(outputs(keras.saving.load_model(tmp_path / "model.keras"), images), expected)


def between(model, first, last):
    return keras.Model(model.input, [model.get_layer(name).output for name in (first, last)])


def test_option_a_subsamples_and_pads_with_zeros():
    probe = between(tiny_model(stem="cifar", shortcut="A"), "conv2_block2_out", "conv3_block1_0_pad")
    before, after = probe.predict_on_batch(noise(1, 32, 32, 3))
    np.testing.assert_array_equal(after, np.pad(before[:, ::2, ::2], [(0, 0)] * 3 + [(0, 4)]))


def test_highway_mixes_by_its_gate():
    model = randomize(tiny_model(stem="cifar", shortcut="highway"))
    names = ["conv2_block1_out", "conv2_block2_2_bn", "conv2_block2_gate", "conv2_block2_add"]
    probe = keras.Model(model.input, [model.get_layer(name).output for name in names])
    x, h, t, y = probe.predict_on_batch(noise(1, 32, 32, 3))
    np.testing.assert_allclose(y, h * t + x * (1 - t), atol=1e-5)


@pytest.mark.parametrize("preactivation", [False, True])
def test_zero_init_starts_blocks_as_identities(preactivation):
    model = tiny_model(zero_init_residual=True, preactivation=preactivation)
    before, after = between(model, "conv2_block1_out", "conv2_block2_out").predict_on_batch(noise(1, 32, 32, 3))
    assert before.any()
    np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize("options", [{"block": "basic"}, {"variant": "v1"}, {"variant": "v1.5"}], ids=str)
def test_output_stride_fills_in_the_strided_map(options):
    shape = {"stages": (1, 2, 2), "widths": (4, 4, 4), "include_top": False, "input_shape": (64, 64, 3)}
    strided, dense = randomize(tiny_model(**shape, **options)), tiny_model(**shape, **options, output_stride=4)
    dense.set_weights(strided.get_weights())
    images = noise(1, 64, 64, 3)
    np.testing.assert_allclose(outputs(dense, images)[:, ::4, ::4], outputs(strided, images), atol=1e-3)


def test_feature_pyramid():
    pyramid = keras_resnet.feature_pyramid(keras_resnet.ResNet18(weights=None, include_top=False))
    shapes = {level: tuple(x.shape[1:]) for level, x in pyramid(np.zeros((1, 64, 96, 3))).items()}
    assert shapes == {"P2": (16, 24, 64), "P3": (8, 12, 128), "P4": (4, 6, 256), "P5": (2, 3, 512)}


def test_fit_learns_and_clone_and_summary_work(capsys):
    keras.utils.set_random_seed(0)
    images, labels = tinted_arrays(96)
    model = tiny_model(stem="cifar", classes=3, input_shape=(8, 8, 3))
    model.compile(keras.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images, labels, batch_size=24, epochs=5, verbose=0)
    assert model.evaluate(images, labels, verbose=0)[1] > 0.9  # In inference mode, after only 20 steps.
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(outputs(clone, images), outputs(model, images))
    clone.summary(line_length=200)
    assert "conv3_block1_out" in capsys.readouterr().out


def test_two_models_in_one_graph(tmp_path):
    images = keras.Input((32, 32, 3))
    members = [tiny_model(name="first"), tiny_model(name="second", shortcut="A")]
    ensemble = keras.Model(images, keras.layers.Average()([member(images) for member in members]))
    ensemble.save(tmp_path / "both.keras")
    batch = noise(2, 32, 32, 3)
    expected = np.mean([outputs(member, batch) for member in members], axis=0)
    np.testing.assert_allclose(outputs(keras.saving.load_model(tmp_path / "both.keras"), batch), expected, atol=1e-6)


def test_input_tensor_may_follow_other_layers(tmp_path):
    plain = randomize(tiny_model())
    plain.save_weights(tmp_path / "w.weights.h5")
    adapted = keras.layers.Conv2D(3, 1, kernel_initializer="ones")(keras.Input((32, 32, 1)))
    model = tiny_model(input_tensor=adapted, weights=tmp_path / "w.weights.h5")
    grey = noise(2, 32, 32, 1)
    np.testing.assert_allclose(outputs(model, grey), outputs(plain, grey.repeat(3, axis=-1)), atol=1e-5)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_keeps_a_float32_head_and_global_state(policy):
    reference = randomize(tiny_model())
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = tiny_model()
        assert keras.mixed_precision.global_policy().name == policy
    finally:
        keras.mixed_precision.set_global_policy("float32")
    model.set_weights(reference.get_weights())
    assert model.get_layer("conv3_block1_out").output.dtype == policy.removeprefix("mixed_")
    images = noise(4, 32, 32, 3)
    assert outputs(model, images).dtype == np.float32
    np.testing.assert_allclose(outputs(model, images), outputs(reference, images), atol=0.05)


@pytest.mark.slow
def test_jax_backend_computes_the_same_and_fits(tmp_path):
    model = randomize(tiny_model(shortcut="A"))
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "case.npz", x=noise(2, 32, 32, 3), y=outputs(model, noise(2, 32, 32, 3)))
    code = """
import sys, keras_resnet, keras, numpy as np
assert keras.backend.backend() == "jax"
model, case = keras.saving.load_model("model.keras"), np.load("case.npz")
np.testing.assert_allclose(model.predict(case["x"], verbose=0), case["y"], atol=1e-5)
model = keras_resnet.CifarResNet(8)
model.compile("sgd", "sparse_categorical_crossentropy")
losses = model.fit(case["x"], np.arange(2), epochs=5, verbose=0).history["loss"]
assert losses[-1] < losses[0]
"""
    python(code, cwd=tmp_path, env={**os.environ, "KERAS_BACKEND": "jax"})


def test_onnx_export_computes_the_same(tmp_path):
    import onnxruntime

    model, images = randomize(tiny_model(shortcut="A")), np.float32(noise(2, 32, 32, 3))
    expected = outputs(model, images)
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: images})[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: keras_resnet.ResNet50(shortcut="D"), "A, B, C, highway, none; got 'D'"),
        (lambda: keras_resnet.CifarResNet(21), "6n\\+2, such as 20 or 26; got 21"),
        (lambda: keras_resnet.CifarResNet(60002), "at most 1000 blocks"),
        (lambda: keras_resnet.CifarResNet(20, weights="imagenet"), "Pass weights=None"),
        (lambda: tiny_model(shortcut="none", zero_init_residual=True), "never learn"),
        (lambda: tiny_model(widths=(4,)), "one number each per stage"),
        (lambda: tiny_model(output_stride=5), "4, 8; got 5"),
        (lambda: tiny_model(input_shape=(32, 32)), "height, width, channels"),
        (lambda: tiny_model(shortcut=lambda x, *_: x), "must apply the stride"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
