"""Reading targets for what they are, and tags and numbers from a table to the export."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_resnet
from keras_resnet import InputError, evaluate, load, train
from keras_resnet.cli.main import main
from keras_resnet.data.sources.opening import open_data
from keras_resnet.tasks import TASKS, Labels, MultiLabel, Regression, read_targets
from keras_resnet.tasks.multi_label import average_precision, best_threshold
from tests.helpers import TINY, encode, largest_difference, noise, outputs, read_json, saved_weights, scene

COLOURS = ("red", "green", "blue")


def table(folder, header, cells):
    for row in range(len(cells)):
        (folder / f"{row}.png").write_bytes(encode(scene(4, 4), "PNG"))
    with (folder / "t.csv").open("w", newline="") as file:
        rows = ([f"{row}.png", *([cell] if isinstance(cell, str) else cell)] for row, cell in enumerate(cells))
        csv.writer(file).writerows([["path", *header.split()], *rows])
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("header", "cells", "stated", "kind", "names", "targets"),
    [
        ("label", ["10", "2", "2"], None, "single_label", ("2", "10"), [1, 0, 0]),
        ("count", ["10", "2"], "regression", "regression", ("count",), [[10], [2]]),
        ("label", ["1.5", "-2", "3e2"], None, "regression", ("label",), [[1.5], [-2], [300]]),
        ("kg", ["1,5", "2,25", "30"], None, "regression", ("kg",), [[1.5], [2.25], [30]]),
        ("x y", [("0.5", "7.5"), ("1", "2")], None, "regression", ("x", "y"), [[0.5, 7.5], [1, 2]]),
        ("label", ["road; river", "", "road"], None, "multi_label", ("river", "road"), [[1, 1], [0, 0], [0, 1]]),
        ("label", ["['a', 'b c']", "[]"], None, "multi_label", ("a", "b c"), [[1, 1], [0, 0]]),
        ("tags", ["a b", "a", "b"], None, "multi_label", ("a", "b"), [[1, 1], [1, 0], [0, 1]]),
        ("cat dog", [("1", "1"), ("FALSE", "0")], None, "multi_label", ("cat", "dog"), [[1, 1], [0, 0]]),
        ("cat dog", [("0", "1"), ("1", "0")], None, "single_label", ("cat", "dog"), [1, 0]),
        ("label", ["tench, Tinca", "sea lion"], None, "single_label", ("sea lion", "tench, Tinca"), [1, 0]),
    ],
)
def test_a_tables_targets_are_read_for_what_they_are(tmp_path, header, cells, stated, kind, names, targets):
    data = open_data(table(tmp_path, header, cells), TASKS.get(stated))
    assert (data.task.kind, data.task.names, data.train.targets.tolist()) == (kind, names, targets)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("label", ["1.1", "1.2"] * 3, "--task=single_label .* or --task=regression"),
        ("label", ["a,b", "a", "b,c"], "--task=single_label .* or --task=multi_label"),
        ("label", ["1.5", "2.5", "heavy"], "line 4: the label 'heavy' is not a number"),
        ("label", ["a;b", "B"], "'b' at .* line 2 and 'B' at .* line 3"),
        ("age width", [("3", "640"), ("4", "480")], "--label: age, width"),
    ],
)
def test_targets_with_two_readings_are_asked_about(tmp_path, header, cells, message):
    with pytest.raises(InputError, match=message):
        open_data(table(tmp_path, header, cells))


def test_figures_by_hand():
    scores, truth = np.array([0.9, 0.8, 0.8, 0.3, 0.1]), np.array([1, 0, 1, 1, 0], bool)
    assert average_precision(scores, truth) == pytest.approx((1 + 2 / 3 + 3 / 4) / 3)
    assert best_threshold(scores, truth) == pytest.approx(0.2)
    tags = MultiLabel(("a", "absent"), (0.5, 0.85))
    figures = tags.measure(np.stack([scores, scores], 1), np.stack([truth, truth & False], 1))
    assert figures == pytest.approx({"map": (1 + 2 / 3 + 3 / 4) / 3, "f1": 2 * 2 / (4 + 3)})
    figures = Regression(("x",)).measure(np.float32([[1], [2], [6]]), np.float32([[0], [2], [4]]))
    assert figures == pytest.approx({"mae": 1, "rmse": (5 / 3) ** 0.5, "r2": 1 - 5 / 8})


@pytest.fixture(scope="module")
def lamps(tmp_path_factory):
    """Each colour's lamp is on or off. `watts` is far from 0, `volts` tiny, and both follow from the lamps."""
    folder, on = tmp_path_factory.mktemp("lamps"), np.random.default_rng(0).random((80, 3)) < 0.4
    rows = [["path", "tags", "watts", "volts", "split"]]
    for row, flags in enumerate(on):
        Image.fromarray(noise(8, 12, 3, seed=row) // 3 + np.uint8(150 * flags)).save(folder / f"{row}.png")
        tags = ";".join(name for name, flag in zip(COLOURS, flags, strict=True) if flag)
        rows.append(
            [f"{row}.png", tags, 5000 + flags @ [100, 200, 400], 0.001 * flags[0], "train" if row < 60 else "val"]
        )
    with (folder / "lamps.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder, rows[61:]


@pytest.fixture(scope="module")
def tag_run(lamps, tmp_path_factory):
    out = tmp_path_factory.mktemp("tags")
    train(lamps[0] / "lamps.csv", out=out, **TINY, steps=60, batch_size=12, precision="float32")
    return out


def served(run, files):
    loaded = tf.saved_model.load(run / "export/1")
    return loaded.signatures["serving_default"](tf.constant([file.read_bytes() for file in files]))


def test_tags_from_a_table_to_the_export(lamps, tag_run, capsys):
    (folder, rows), result = lamps, read_json(tag_run / "result.json")
    assert result["map"] == 1 and result["f1"] > 0.95
    assert {name: evaluate(tag_run)[name] for name in ("map", "f1")}.items() <= result.items()
    predictor, files = load(tag_run), [folder / row[0] for row in rows]
    found, reply = predictor.predict(files), served(tag_run, files)
    assert sum(set(each["tags"]) == set(row[1].split(";")) - {""} for each, row in zip(found, rows, strict=True)) >= 19
    np.testing.assert_allclose(reply["scores"], [each["scores"] for each in found], atol=1e-5)
    assert np.sum(reply["scores"], axis=1).max() > 1.5  # Each has its own probability.
    assert read_json(tag_run / "export/1/assets.extra/model.json")["task"]["thresholds"] == list(
        predictor.task.thresholds
    )
    assert "mAP 1.0000" in (tag_run / "report.html").read_text()
    assert keras_resnet.ResNet(weights=tag_run).get_layer("predictions").activation.__name__ == "sigmoid"

    main(["predict", f"--run={tag_run}", "--format=csv", *map(str, files)])
    assert [row["tags"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == [
        ";".join(each["tags"]) for each in found
    ]


def test_thresholds_come_from_training_images_alone(lamps, tag_run, tmp_path):
    text = (lamps[0] / "lamps.csv").read_text().splitlines()
    spoilt = [f"{row[0]},red,0,0,val" for row in lamps[1]]
    (lamps[0] / "spoilt.csv").write_text("\n".join([*text[:61], *spoilt]))
    for name in ("lamps", "spoilt"):
        train(lamps[0] / f"{name}.csv", weights=tag_run, recipe="probe", out=tmp_path / name)
    first, second = (load(tmp_path / name).task.thresholds for name in ("lamps", "spoilt"))
    assert first == second and len(set(first)) == 3


@pytest.mark.parametrize("start", ["scratch", "finetune-all", "probe"])
def test_numbers_come_out_in_the_users_units(lamps, tag_run, tmp_path, capsys, start):
    (folder, rows), files = lamps, [lamps[0] / row[0] for row in lamps[1]]
    options = {"weights": tag_run, "recipe": start} if start != "scratch" else TINY
    options = options | ({} if start == "probe" else {"steps": 100, "batch_size": 12, "precision": "float32"})
    result = train(folder / "lamps.csv", label=["watts", "volts"], out=tmp_path, **options)
    truth, found = np.array([row[2:4] for row in rows]), load(tmp_path).predict(files)
    errors = np.abs([each["values"] for each in found] - truth).mean(axis=0)
    assert (errors < 0.3 * truth.std(axis=0)).all() and found[0]["names"] == ["watts", "volts"]
    assert result["mae"] == pytest.approx(errors.mean(), rel=1e-3) and result["r2"] > 0.85
    pixels = np.stack([Image.open(file) for file in files])
    for values in (served(tmp_path, files)["values"], outputs(keras_resnet.ResNet(weights=tmp_path), pixels)):
        np.testing.assert_allclose(values, [each["values"] for each in found], rtol=1e-4, atol=1e-7)
    main(["evaluate", f"--run={tmp_path}", "--format=json"])
    assert [row["mae"] for row in json.loads(capsys.readouterr().out)["per_target"]] == pytest.approx(errors, rel=1e-3)


def test_config_repeats_a_run_and_flags_override_it(tag_run, tmp_path):
    main(["train", f"--config={tag_run / 'config.json'}", f"--out={tmp_path / 'same'}"])
    assert largest_difference(saved_weights(tmp_path / "same"), saved_weights(tag_run)) == 0
    train(config=tag_run / "config.json", out=tmp_path / "other", steps=2, shortcut="B", class_weight={"red": 2})
    before, after = (read_json(run / "config.json") for run in (tag_run, tmp_path / "other"))
    assert after["recipe"] == before["recipe"] | {"steps": 2} and after["model"] == before["model"] | {"shortcut": "B"}
    assert after["class_weight"] == {"red": 2}


@pytest.mark.parametrize("form", ["1,{:03}.5", "1.{:03},5", "1 {:03}", "${}.50", "{} kg", "{}%"])
def test_numbers_as_a_spreadsheet_shows_them_do_not_become_classes(form):
    cells = np.array([[form.format(number)] for number in range(12)], object)
    with pytest.raises(InputError, match=r"Write them like 1250\.5"):
        read_targets(Labels(cells, ("weight",), str))


def test_an_html_entity_does_not_separate_tags():
    cells = np.array([["black &amp; white"], ["colour"]], object)
    assert read_targets(Labels(cells, ("label",), str))[0].names == ("black &amp; white", "colour")
