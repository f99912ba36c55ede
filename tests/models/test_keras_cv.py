"""These need the `cv` extra, which pins its own Keras: .ci/run gives them an environment."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_resnet
from tests.helpers import TINY, largest_difference, noise, read_json, saved_weights, tinted_arrays, tiny_model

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


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/detect.py"))


def test_average_precision_by_hand(example):
    left, right, low = np.float32([[0, 0, 0.4, 0.4], [0.5, 0, 0.9, 0.4], [0, 0.5, 0.4, 0.9]])
    truths = [[("a", left, False), ("a", low, True), ("b", right, False)], [("a", right, False), ("a", low, False)]]
    # In order: a hit, a difficult one, a duplicate, another class's box, a hit. One object is missed.
    found = [[("a", left, 0.9), ("a", low, 0.8), ("a", left, 0.7), ("a", right, 0.6)], [("a", right + 0.02, 0.5)]]
    assert example["average_precision"]("a", truths, found) == pytest.approx((1 + 2 / 4) / 3)
    assert example["average_precision"]("b", truths, found) == 0


def test_the_example_learns_a_voc_folder(example, tmp_path, monkeypatch):
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (tmp_path / folder).mkdir(parents=True)
    for number, (x, y) in enumerate(np.random.default_rng(0).integers(0, 40, (40, 2))):
        pixels = noise(64, 64, 3, seed=number) // 4
        pixels[y : y + 22, x : x + 22] = 255
        Image.fromarray(pixels).save(tmp_path / f"JPEGImages/{number}.jpg")
        box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + 22}</xmax><ymax>{y + 22}</ymax>"
        text = f"<annotation><object><name>square</name><bndbox>{box}</bndbox></object></annotation>"
        (tmp_path / f"Annotations/{number}.xml").write_text(text)
    for split, numbers in (("trainval", range(32)), ("test", range(32, 40))):
        (tmp_path / f"ImageSets/Main/{split}.txt").write_text("\n".join(map(str, numbers)))
    flags = [f"--data={tmp_path}", f"--out={tmp_path / 'out'}", "--weights=none", "--image_size=64", "--epochs=10"]
    monkeypatch.setattr("sys.argv", ["detect.py", *flags])
    example["main"]()
    assert read_json(tmp_path / "out/result.json")["map"] > 0.5
    assert len(list(tmp_path.glob("out/*.jpg"))) == 8
