"""--weights=pretrained, on tiny stand-ins for the released backbones."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import keras_resnet
from keras_resnet import InputError, train
from keras_resnet.inference.predictor import Predictor
from keras_resnet.ridge import leave_one_out
from keras_resnet.training import search
from keras_resnet.weights.catalogue import CAPTIONED, GENERAL, LIGHT
from tests.helpers import largest_difference, noise, read_json, saved_weights, tinted_arrays, write_classes
from tests.stand_in_hub import serve_hub

PAIR = f"{GENERAL}+{CAPTIONED}"


@pytest.fixture
def asked(tmp_path, monkeypatch):
    return serve_hub(tmp_path / "hub", monkeypatch)


def test_leaving_one_out_equals_refitting():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 30)), rng.normal(size=(12, 2))
    (guesses,) = leave_one_out(x, y, [2.0])
    for row in range(12):
        others, targets = np.delete(x, row, 0), np.delete(y, row, 0)
        kernel = np.linalg.solve(others.T @ others + 2 * np.eye(30), others.T @ targets)
        np.testing.assert_allclose(guesses[row], x[row] @ kernel, atol=1e-9)


@pytest.mark.parametrize("winner", [PAIR, pytest.param(CAPTIONED, marks=pytest.mark.slow)])
def test_photos_get_a_search_whose_features_are_computed_once(asked, tmp_path, monkeypatch, messages, winner):
    trial, readable, seen = search._trial, Predictor.readable, []
    monkeypatch.setattr(
        search, "_trial", lambda name, *rest: trial(name, *rest)._replace(unexplained=0.6 - 0.1 * (name == winner))
    )
    monkeypatch.setattr(
        Predictor, "readable", lambda self, images, *a, **k: seen.append(len(images)) or readable(self, images, *a, **k)
    )
    monkeypatch.setattr("keras_resnet.training.results.write_float", None)  # The first start fails at its export.
    folder, run = write_classes(tmp_path / "photos", "abc", 10, side=70), tmp_path / "run"
    with pytest.raises(TypeError):
        train(folder, out=run, precision="float32")
    weights = saved_weights(run)
    monkeypatch.setattr("keras_resnet.training.results.write_float", keras_resnet.exporting.export.write_float)
    assert train(folder, weights="pretrained", out=run, precision="float32")["top1"] == 1
    assert seen == [24, 6, 6] and largest_difference(saved_weights(run), weights) == 0
    config = read_json(run / "config.json")
    assert (config["model"]["weights"], config["recipe"]["name"]) == (winner, "probe")
    assert all(any(line in text for text in messages) for line in (*config["reasons"], "To serve", "--weights=none"))

    file = folder / "b/0.png"
    served = tf.saved_model.load(run / "export/1").signatures["serving_default"](tf.constant([file.read_bytes()]))
    assert served["labels"][0, 0] == b"b"
    if winner == PAIR:
        other = write_classes(tmp_path / "other", "yxz", 5, side=70, seed=7)
        assert train(other, weights=run, out=tmp_path / "next")["top1"] == 1
        assert train(other, weights=run, steps=2, out=tmp_path / "steps", precision="float32")["steps"] == 2


def test_imagenet_stays_among_imagenet_weights_and_trains_where_features_are_blind(asked, tmp_path, monkeypatch):
    monkeypatch.setitem(
        keras_resnet.RECIPES, "finetune-all", dataclasses.replace(keras_resnet.RECIPES["finetune-all"], epochs=0.2)
    )
    data = (noise(260, 16, 16, 3), np.random.default_rng(0).normal(size=260))
    for _ in range(2):
        assert train(data, weights="imagenet", image_size=32, out=tmp_path / "run")["steps"] == 3
    assert read_json(tmp_path / "run/config.json")["model"]["weights"] == LIGHT
    assert not any("clip" in repository for repository, _ in asked)


@pytest.mark.parametrize(
    ("best", "general", "images", "outputs", "expected"),
    [
        ((0.2, 0.03), 0.05, 50_000, 10, (PAIR, "probe")),
        ((0.3, 0.10), 0.12, 500, 10, (PAIR, "probe")),
        ((0.3, 0.10), 0.12, 5000, 10, (GENERAL, "finetune-many")),
        ((0.3, 0.10), 0.30, 5000, 10, (PAIR, "probe")),
        ((0.8, 0.50), 0.55, 5000, 500, (PAIR, "probe")),
        ((0.9, 0.90), 0.95, 300, 1, (LIGHT, "finetune-all")),
    ],
)
def test_steps_are_taken_only_where_they_pay(best, general, images, outputs, expected):
    trials = search.Trial(PAIR, slice(0), *best, None), search.Trial(GENERAL, slice(0), 1, general, None)
    assert search._how_much_to_train(*trials, images, outputs)[:2] == expected


def test_offline_it_says_what_to_do_and_none_needs_nothing(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    data = tinted_arrays(12, side=70)
    with pytest.raises(InputError, match=r"timm/resnet50d\.ra2_in1k.*--weights=none"):
        train(data, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    monkeypatch.setattr("keras_resnet.training.trainer.Trainer.fit", offline)
    with pytest.raises(keras_resnet.RunStopped):
        train(data, weights="none", out=tmp_path / "run")
    config = read_json(tmp_path / "run/config.json")
    assert (config["model"]["name"], config["model"]["weights"], config["recipe"]["name"]) == (
        "resnet18",
        None,
        "scratch",
    )
