"""The short recipe for small pictures, and images that grow."""

import dataclasses

import keras
import numpy as np
import pytest

import keras_resnet
from keras_resnet import RECIPES, InputError, train
from keras_resnet.data.pipeline import Feed
from keras_resnet.framing import Framing
from keras_resnet.models.costs import costs_by_stage
from keras_resnet.training.head_start import whitening
from tests.helpers import (
    TINY,
    after_step,
    classes,
    examples_of,
    largest_difference,
    noise,
    read_json,
    saved_weights,
    tinted_arrays,
)


def test_cifar_10_takes_under_half_a_petaflop():
    multiply_adds = sum(row["multiply_adds"] for row in costs_by_stage(keras_resnet.ShallowResNet()))
    stages = [31**2 * 24 * 64 + 2 * 15**2 * 64**2, 15**2 * 64 * 256 + 2 * 7**2 * 256**2, (7**2 + 2 * 3**2) * 256**2]
    assert multiply_adds == 31**2 * 12 * 24 + 9 * sum(stages) + 2560
    assert 6 * multiply_adds * 50_000 * RECIPES["cifar-sprint"].epochs < 0.49e15


def test_the_stem_whitens():
    pictures = np.cumsum(np.random.default_rng(0).normal(size=(50, 9, 9, 3)), axis=1)
    kernel = whitening(pictures, np.zeros((2, 2, 3, 24)))
    responses = np.array(keras.ops.conv(pictures, kernel)).reshape(-1, 24)
    np.testing.assert_allclose(
        responses.T @ responses / len(responses), np.kron([[1, -1], [-1, 1]], np.eye(12)), atol=0.01
    )


def test_each_picture_is_flipped_in_every_other_epoch():
    pixels = np.zeros((8, 8, 12, 1), np.uint8)
    pixels[:, :, :6] = 255
    feed = Feed(Framing(8, 1.0, width=12), 1, classes(8), 8, "shift")
    epochs = [
        images[np.argsort(rows), 4, 3, 0] > 0
        for images, rows in feed.training(examples_of(pixels)).take(3).as_numpy_iterator()
    ]
    assert (epochs[0] != epochs[1]).all() and (epochs[0] == epochs[2]).all() and 0 < epochs[0].sum() < 8


@pytest.mark.slow
def test_it_learns_and_resumes_exactly_and_two_replicas_learn_the_same(tmp_path, monkeypatch):
    options = {"data": tinted_arrays(60, side=12), "recipe": "cifar-sprint", "steps": 6}
    options |= {
        "model": lambda: keras_resnet.ShallowResNet(stages=(1,), widths=(32,), classes=3, input_shape=(12, 12, 3))
    }
    options |= {"precision": "float32", "batch_size": 12, "checkpoint_every": 2}
    assert train(out=tmp_path / "whole", **options)["top1"] == 1
    train(out=tmp_path / "two", replicas=2, sync_bn=True, **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        after_step(patch, 3, lambda: 1 / 0)
        train(out=tmp_path / "cut", **options)
    assert train(out=tmp_path / "cut", **options)["resumed_from_step"] == 2
    whole = saved_weights(tmp_path / "whole")
    assert largest_difference(saved_weights(tmp_path / "cut"), whole) == 0
    assert largest_difference(saved_weights(tmp_path / "two"), whole) < 0.02
    with pytest.raises(InputError, match="shallow_resnet"):
        train(tinted_arrays(12), **TINY, recipe="cifar-sprint", out=tmp_path / "other")


def test_images_grow_and_a_resume_takes_up_their_size(tmp_path, monkeypatch):
    modern = RECIPES["imagenet-modern"]
    assert [round(224 * modern.scale(step, 100)) for step in (0, 50, 51, 61, 71, 99)] == [128, 128, 160, 192, 224, 224]
    sides = []
    options = {**TINY, "recipe": dataclasses.replace(modern, augment="flip"), "steps": 10, "batch_size": 2}
    options |= {"data": (noise(10, 140, 140, 3), np.arange(10) % 2), "image_size": 140, "checkpoint_every": 1}
    step = keras_resnet.training.trainer._next
    monkeypatch.setattr("keras_resnet.training.trainer._next", lambda batches: sides.append(step(batches)) or sides[-1])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        after_step(patch, 8, lambda: 1 / 0)
        train(out=tmp_path, **options)
    train(out=tmp_path, **options)
    assert [images.shape[1] for ((images, _),) in sides] == [80] * 6 + [100, 120, 120, 140, 140]
    np.testing.assert_array_equal(sides[7][0][0], sides[8][0][0])


def test_it_is_the_default_for_small_pictures_with_a_batch_that_divides(tmp_path, monkeypatch):
    monkeypatch.setitem(RECIPES, "cifar-sprint", dataclasses.replace(RECIPES["cifar-sprint"], batch_size=10))
    train(tinted_arrays(18, side=24), out=tmp_path, steps=1, accumulate=4)
    config = read_json(tmp_path / "config.json")
    assert (config["model"]["name"], config["recipe"]["batch_size"]) == ("shallow_resnet", 8)
