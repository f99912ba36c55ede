"""int8 and the file formats, against the Keras model's own outputs."""

import json
import os
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_resnet
from keras_resnet.exporting import agreement
from keras_resnet.exporting.export import FORMATS
from keras_resnet.exporting.int8_ops import Native, Simulated
from keras_resnet.exporting.quantising import quantise, round_together
from keras_resnet.exporting.samples import calibration_pictures
from tests.helpers import outputs, python, randomize, scene, tiny_model

needs_the_op = pytest.mark.skipif(not Native.is_available(), reason="needs TensorFlow's int8 convolution")
EVERY_FORMAT = [pytest.param("saved_model", marks=needs_the_op), "onnx", "litert"]


def scenes(count, shape=(32, 32), first=0):
    return np.stack([np.asarray(scene(*shape, seed)) for seed in range(first, first + count)])


def gap(got, expected):
    """Against how much the answers vary, which a network that ignored its input would miss."""
    return np.linalg.norm(got - expected) / np.linalg.norm(expected - expected.mean(axis=0))


def export(model, folder, name, **options):
    out = folder / f"model{FORMATS[name].suffix}"
    return FORMATS[name].open(keras_resnet.export(model, out, format=name, **options))["pixels"]


@pytest.mark.parametrize("name", EVERY_FORMAT)
@pytest.mark.parametrize(
    ("task", "activation"), [("single_label", "softmax"), ("multi_label", "sigmoid"), ("regression", None)]
)
def test_each_task_in_each_format(tmp_path, name, task, activation):
    body = tiny_model(stages=(1, 1), widths=(8, 16), input_shape=(24, 40, 3), include_top=False, pooling="avg")
    model, images = randomize(keras.Sequential([body, keras.layers.Dense(3, activation)])), scenes(5, (24, 40), 100)
    output = "values" if task == "regression" else "probabilities"
    for options, most in [({"precision": "int8", "data": scenes(40, (24, 40))}, 0.1), ({}, 1e-3)][
        : 1 + (name != "saved_model")
    ]:
        reply = export(model, tmp_path, name, task=task, **options)(images=tf.constant(images))
        assert set(reply) == {output, "features"}
        assert gap(np.asarray(reply[output]), outputs(model, images)) < most


@needs_the_op
@pytest.mark.parametrize("seed", range(8))
def test_any_resnet_keeps_its_features_in_int8(seed):
    shape = tuple(map(int, np.random.default_rng(seed).integers(20, 50, 2)))
    model = tiny_model(
        input_shape=(*shape, 3),
        shortcut=["B", "A", "C", "highway", "none", "B"][seed % 6],
        block=["bottleneck", "basic"][seed % 3 == 2],
        variant=["v1", "v1.5"][seed % 4 == 3],
        preactivation=seed in (5, 7),
        stem=["imagenet", "cifar"][seed in (1, 2)],
    )
    predictor, images = keras_resnet.load(randomize(model, seed)), scenes(6, shape, 100)
    network = quantise(predictor, scenes(32, shape))
    for chosen in (network, network.without(list(network.kernels)[1::3])):
        for arithmetic in (Native(chosen), Simulated(chosen)):
            assert gap(predictor.graph(arithmetic)(images)[1].numpy(), predictor.unfolded(images)[1]) < 0.15


@needs_the_op
@pytest.mark.slow
@pytest.mark.parametrize("setting", [{"ONEDNN_MAX_CPU_ISA": "AVX2"}, {"TF_ENABLE_ONEDNN_OPTS": "0"}])
def test_a_cpu_without_vnni_gives_the_same_answers(tmp_path, setting):
    images = np.concatenate([scenes(3), np.full((1, 32, 32, 3), 255, np.uint8)])
    pixels = export(randomize(tiny_model(widths=(16, 32))), tmp_path, "saved_model", precision="int8", data=scenes(32))
    np.save(tmp_path / "images.npy", images)
    code = """import numpy as np, tensorflow as tf
print(tf.saved_model.load("model/1").signatures["pixels"](tf.constant(np.load("images.npy")))["features"].numpy().tolist())"""
    elsewhere = np.array(json.loads(python(code, cwd=tmp_path, env={**os.environ, **setting})))
    assert gap(elsewhere, pixels(images=tf.constant(images))["features"].numpy()) < 0.02


