import json

import h5py
import keras
import numpy as np
import pytest

import keras_resnet
from keras_resnet.framing import Framing
from keras_resnet.models.anatomy import Anatomy
from tests.helpers import largest_difference, noise, outputs, randomize, tiny_model
from tests.stand_in_hub import serve_hub


@pytest.fixture(scope="module")
def applications():
    """keras.applications' ResNet-50, an RGB batch, and its logits."""
    model = randomize(keras.applications.ResNet50(weights=None, input_shape=(64, 64, 3), classifier_activation=None))
    images = noise(2, 64, 64, 3)
    return model, images, outputs(model, keras.applications.resnet.preprocess_input(np.float32(images)))


def save_legacy(model, path):
    """The layout of the released files."""
    with h5py.File(path, "w") as file:
        names = ["probs" if layer.name == "predictions" else layer.name for layer in model.layers]
        file.attrs["layer_names"] = np.array(names, "S")
        for name, layer in zip(names, model.layers, strict=True):
            group, keys = file.create_group(name), [f"{name}/{weight.name}:0" for weight in layer.weights]
            group.attrs["weight_names"] = np.array(keys, "S")
            for key, value in zip(keys, layer.get_weights(), strict=True):
                group[key] = value


@pytest.mark.parametrize(
    ("name", "save"),
    [("new.weights.h5", keras.Model.save_weights), ("released.h5", save_legacy), ("whole.h5", keras.Model.save)],
)
def test_keras_applications_files(applications, tmp_path, name, save):
    theirs, images, expected = applications
    save(theirs, tmp_path / name)
    ours = keras_resnet.ResNet50(weights=tmp_path / name, classifier_activation=None)
    got = outputs(ours, keras_resnet.preprocess_input(images))
    np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())
    assert {layer.name for layer in theirs.layers[1:]} <= {layer.name for layer in ours.layers}


@pytest.mark.parametrize("name", ["w.weights.h5", "w.keras"])
def test_a_file_brings_its_variant_and_never_loads_into_another(tmp_path, name):
    saved = randomize(tiny_model(variant="v1.5"))
    (saved.save if name.endswith("keras") else saved.save_weights)(tmp_path / name)
    images = noise(2, 32, 32, 3)
    rebuilt = keras_resnet.ResNet(weights=tmp_path / name)
    np.testing.assert_array_equal(outputs(rebuilt, images), outputs(saved, images))
    twin = tiny_model(variant="v1.5")
    twin.load_weights(tmp_path / name)
    np.testing.assert_array_equal(outputs(twin, images), outputs(saved, images))

    for other, message in [(tiny_model(variant="v1"), "v1.5"), (tiny_model(variant="v1.5", classes=3), "predictions")]:
        before = other.get_weights()
        with pytest.raises(ValueError, match=message):
            other.load_weights(tmp_path / name)
        assert largest_difference(other.get_weights(), before) == 0
    with pytest.raises(ValueError, match="variant='v1'"):
        tiny_model(weights=tmp_path / name, variant="v1")


def test_plain_weights_do_not_load_into_option_a(tmp_path):
    def wrapped(shortcut):
        return keras.Sequential([keras.Input((32, 32, 3)), tiny_model(shortcut=shortcut)])

    wrapped("none").save_weights(tmp_path / "w.weights.h5")
    with pytest.raises(ValueError, match="shortcut='A'"):
        wrapped("A").load_weights(tmp_path / "w.weights.h5")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    serve_hub(tmp_path, monkeypatch)
    return tmp_path / "timm/resnet18.a1_in1k"


