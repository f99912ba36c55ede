"""ResNet's relatives, and other libraries' files."""

import re
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_resnet
from keras_resnet import InputError, ResNet
from keras_resnet.architecture import Architecture, named_family
from keras_resnet.models.costs import costs_by_stage
from keras_resnet.weights import state_dicts
from keras_resnet.weights.catalogue import CAPTIONED, CATALOGUE, GENERAL, imagenet_release
from keras_resnet.weights.finding import find_weights
from tests.helpers import noise, outputs, randomize, tiny_model
from tests.stand_in_hub import serve_hub, timm_state, write_state

REFERENCES = np.load(Path(__file__).parents[1] / "stored/references.npz")


@pytest.mark.parametrize(
    ("name", "parameters", "giga_multiply_adds"),  # As timm's model cards count them.
    [("resnet34d", 21.8, 3.9), ("wide_resnet50_2", 68.9, 11.4), ("resnext50_32x4d", 25.0, 4.3)],
)
def test_sizes_are_the_published_ones(name, parameters, giga_multiply_adds):
    rows = costs_by_stage(model := ResNet(**named_family(name)))
    assert model.name == name
    assert sum(row["parameters"] for row in rows) / 1e6 == pytest.approx(parameters, abs=0.05)
    assert sum(row["multiply_adds"] for row in rows) / 1e9 == pytest.approx(giga_multiply_adds, abs=0.08)


def test_names_lead_to_their_own_weights():
    for release in CATALOGUE.values():
        assert Architecture.of(**named_family(release.model)).name == release.model
    assert imagenet_release(variant="d").repository == "timm/resnet50d.ra2_in1k"
    assert imagenet_release(groups=32, base_width=4).model == "resnext50_32x4d"
    with pytest.raises(InputError, match="ImageNet weights exist for"):
        imagenet_release(groups=2)


@pytest.mark.parametrize(
    "options",
    [
        {"variant": "d"},
        {"variant": "clip"},
        {"groups": 2, "base_width": 32},
        {"variant": "pooled", "activation": "gelu"},
    ],
    ids=str,
)
def test_a_relative_saves_exports_and_takes_gradients(options, tmp_path):
    model, images = randomize(tiny_model(**options, input_shape=(37, 45, 3))), noise(2, 37, 45, 3)
    expected = outputs(model, images)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(outputs(ResNet(weights=tmp_path / "model.keras"), images), expected)
    version = keras_resnet.export(model, tmp_path / "served")
    served = tf.saved_model.load(version).signatures["pixels"](images=tf.constant(images))
    np.testing.assert_allclose(served["probabilities"], expected, atol=1e-5)
    assert b"_XlaMustCompile" not in (version / "saved_model.pb").read_bytes()  # TF Serving has no XLA.
    with tf.GradientTape() as tape:
        score = model(np.float32(images), training=True)[0, 0]
    assert np.abs(tape.gradient(score, model.get_layer("conv2_block1_2_conv").kernel)).max() > 0


