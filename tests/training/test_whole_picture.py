"""By default, nothing that decides the target is cropped away or mirrored."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageDraw

from keras_resnet import evaluate, load, train
from keras_resnet.data import views
from keras_resnet.data.sources.opening import open_data
from keras_resnet.data.symmetry import mirroring_keeps_targets
from keras_resnet.framing import Framing, stated_shape
from keras_resnet.training import defaults
from keras_resnet.training.request import Request
from tests.helpers import TINY, encode, noise, read_json, tinted_arrays

QUICK = {**TINY, "steps": 80, "batch_size": 16, "precision": "float32"}
DIRECTIONS = np.array(["right", "left", "down", "up"])


def arrows(count, side=24, ways=2, seed=0):
    """Line drawings of any size, anywhere on a noisy ground."""
    rng, pictures = np.random.default_rng(seed), []
    for row in range(count):
        picture = Image.fromarray(noise(side, side, 3, seed=seed + row) // 4)
        length = side * rng.uniform(0.4, 0.7)
        x, y, barb = rng.uniform(0, side - length), rng.uniform(0.25, 0.75) * side, length / 3
        tip = (x + length, y)
        points = [(x, y), tip, (tip[0] - barb, y - barb), tip, (tip[0] - barb, y + barb)]
        ImageDraw.Draw(picture).line(points, "white", max(2, side // 24))
        turned = np.asarray(picture)[:, :: 1 - 2 * (row % 2)]
        pictures.append(turned.transpose(1, 0, 2) if row % ways > 1 else turned)
    return np.stack(pictures), DIRECTIONS[np.arange(count) % ways]


def test_arrows_keep_their_direction(tmp_path):
    assert train((arrows(160), arrows(40, seed=500)), out=tmp_path, **QUICK)["top1"] >= 0.95
    assert read_json(tmp_path / "config.json")["recipe"]["mirror"] is False


def spots(count):
    pictures, places = noise(count, 16, 16, 3) // 4, np.random.default_rng(0).integers(0, 13, (count, 2))
    for picture, (y, x) in zip(pictures, places, strict=True):
        picture[y : y + 4, x : x + 4] = 255
    return pictures, places + 0.5


@pytest.mark.parametrize(
    ("data", "is_safe"),
    [
        (lambda: arrows(24), False),
        (lambda: arrows(200, side=96, ways=4), False),
        (lambda: (spots(100)[0], spots(100)[1][:, 1]), False),
        (lambda: (spots(100)[0], spots(100)[1][:, 0]), True),  # The height.
        (lambda: tinted_arrays(30), True),
        (lambda: (noise(100, 8, 8, 3), np.arange(100) % 2), False),  # Nothing shows that it is safe.
    ],
)
def test_mirroring_needs_evidence(data, is_safe):
    found = open_data(data())
    assert mirroring_keeps_targets(found, Framing(found.train.images.pixels.shape[1])) == is_safe


def test_wide_pictures_are_seen_to_their_ends_everywhere(tmp_path):
    labels = np.arange(90) % 3
    images = noise(90, 8, 48, 3) // 2
    for picture, label in zip(images, labels, strict=True):
        picture[:, -3:, label] = 255
    data = ((images[:60], labels[:60]), (images[60:], labels[60:]))
    assert train(data, out=tmp_path, **QUICK)["top1"] == evaluate(tmp_path, data)["top1"] == 1
    files = [encode(Image.fromarray(picture).resize((120, 30)), "PNG") for picture in images[60:]]
    loaded = tf.saved_model.load(tmp_path / "export/1")
    assert loaded.signatures["serving_default"](tf.constant(files))["class_ids"][:, 0].numpy().tolist() == list(
        labels[60:]
    )
    assert [each["class_ids"][0] for each in load(tmp_path).predict(files)] == list(labels[60:])
    assert evaluate(tmp_path, data, framing="crop", image_size=8)["top1"] < 0.7


@pytest.mark.parametrize(
    ("sizes", "stated", "expected"),
    [
        ([(480, 640)], {}, Framing(192, 1.0, width=256, mode="stretch")),
        ([(32, 32)], {}, Framing(32, 1.0, mode="stretch")),
        ([(300, 3000)], {}, Framing(64, 1.0, width=704, mode="stretch")),
        ([(200, 900), (900, 200), (400, 400)], {}, Framing(224, 1.0, mode="fit")),
        ([(480, 640)], {"recipe": "imagenet-paper"}, Framing(224, 0.875)),
        ([(32, 48)], {"recipe": "cifar-paper"}, Framing(32, 1.0)),
        ([(480, 640)], {"shape": stated_shape("64x96"), "framing": "fit"}, Framing(64, 1.0, width=96, mode="fit")),
    ],
)
def test_the_shape_suits_the_data(sizes, stated, expected):
    data, request, sizes = open_data(tinted_arrays(6)), Request(weights="none", **stated), np.array(sizes)
    start = defaults.choose_start(request, data, sizes)
    recipe = defaults.choose_recipe(request, data, start, sizes)
    assert defaults.choose_framing(request, data, start, recipe, sizes) == expected


def test_stretching_and_fitting_are_pillows():
    picture = noise(30, 90, 3) // 2 + 64
    small = Image.fromarray(picture).resize((24, 8), Image.Resampling.BILINEAR)
    expected = {
        "stretch": np.asarray(Image.fromarray(picture).resize((24, 16), Image.Resampling.BILINEAR)),
        "fit": np.pad(small, [(4, 4), (0, 0), (0, 0)]),
    }
    for mode, wanted in expected.items():
        found = views.framed(tf.constant(picture), Framing(16, 1.0, width=24, mode=mode), 3).numpy()
        assert np.abs(found - wanted.astype(int)).max() <= 1
