import base64
import contextlib
import json
import shutil
import subprocess
import time
import urllib.request

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import keras_resnet
from keras_resnet.exporting import saved_model
from keras_resnet.exporting.saved_model import SavedModel
from keras_resnet.inference import steps
from tests.helpers import encode, free_ports, noise, outputs, python, randomize, scene, snapshot, tiny_model
from tests.picture_forms import NOT_IN_EXPORT, forms

NAMES = ["zéro", "one", "two", "three", "four", "five", "six"]


@pytest.fixture(scope="module")
def model():
    return randomize(tiny_model())


@pytest.fixture(scope="module")
def version(model, tmp_path_factory):
    return keras_resnet.export(model, tmp_path_factory.mktemp("models") / "tiny", class_names=NAMES)


def graph_of(version):
    return saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0]


def nodes_of(version):
    graph = graph_of(version).graph_def
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


@pytest.mark.parametrize("is_large", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_v1_session_without_this_package_serves_it_and_its_warmup(model, version, tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setitem(saved_model.MOST_CONSTANTS, "float32", 0)
        version = keras_resnet.export(model, tmp_path / "large", class_names=NAMES)
    assert any(node.op == "VarHandleOp" for node in nodes_of(version)) == is_large
    picture = noise(36, 36, 3)
    np.save(tmp_path / "picture.npy", picture)
    code = """
import json, sys, numpy as np, tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2
records = list(tf.data.TFRecordDataset(sys.argv[1] + "/assets.extra/tf_serving_warmup_requests").as_numpy_iterator())
picture = np.load("picture.npy")
png = tf.io.encode_png(picture).numpy()
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def
    def ask(name, **inputs):
        feeds = {signatures[name].inputs[key].name: value for key, value in inputs.items()}
        return session.run({key: info.name for key, info in signatures[name].outputs.items()}, feeds)
    warmed = []
    for record in records:
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        ask(request.model_spec.signature_name, **{k: tf.make_ndarray(v) for k, v in request.inputs.items()})
        warmed.append(request.model_spec.signature_name)
    answer = ask("serving_default", image_bytes=[png, png]) | ask("pixels", images=picture[None, 2:34, 2:34])
assert "keras_resnet" not in sys.modules
answer["labels"] = np.vectorize(bytes.decode)(answer["labels"])
print(json.dumps({"warmed": sorted(warmed), **{key: value.tolist() for key, value in answer.items()}}))
"""
    answer = json.loads(python(code, version, cwd=tmp_path))
    (expected,) = outputs(model, picture[None, 2:34, 2:34])
    best = np.argsort(-expected)[:5]
    assert answer["warmed"] == ["pixels", "serving_default"]
    assert answer["class_ids"] == [best.tolist()] * 2
    assert answer["labels"][0] == [NAMES[number] for number in best]
    np.testing.assert_allclose(answer["scores"][0], expected[best], atol=1e-5)
    np.testing.assert_allclose(answer["probabilities"], [expected], atol=1e-5)
    assert np.shape(answer["features"]) == (1, 32)


def test_tf_servings_rules(version):
    signatures = graph_of(version).signature_def
    found = {
        name: {
            key: (tf.as_dtype(t.dtype).name, [d.size for d in t.tensor_shape.dim])
            for key, t in {**s.inputs, **s.outputs}.items()
        }
        for name, s in signatures.items()
        if not name.startswith("__")
    }
    assert found == {
        "serving_default": {
            "image_bytes": ("string", [-1]),
            "labels": ("string", [-1, 5]),
            "class_ids": ("int32", [-1, 5]),
            "scores": ("float32", [-1, 5]),
        },
        "pixels": {
            "images": ("uint8", [-1, 32, 32, 3]),
            "probabilities": ("float32", [-1, 7]),
            "features": ("float32", [-1, 32]),
        },
    }
    nodes = nodes_of(version)
    kinds = {node.op for node in nodes}
    assert "Conv2D" in kinds
    assert not kinds & {"VarHandleOp", "FusedBatchNormV3", "DecodeWebP", "PyFunc", "EagerPyFunc"}
    assert not any(node.attr["_XlaMustCompile"].b for node in nodes)


def test_each_form_is_answered_like_its_clean_twin_or_refused(version):
    loaded = tf.saved_model.load(version)
    serve = loaded.signatures["serving_default"]
    for name, (data, clean) in forms().items():
        batch = tf.constant([data, encode(clean, "PNG")])
        if name.endswith(NOT_IN_EXPORT):
            with pytest.raises(tf.errors.InvalidArgumentError, match="Convert the image"):
                serve(batch)
        else:
            np.testing.assert_allclose(*serve(batch)["scores"], atol=0.01, err_msg=name)


def test_a_mixed_precision_model_exports_in_float32_and_is_left_as_it_was(model, version, tmp_path):
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        mixed = tiny_model()
    finally:
        keras.mixed_precision.set_global_policy("float32")
    mixed.set_weights(model.get_weights())
    shutil.copytree(version, tmp_path / "7")
    before = snapshot(tmp_path)
    for precision, number in [("float32", "8"), ("bfloat16", "9")]:
        written = keras_resnet.export(mixed, tmp_path, precision=precision)
        types = {tf.as_dtype(node.attr["T"].type).name for node in nodes_of(written) if node.op == "Conv2D"}
        assert (written, types) == (tmp_path / number, {precision})
    assert before.items() <= snapshot(tmp_path).items()
    assert mixed.get_layer("conv1_conv").compute_dtype == "bfloat16"


def test_a_replaced_head_loses_the_old_names(run, tmp_path):
    body = keras_resnet.ResNet(weights=run, include_top=False)
    model = keras.Sequential([body, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)])
    loaded = tf.saved_model.load(keras_resnet.export(model, tmp_path, task="single_label"))
    labels = loaded.signatures["serving_default"](tf.constant([encode(scene(), "JPEG")]))["labels"]
    assert sorted(labels.numpy()[0]) == [b"0", b"1", b"2"]


def test_an_export_that_disagrees_with_keras_never_appears(model, tmp_path, monkeypatch):
    right = steps._scale_and_shift
    monkeypatch.setattr(steps, "_scale_and_shift", lambda norm: (1.02 * right(norm)[0], right(norm)[1]))
    with pytest.raises(ValueError, match="differ from the Keras model"):
        keras_resnet.export(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_rival_export_keeps_its_version(tmp_path, monkeypatch):
    for name in ("1", "draft"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "saved_model.pb").write_text(name)
    looks = iter([[], [tmp_path / "1"]])  # The rival arrives between the look and the rename.
    monkeypatch.setattr("keras_resnet.exporting.saved_model._numbered_in", lambda _: next(looks))
    assert SavedModel().publish(tmp_path / "draft", tmp_path) == tmp_path / "2"
    assert (tmp_path / "1/saved_model.pb").read_text() == "1"


def test_bad_arguments(model, version, tmp_path):
    for arguments, message in [
        ({"model": model, "out": version}, "holds the versions"),
        ({"model": model, "out": "gs://bucket/model"}, "remote path"),
        ({"model": model, "out": tmp_path, "class_names": ["a"]}, "each of 7 classes"),
        ({"model": tiny_model(include_top=False), "out": tmp_path}, "include_top=True"),
        ({"model": "resnet20", "out": tmp_path}, "Name a trained model"),
    ]:
        with pytest.raises(keras_resnet.InputError, match=message):
            keras_resnet.export(**arguments)


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="needs tensorflow_model_server on PATH")
def test_a_real_server(model, version):
    grpc_port, rest_port = free_ports(2)
    flags = [f"--port={grpc_port}", f"--rest_api_port={rest_port}", "--model_name=tiny"]
    picture = encode(scene(), "PNG")
    body = json.dumps({"instances": [{"b64": base64.b64encode(picture).decode()}]}).encode()
    with subprocess.Popen(["tensorflow_model_server", *flags, f"--model_base_path={version.parent}"]) as server:
        try:
            for _ in range(60):
                try:
                    reply = urllib.request.urlopen(f"http://127.0.0.1:{rest_port}/v1/models/tiny:predict", body, 10)
                    break
                except OSError:
                    time.sleep(1)
            else:
                pytest.fail("The server did not answer within a minute.")
            (answer,) = json.load(reply)["predictions"]
        finally:
            server.kill()
    (expected,) = keras_resnet.predict(np.asarray(scene()), model=model)
    assert answer["labels"] == [NAMES[number] for number in expected["class_ids"]]


def test_the_check_holds_where_convolutions_round_as_tf32_does(model, tmp_path, monkeypatch):
    convolve = keras.layers.Conv2D.convolution_op

    def rounding(layer, inputs, kernel):
        # Far coarser than TF32, so that this small network is off by as much as a deep one.
        is_on = tf.config.experimental.tensor_float_32_execution_enabled()
        return convolve(layer, inputs, tf.round(kernel * 8) / 8 if is_on else kernel)

    monkeypatch.setattr(keras.layers.Conv2D, "convolution_op", rounding)
    assert keras_resnet.export(model, tmp_path).exists()
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    monkeypatch.setattr("keras_resnet.exporting.checking._without_tf32", contextlib.nullcontext)
    with pytest.raises(ValueError, match="differ from the Keras model"):
        keras_resnet.export(model, tmp_path)
