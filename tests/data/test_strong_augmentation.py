"""Each operation against Pillow's, on which RandAugment was defined."""

import json
import os

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from keras_resnet.data.strong_augmentation import DRAWS, OPERATIONS, augment, mix, transform
from tests.helpers import noise, python, scene

GREY = (128,) * 3
PICTURE = Image.fromarray(np.asarray(scene(40, 50)) // 2 + 30 + noise(40, 50, 3) // 8)


def affine(*matrix):
    return PICTURE.transform(PICTURE.size, Image.Transform.AFFINE, matrix, fillcolor=GREY)


AT_HALF_STRENGTH = {
    "identity": PICTURE,
    "rotate": PICTURE.rotate(15, fillcolor=GREY),
    "shear_x": affine(1, 0.15, -0.15 * 20, 0, 1, 0),
    "shear_y": affine(1, 0, 0, 0.15, 1, -0.15 * 25),
    "translate_x": affine(1, 0, 0.225 * 50, 0, 1, 0),
    "translate_y": affine(1, 0, 0, 0, 1, 0.225 * 40),
    "autocontrast": ImageOps.autocontrast(PICTURE),
    "equalize": ImageOps.equalize(PICTURE.resize((500, 400), Image.Resampling.NEAREST)).resize((50, 40), 0),
    "posterize": ImageOps.posterize(PICTURE, 6),
    "solarize": ImageOps.solarize(PICTURE, 128),
    "brightness": ImageEnhance.Brightness(PICTURE).enhance(1.45),
    "contrast": ImageEnhance.Contrast(PICTURE).enhance(1.45),
    "colour": ImageEnhance.Color(PICTURE).enhance(1.45),
    "sharpness": ImageEnhance.Sharpness(PICTURE).enhance(1.45),
}


def test_one_batch_gives_each_picture_its_own_operation():
    count = len(OPERATIONS)
    got = transform(tf.constant(np.float32([PICTURE] * count)), tf.range(count), tf.fill([count], 0.5))
    for name, picture in zip(OPERATIONS, got.numpy(), strict=True):
        assert (np.abs(picture - np.asarray(AT_HALF_STRENGTH[name])) <= 1).mean() > 0.99, name


@pytest.mark.parametrize("count", [1, 5, 200])
def test_a_target_has_the_share_that_its_picture_has(count):
    shades = np.float32(np.arange(count) % 2)
    draws = np.random.default_rng(0).random((count, 4), np.float32)
    pictures, targets = mix(tf.constant(np.tile(shades[:, None, None, None], (1, 6, 9, 1))), shades[:, None], draws)
    np.testing.assert_allclose(np.mean(pictures, axis=(1, 2)), targets, atol=1e-5)
    if count == 200:  # Beta(0.2, 0.2) puts 33% between 0.1 and 0.9.
        assert np.mean(np.abs(targets[draws[:, 0] < 0.5] - 0.5) < 0.4) == pytest.approx(0.33, abs=0.1)


def batch():
    return noise(8, 12, 16, 3), np.eye(8, dtype=np.float32), np.random.default_rng(0).random((8, DRAWS), np.float32)


def test_compiled_halves_equal_the_whole():
    whole, compiled = augment(*batch()), tf.function(augment, jit_compile=True, autograph=False)
    halves = [compiled(*(array[rows] for array in batch())) for rows in (slice(4), slice(4, 8))]
    for expected, parts in zip(whole, zip(*halves, strict=True), strict=True):
        assert np.isclose(np.concatenate(parts), expected, atol=1.01 if expected.ndim == 4 else 1e-5).mean() > 0.995


def test_jax_gives_the_same_pictures(tmp_path):
    np.savez(tmp_path / "batch.npz", *batch())
    code = """import jax, numpy as np
from keras_resnet.data.strong_augmentation import augment
print(jax.jit(augment)(*np.load("batch.npz").values())[0].tolist())"""
    found = json.loads(python(code, cwd=tmp_path, env={**os.environ, "KERAS_BACKEND": "jax"}))
    assert np.isclose(found, augment(*batch())[0], atol=1.01).mean() > 0.995