def as_transformers(key):
    parts = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
    key = re.sub(r"^(conv|bn)1\.", lambda m: f"resnet.embedder.embedder.{parts[m[1]]}.", key)
    key = re.sub(r"\.(conv|bn)(\d)\.", lambda m: f".layer.{int(m[2]) - 1}.{parts[m[1]]}.", key)
    key = re.sub(r"downsample\.(\d)", lambda m: f"shortcut.{parts[m[1]]}", key)
    key = re.sub(r"^layer(\d)", lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers", key)
    return key.replace("fc.", "classifier.1.")


def test_key_layouts_give_the_same_network(tmp_path):
    state, images = timm_state("bottleneck", (2, 1)), noise(1, 40, 40, 3)

    def read(name, rename, extra=(), config=None, **options):
        renamed = {rename(key): value for key, value in state.items()} | dict.fromkeys(extra, np.zeros(1))
        return ResNet(weights=write_state(tmp_path / name, renamed, config), **options)

    expected = outputs(read("torchvision", str), images)
    labels = {"id2label": {str(number): f"name {number}" for number in range(1000)}}
    named = read("transformers", as_transformers, config=labels)
    assert named.class_names[7] == "name 7"
    for model in (
        named,
        read("parallel", "module.{}".format),
        read("detector", "backbone.body.{}".format, ["rpn.bias"]),
    ):
        np.testing.assert_array_equal(outputs(model, images), expected)
    early = read("v1", as_transformers, config={"downsample_in_bottleneck": True})
    assert early.get_layer("conv3_block1_1_conv").strides == (2, 2)
    with pytest.raises(InputError, match=r"also has layer1\.0\.se"):
        read("squeezed", str, ["layer1.0.se.fc1.bias"])
    with pytest.raises(InputError, match="another activation"):
        read("swish", as_transformers, config={"hidden_act": "silu"})


@pytest.mark.parametrize("variant", ["v1.5", "d"])
@pytest.mark.parametrize("channels", [2, 4, 13])
def test_a_stem_takes_any_number_of_channels(tmp_path, variant, channels):
    config = {"pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    folder, rgb = write_state(tmp_path / "w", timm_state("basic", (1, 1), variant=variant), config), noise(1, 24, 24, 3)
    rgb = np.float32(rgb)
    if channels == 2:
        rgb[..., 2] = rgb[..., :2].mean(axis=-1)
    adapted = ResNet(weights=folder, input_shape=(24, 24, channels))
    pictures = rgb[..., np.arange(channels) % 3]
    np.testing.assert_allclose(outputs(adapted, pictures), outputs(ResNet(weights=folder), rgb), atol=1e-6)
    assert np.abs(adapted.layers[3].kernel).sum(axis=(0, 1, 3)).min() > 0  # Every channel is seen.


def test_a_pair_gives_the_features_of_both(tmp_path, monkeypatch):
    asked, images = serve_hub(tmp_path, monkeypatch), noise(2, 64, 64, 3)
    pair, *alone = (
        outputs(ResNet(weights=weights, include_top=False), images)
        for weights in (f"{GENERAL}+{CAPTIONED}", GENERAL, CAPTIONED)
    )
    np.testing.assert_allclose(pair[:, 3:-3, 3:-3], np.concatenate(alone, -1)[:, 3:-3, 3:-3], atol=1e-4)
    np.testing.assert_allclose(pair, np.concatenate(alone, -1), atol=0.05)  # The border's padding differs a little.
    assert all(revision == CATALOGUE[repository].revision is not None for repository, revision in asked)


def test_root_pooling_by_hand():
    layer = keras.saving.get_registered_object("keras_resnet>RootPooling")()
    np.testing.assert_allclose(layer(np.float32([[[[8, 0, 32], [10, 0, 0]]]])), [[0.6, 0, 0.8]], atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("repository", [name for name in REFERENCES if "/" in name])
def test_released_weights_give_their_own_librarys_numbers(repository):
    try:
        weights = find_weights(f"hf://{repository}")
    except InputError as error:
        if "Could not download" not in str(error):
            raise
        pytest.skip(str(error))
    release = CATALOGUE[repository]
    assert weights.architecture.name == release.model
    model = ResNet(weights=weights, include_top=bool(weights.classes), pooling="avg", classifier_activation=None)
    images = REFERENCES["even" if "clip" in repository else "odd"]
    difference = np.abs(outputs(model, images) - REFERENCES[repository]).max()
    print(f"{repository}: largest difference {difference:.1e}")
    assert difference < 1e-4
    if repository.startswith("timm/"):  # The catalogue repeats what the config says.
        path = Path(huggingface_hub.hf_hub_download(repository, "model.safetensors", revision=release.revision))
        assert state_dicts.read(path, repository).framing == weights.framing