def test_preprocessing_and_names_come_along_and_survive_saving(hub, tmp_path):
    settings = {"crop_pct": 0.95, "interpolation": "bicubic", "mean": [0.5] * 3, "std": [0.25] * 3}
    (hub / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": settings}))
    keras_resnet.ResNet18(weights=hub).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert Anatomy.of(model).framing() == Framing(224, 0.95, "bicubic")
    np.testing.assert_array_equal(model.get_layer("normalization").get_weights(), [[127.5] * 3, [63.75] * 3])
    assert model.class_names[:2] == ["tench", "goldfish"]


def test_pretrained_with_another_head_or_one_channel(hub):
    grey = noise(2, 40, 40, 1)
    whole = keras_resnet.ResNet18()
    features = outputs(keras.Model(whole.input, whole.get_layer("avg_pool").output), np.zeros((1, 224, 224, 3)))
    body = keras_resnet.ResNet18(include_top=False, pooling="avg")
    np.testing.assert_array_equal(outputs(body, np.zeros((1, 224, 224, 3))), features)
    one_channel = keras_resnet.ResNet18(input_shape=(40, 40, 1))
    np.testing.assert_allclose(outputs(one_channel, grey), outputs(whole, grey.repeat(3, axis=-1)), atol=1e-6)
    five = keras_resnet.ResNet18(classes=5)
    assert (five.class_names, five.output_shape) == (None, (None, 5))
    assert largest_difference(five.get_weights()[:-2], whole.get_weights()[:-2]) == 0


def test_unusable_weights_say_why(hub, tmp_path):
    with pytest.raises(ValueError, match=r"huggingface\.co/timm/resnet34\.a1_in1k.*weights=None"):
        keras_resnet.ResNet34()
    with pytest.raises(ValueError, match="shortcut='A' where the weights have 'B'"):
        keras_resnet.ResNet18(shortcut="A")
    with pytest.raises(ValueError, match="stages="):
        keras_resnet.ResNet34(weights=hub)
    (hub / "config.json").write_text('{"architecture": "resnetblur18"}')
    with pytest.raises(ValueError, match="not a ResNet that can be built"):
        keras_resnet.ResNet18(weights=hub / "model.safetensors")
    for name in ("pickle.pth", "cut.keras", "cut.safetensors"):
        (tmp_path / name).write_bytes(b"\x80\x04junk")
        with pytest.raises(ValueError, match=name):
            keras_resnet.ResNet18(weights=tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize("depth", [101, 152])
def test_file_that_timm_wrote_from_random_weights(depth, real_data):
    folder = real_data(f"timm-random/resnet{depth}")
    case = np.load(folder / "case.npz")
    model = getattr(keras_resnet, f"ResNet{depth}")(weights=folder, classifier_activation=None)
    np.testing.assert_allclose(outputs(model, case["images"]), case["logits"], atol=1e-3)


def test_decode_predictions():
    scores = np.zeros((1, 1000))
    scores[0, [386, 1]] = 0.75, 0.25
    expected = [("n02504458", "African_elephant", 0.75), ("n01443537", "goldfish", 0.25)]
    assert keras_resnet.decode_predictions(scores, top=2) == [expected]
    with pytest.raises(ValueError, match="class_names"):
        keras_resnet.decode_predictions(np.zeros((1, 5)))


def test_skipped_layers_are_named(tmp_path):
    saved, other = randomize(tiny_model()), tiny_model(classes=3)
    saved.save_weights(tmp_path / "w.weights.h5")
    with pytest.warns(UserWarning, match="predictions"):
        other.load_weights(tmp_path / "w.weights.h5", skip_mismatch=True)
    assert largest_difference(other.get_weights()[:-2], saved.get_weights()[:-2]) == 0


def with_lora(model, seed):
    for name in ("conv2_block1_2_conv", "predictions"):
        layer = model.get_layer(name)
        layer.enable_lora(2)
        layer.lora_kernel_b.assign(np.random.default_rng(seed).normal(0, 0.3, layer.lora_kernel_b.shape))
    return model


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("name", ["m.h5", "m.keras", "m.weights.h5", "m.weights.json"])
def test_whatever_saves_loads(tmp_path, name, lora):
    saved, path, images = randomize(tiny_model(variant="v1.5")), tmp_path / name, noise(2, 32, 32, 3)
    twin = tiny_model(variant="v1.5")
    if lora:
        saved, twin = with_lora(saved, 0), with_lora(twin, 1)
    if "weights" in name:
        saved.save_weights(path, max_shard_size=5e-6 if "json" in name else None)
    else:
        saved.save(path)
    twin.load_weights(path)
    for model in (
        twin,
        keras_resnet.ResNet(weights=path),
        *([] if "weights" in name else [keras.saving.load_model(path)]),
    ):
        np.testing.assert_allclose(outputs(model, images), outputs(saved, images), atol=1e-5)