def test_rounding_together_beats_rounding_alone():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(500, 8)) @ rng.normal(size=(8, 100)) + 0.1 * rng.normal(size=(500, 100))
    kernel = rng.uniform(-40, 40, (1, 100, 6))
    together, alone = (
        inputs @ (kernel - whole)[0] for whole in (round_together(kernel, np.cov(inputs.T)), np.rint(kernel))
    )
    assert together.std() < 0.3 * alone.std()


def test_onnx_keeps_a_sensitive_convolution_in_float(tmp_path, messages):
    """Its filters give the faint difference of two strong and nearly equal channels."""
    first, fragile = keras.layers.Conv2D(2, 1, use_bias=False), keras.layers.Conv2D(4, 1, use_bias=False)
    rest = [layer for _ in range(4) for layer in (keras.layers.Conv2D(8, 3), keras.layers.ReLU())]
    ending = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((32, 32, 3)), first, fragile, *rest, *ending])
    first.set_weights([np.float32([[[[1, 1], [0, 1e-5], [0, 0]]]])])
    fragile.set_weights([np.float32([[[[-1e3] * 4, [1e3] * 4]]])])
    reply = export(model, tmp_path, "onnx", precision="int8", data=scenes(32))(images=scenes(4, first=100))
    assert gap(reply["probabilities"], outputs(model, scenes(4, first=100))) < 0.2
    assert re.findall(r"in (\d) of 6 convolutions", "".join(messages)) == ["6", "4"]


@needs_the_op
def test_a_model_that_fails_is_never_published(tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "MOST_FEATURE_GAP", 1e-9)
    with pytest.raises(keras_resnet.InputError, match="not exported"):
        keras_resnet.export(
            tiny_model(stages=(1,), widths=(4,), block="basic"), tmp_path, precision="int8", data=scenes(8)
        )
    assert not list(tmp_path.iterdir())


def test_calibration_takes_training_images_or_any_folder(run, photos, tmp_path):
    predictor = keras_resnet.load(run)
    held_out = len(json.loads((run / "held_out.json").read_text()))
    loose = shutil.copytree(photos / "blué", tmp_path / "loose")
    shutil.copy(loose / "0.png", loose / "copy.png")
    for data, count in [(None, 45 - held_out), (photos, 45), (loose, 15), (sorted(loose.iterdir()), 15)]:
        pictures = np.concatenate(calibration_pictures(predictor, data, run))
        assert len(pictures) == len(np.unique(pictures, axis=0)) == count


def test_refusals(tmp_path, monkeypatch):
    monkeypatch.setattr(Native, "is_available", lambda: False)
    for options, message in [
        ({"precision": "int8", "data": scenes(8)}, "format=onnx or format=litert"),
        ({"data": scenes(8)}, "precision='int8'"),
        ({"format": "tensorrt"}, "saved_model, onnx, litert"),
        ({"out": tmp_path / "m.onnx"}, "format=onnx"),
        ({"format": "onnx", "precision": "bfloat16"}, "float32, int8"),
    ]:
        with pytest.raises(keras_resnet.InputError, match=message):
            keras_resnet.export(tiny_model(), **{"out": tmp_path, **options})
    monkeypatch.setattr(Native, "is_available", lambda: True)
    with pytest.raises(keras_resnet.InputError, match="at least 8 different"):
        keras_resnet.export(tiny_model(), tmp_path, precision="int8", data=scenes(1).repeat(20, axis=0))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["onnx", "litert"])
@pytest.mark.parametrize("framing", ["crop", "fit", "stretch"])
def test_the_example_goes_from_a_photo_to_a_label_without_tensorflow(tmp_path, name, framing):
    model = randomize(tiny_model(stages=(1,), widths=(4,), input_shape=(24, 40, 3), classes=3))
    options = {"class_names": ["un", "deux", "trés"], "framing": framing}
    path = keras_resnet.export(model, tmp_path / f"m{FORMATS[name].suffix}", format=name, **options)
    scene(90, 70).save(tmp_path / "photo.png")
    code = """import runpy, sys
sys.modules["tensorflow"] = sys.modules["keras_resnet"] = None
sys.argv.pop(0)
sys.path.insert(0, sys.argv[0].rpartition("/")[0])
runpy.run_path(sys.argv[0], run_name="__main__")"""
    program = Path(__file__).parents[2] / f"examples/portable/with_{name}.py"
    label, score = python(code, program.as_posix(), path, tmp_path / "photo.png").split()
    (expected,) = keras_resnet.predict(tmp_path / "photo.png", model=model, **options)
    assert (label, float(score)) == (expected["labels"][0], pytest.approx(expected["scores"][0], abs=0.005))
