"""`unknown`, calibrated scores, maps of the evidence, and suspect labels."""

import dataclasses
import html
import re
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_resnet
from keras_resnet.cli.main import main
from keras_resnet.framing import Framing
from keras_resnet.inference.explaining import onto_picture
from keras_resnet.inference.familiarity import Familiarity
from keras_resnet.tasks.single_label import calibration_error
from keras_resnet.training.audit import best_scale
from tests.helpers import (
    TINY,
    classes,
    encode,
    noise,
    outputs,
    randomize,
    saved_weights,
    tinted,
    tiny_model,
    write_classes,
)

STRANGE = np.uint8(np.indices((16, 16, 3))[:2].sum(axis=0) % 2 * 255)


def test_a_strange_picture_is_flagged_by_predict_and_the_export(run, tmp_path, capsys):
    pictures = [tinted(0, 99), STRANGE]
    predictions = keras_resnet.load(run).predict(pictures)
    assert [each["unknown"] for each in predictions] == [False, True]
    files = tf.constant([encode(Image.fromarray(picture), "PNG") for picture in pictures])
    reply = tf.saved_model.load(run / "export/1").signatures["serving_default"](files)
    assert reply["unknown"].numpy().tolist() == [False, True]
    assert reply["class_ids"].numpy().tolist() == [each["class_ids"] for each in predictions]
    Image.fromarray(STRANGE).save(tmp_path / "strange.png")
    main(["predict", f"--run={run}", str(tmp_path / "strange.png")])
    assert capsys.readouterr().out.endswith("[unknown]\n")


def test_further_training_voids_the_record_of_what_is_familiar(run):
    model = keras.saving.load_model(run / "model.keras")
    assert "unknown" in keras_resnet.load(model).predict(STRANGE)
    model.layers[-1].kernel.assign(model.layers[-1].kernel + 0.01)
    assert "unknown" not in keras_resnet.load(model).predict(STRANGE)


@pytest.mark.parametrize("count", [200, 4000])
def test_false_alarms_are_rare_and_the_size_is_bounded(count):
    random = np.random.default_rng(0)
    centres = random.random((5, 40))
    known, new = (np.float32(centres[np.arange(n) % 5] + random.normal(0, 0.1, (n, 40))) for n in (count, 2000))
    found = Familiarity.from_note(Familiarity.fit(known, 10_000).note())
    assert len(found.prototypes) <= 256
    assert 0.002 < found.is_unknown(new).mean() < 0.05
    assert found.is_unknown(np.float32(random.random((200, 40)))).mean() > 0.95


def test_the_scale_undoes_a_known_temperature():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 6))
    targets = np.argmax(logits + random.gumbel(size=logits.shape), axis=1)
    assert best_scale(classes(6), 2.5 * logits, targets) == pytest.approx(0.4, rel=0.06)
    assert calibration_error(np.float32([0.9, 0.9, 0.55, 0.55]), np.array([1, 1, 1, 0])) == pytest.approx(0.075)


def test_scores_are_calibrated_on_val_and_nothing_is_fitted_on_test(tmp_path):
    results, timid = {}, dataclasses.replace(keras_resnet.RECIPES["cifar-sgd"], label_smoothing=0.5)
    for name, split, seed in [("a", "test", 5000), ("b", "test", 9000), ("c", "val", 5000)]:
        write_classes(tmp_path / name / "train", ["x", "y", "z"], 12)
        write_classes(tmp_path / name / split, ["x", "y", "z"], 10, seed=seed)
        results[name] = keras_resnet.train(
            tmp_path / name, out=tmp_path / f"run-{name}", steps=20, recipe=timid, **TINY
        )
    assert results["a"]["weights_digest"] == results["b"]["weights_digest"]
    first, second = (keras_resnet.load(tmp_path / f"run-{name}").familiarity.least_cosine for name in "ab")
    assert first == second and results["a"]["scores"].startswith("not calibrated")
    assert results["c"]["top1"] == results["a"]["top1"]
    assert results["c"]["calibration_error"] < 0.5 * results["a"]["calibration_error"]
    changed = [
        not np.array_equal(*pair) for pair in zip(*(saved_weights(tmp_path / f"run-{n}") for n in "ac"), strict=True)
    ]
    assert changed == [False] * (len(changed) - 2) + [True] * 2
    model, picture = keras.saving.load_model(tmp_path / "run-c/model.keras"), tinted(1, 7)
    assert keras_resnet.load(model).predict(picture)["scores"][0] == pytest.approx(
        outputs(model, [picture]).max(), 1e-4
    )


