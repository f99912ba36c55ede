"""These need the `cv` extra, which pins its own Keras: .ci/run gives them an environment."""

import keras
import numpy as np
import pytest

import keras_resnet
from tests.helpers import TINY, largest_difference, noise, saved_weights, tinted_arrays, tiny_model

keras_cv = pytest.importorskip("keras_cv", reason="needs the cv extra")


def test_retinanet_trains_on_our_backbone():
    keras.utils.set_random_seed(0)
    backbone = tiny_model(
        stages=(1, 1, 1, 1), widths=(4, 4, 8, 8), include_top=False, freeze_bn=True, input_shape=(None, None, 3)
    )
    detector = keras_cv.models.RetinaNet(backbone=backbone, num_classes=2, bounding_box_format="xywh")
    detector.compile(optimizer=keras.optimizers.Adam(1e-4), classification_loss="focal", box_loss="smoothl1")
    boxes = {"boxes": np.float32([[[10, 10, 40, 40]]] * 2), "classes": np.ones((2, 1), "float32")}
    before = backbone.get_weights()
    losses = detector.fit(np.float32(noise(2, 128, 128, 3)), boxes, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert largest_difference(backbone.get_weights(), before) > 0


def test_a_keras_cv_layer_augments_the_pipeline(tmp_path):
    options = {"data": tinted_arrays(60, side=16), **TINY, "steps": 30, "batch_size": 12}
    cutout = keras_cv.layers.RandomCutout(0.4, 0.4)
    assert keras_resnet.train(out=tmp_path / "cut", augment=cutout, **options)["top1"] > 0.9
    keras_resnet.train(out=tmp_path / "plain", **options)
    assert largest_difference(saved_weights(tmp_path / "cut"), saved_weights(tmp_path / "plain")) > 1e-3
