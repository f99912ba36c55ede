"""oneDNN's reference convolution, which is a thousand times slower, must never run on a CPU with AVX2 alone."""

import os

import keras
import pytest

import keras_resnet
from keras_resnet import hardware
from keras_resnet.exporting import saved_model
from tests.helpers import python, tiny_model

pytestmark = pytest.mark.skipif(not hardware.onednn_wins(), reason="needs an x86 CPU under Linux")
AVX2 = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1", hardware.ONEDNN: "1"}
CODE = """
import keras_resnet, keras, numpy as np, tensorflow as tf
images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
stock = keras.saving.load_model("stock.keras")
together = stock.predict(images, verbose=0)
for batch_size in (2, 1):
    np.testing.assert_allclose(stock.predict(images, batch_size, verbose=0), together, rtol=1e-4, atol=1e-3)
list(keras_resnet.predict(images[0], model="ours.keras"))
tf.saved_model.load("export/1").signatures["pixels"](tf.constant(images[:1]))
"""


def test_stock_layers_the_predictor_and_an_export_from_elsewhere_avoid_it(tmp_path, monkeypatch):
    monkeypatch.setitem(saved_model.MOST_CONSTANTS, "float32", 0)
    keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Conv2D(16, 3)]).save(tmp_path / "stock.keras")
    tiny_model().save(tmp_path / "ours.keras")
    keras_resnet.export(tmp_path / "ours.keras", tmp_path / "export")
    convolutions = [line for line in python(CODE, cwd=tmp_path, env=AVX2).splitlines() if ",convolution," in line]
    assert len(convolutions) > 15
    assert not [line for line in convolutions if ",ref:" in line]