def test_swapped_labels_lead_the_suspects(run, tmp_path):
    data = write_classes(tmp_path / "data/train", ["x", "y", "z"], 25)
    write_classes(tmp_path / "data/val", ["x", "y", "z"], 3, seed=5000)
    swaps = {shutil.move(data / source / "3.png", data / target / "swapped.png") for source, target in ("xy", "zx")}
    keras_resnet.train(data.parent, weights=run, recipe="probe", out=tmp_path / "run")
    section = (tmp_path / "run/report.html").read_text("utf-8").split("labels that may be wrong")[1].split("<h2>")[0]
    first = map(html.unescape, re.findall(r"<small>(.*?)</small>", section)[:2])
    assert {data.parent / name for name in first} == swaps


def colour_finder(ending):
    """Output 0 is the amount of red, and output 1 that of green."""
    layers, pooling = keras.layers, keras.layers.GlobalAveragePooling2D()
    body = keras.Sequential([layers.Rescaling(1 / 255), layers.Conv2D(2, 4, 4, use_bias=False), layers.ReLU()])
    head = {
        "flatten": [layers.Flatten(), layers.Dense(2, "softmax")],
        "convolution": [layers.Conv2D(2, 1), pooling, layers.Softmax()],
        "one unit": [pooling, layers.Dense(1, "sigmoid")],
    }.get(ending) or [pooling, layers.Dense(2, ending)]
    model = keras.Sequential([keras.Input((32, 32, 3)), body, *head])
    body.set_weights([np.broadcast_to(np.float32([[1, -1], [-1, 1], [0, 0]]), (4, 4, 3, 2))])
    kernel, bias = model.weights[1:]
    pattern = [[-1], [1]] if ending == "one unit" else np.eye(2)
    kernel.assign(np.resize(np.float32(pattern), kernel.shape) * (500 if ending == "softmax" else 1))
    bias.assign(bias + 0.01)
    return model


@pytest.mark.parametrize(
    ("ending", "task", "framing"),
    [
        ("softmax", "auto", "stretch"),
        ("sigmoid", "auto", "fit"),
        ("linear", "regression", "crop"),
        ("flatten", "auto", "fit"),
        ("convolution", "auto", "stretch"),
        ("one unit", "auto", "crop"),
    ],
)
def test_the_map_peaks_on_what_decides(ending, task, framing):
    picture = noise(90, 150, 3) // 8 + 100
    picture[10:34, 40:64], picture[62:74, 90:102] = (255, 0, 0), (0, 200, 0)
    predictor = keras_resnet.load(colour_finder(ending), task=task, framing=framing, class_names=["red", "green"])
    shown = predictor.explain(encode(Image.fromarray(picture), "PNG"))
    assert shown.size == (150, 90)
    assert picture[shown.info["peak"][::-1]].tolist() == [255, 0, 0]
    assert picture[predictor.explain(picture, "green").info["peak"][::-1]].tolist() == [0, 200, 0]


@pytest.mark.parametrize("options", [{"variant": "v1"}, {"variant": "v1.5", "groups": 2, "base_width": 64}], ids=str)
def test_bottleneck_networks_are_explained(options):
    model = randomize(
        tiny_model(stages=(1, 1, 1), widths=(4, 4, 4), block="bottleneck", input_shape=(64, 96, 3), **options)
    )
    heat = keras_resnet.load(model).evidence(noise(2, 64, 96, 3))
    assert heat.shape == (2, 64, 96) and heat.max(axis=(1, 2)).tolist() == [1, 1] and np.median(heat) < 0.01


def test_what_a_crop_left_out_has_no_evidence():
    heat = onto_picture(np.ones((10, 10), np.float32), (20, 60), Framing(10, 1.0))
    assert heat[:, 20:40].min() == 1 and heat.sum() == 400


def test_predict_writes_maps_and_overwrites_nothing(run, tmp_path):
    data = write_classes(tmp_path, ["a", "b"], 1)
    before = (data / "a/0.png").read_bytes()
    found = [each["explanation"] for each in keras_resnet.predict(data, run=run, explain=data / "a")]
    assert found == [str(data / "a/0-2.png"), str(data / "a/0-3.png")]
    assert (data / "a/0.png").read_bytes() == before and Image.open(found[1]).size == (16, 16)
