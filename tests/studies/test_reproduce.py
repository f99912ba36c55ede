import csv
import json
import os
import signal
from xml.etree import ElementTree

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_resnet
from keras_resnet import InputError, RunStopped, reproduce
from keras_resnet.cli.main import main
from keras_resnet.runs.folder import RunFolder
from keras_resnet.runs.progress import Progress
from keras_resnet.studies.catalog import STUDIES, Contender
from keras_resnet.studies.reporting import Outcome, outcome_table
from keras_resnet.training.start import NamedModel
from tests.helpers import outputs, snapshot, tinted_arrays, write_classes

DATA = (tinted_arrays(24), tinted_arrays(9, seed=100))


def orthogonal(x, filters, stride, name):
    return keras.layers.Conv2D(
        filters, 1, stride, use_bias=False, kernel_initializer="orthogonal", trainable=False, name=f"{name}_skip"
    )(x)


RELATIVES = {
    "highway": {"stages": (1, 1), "shortcut": "highway"},
    "preactivation": {"stages": (1, 1), "preactivation": True},
    "orthogonal": {"stages": (1, 1), "shortcut": orthogonal},
}
BUDGET = {"steps": 12, "seeds": 1, "precision": "float32"}


def cells(table):
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Stopped by SIGTERM in its second run, and then resumed."""
    folder, add_step, steps = tmp_path_factory.mktemp("study"), Progress.add_step, []

    def step_and_stop(*arguments):
        add_step(*arguments)
        steps.append(None)
        if len(steps) == 17:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Progress, "add_step", step_and_stop)
        with pytest.raises(RunStopped, match="same command resumes") as stop:
            reproduce("shortcuts", DATA, out=folder, networks=RELATIVES, **BUDGET)
        assert stop.value.exit_status == 128 + signal.SIGTERM
        result = reproduce("shortcuts", DATA, out=folder, networks=RELATIVES, **BUDGET)
    return folder, result, len(steps)


def test_a_resumed_study_takes_no_step_twice(study):
    assert study[2] == 12 * len(RELATIVES)


def test_the_table_and_figures_show_each_run(study):
    folder, result, _ = study
    assert (folder / "table.md").read_text("utf-8") == result["table"]
    history = list(csv.DictReader((folder / "history.csv").read_text().splitlines()))
    for name, row in cells(result["table"]).items():
        top1 = json.loads((folder / f"study-runs/{name}-seed0/result.json").read_text())["top1"]
        assert float(row["Val error, %"]) == pytest.approx(100 - 100 * top1, abs=0.01)
        assert float([line for line in history if line["network"] == name][-1]["top1"]) == pytest.approx(top1, 1e-5)
    assert len(ElementTree.parse(folder / "figure.svg").findall(".//{*}polyline")) == 2 * len(RELATIVES)
    assert len(ElementTree.parse(folder / "analysis.svg").findall(".//{*}polyline")) == 6 * len(RELATIVES)


@pytest.mark.parametrize("name", RELATIVES)
def test_each_relative_trains_saves_and_exports(study, name):
    run = RunFolder(study[0] / f"study-runs/{name}-seed0")
    images, labels = DATA[1]
    expected = outputs(keras.saving.load_model(run.model), images)
    assert (expected.argmax(axis=1) == labels).all()
    served = tf.saved_model.load(run.export / "1")
    np.testing.assert_allclose(served.signatures["pixels"](tf.constant(images))["probabilities"], expected, atol=1e-4)


def test_the_orthogonal_skip_stays_orthogonal(study):
    model = keras.saving.load_model(study[0] / "study-runs/orthogonal-seed0/model.keras")
    kernel = model.get_layer("conv2_block1_0_skip").kernel.numpy()[0, 0]
    np.testing.assert_allclose(kernel @ kernel.T, np.eye(16), atol=1e-5)


def test_another_budget_is_refused_and_changes_nothing(study):
    before = snapshot(study[0])
    with pytest.raises(InputError, match="steps was 12 and is now 5"):
        reproduce("shortcuts", DATA, out=study[0], networks=RELATIVES, **{**BUDGET, "steps": 5})
    assert snapshot(study[0]) == before


def test_spread_and_gap_by_hand(tmp_path):
    def outcome(name, scores, **paper):
        runs = [RunFolder(tmp_path / f"{name}{seed}") for seed in range(3)]
        for run, top1 in zip(runs, scores, strict=True):
            run.path.mkdir()
            run.result.write_text(json.dumps({"top1": top1, "train_top1": 0.95}))
        return Outcome(Contender({}, **paper), runs, {"costs": [{"parameters": 1000}, {"parameters": 234}]})

    outcomes = {"A": outcome("a", [0.87, 0.90, 0.93], cifar_error=8.75), "B": outcome("b", [0.88, 0.92, 0.96])}
    table = cells(outcome_table(outcomes, "test"))
    assert list(table["A"].values()) == ["A", "1,234", "5.00 ± 0.00", "10.00 ± 3.00", "", "8.75"]
    assert table["B"]["Against A"] == "-2.00 ± 2.89"  # The root of (9 + 16) / 3.


def test_the_studies_networks_are_what_their_names_say():
    def describe(study):
        contenders = STUDIES[study].contenders | STUDIES[study].on_request
        options = {name: dict(contender.options) for name, contender in contenders.items()}
        found = {name: NamedModel.of(rest.pop("model"), None, rest).architecture for name, rest in options.items()}
        return {name: (spec.depth, spec.shortcut) for name, spec in found.items()}

    for name, found in (describe("degradation") | describe("depth")).items():
        kind, depth = name.split("-")
        assert found == (int(depth), "none" if kind == "plain" else "A")
    assert [describe("shortcuts")[name] for name in ("A", "B", "C", "highway")] == [
        (20, shortcut) for shortcut in ("A", "B", "C", "highway")
    ]


def test_the_cost_table_agrees_with_the_paper(capsys):
    main(["reproduce", "costs"])
    table = cells(capsys.readouterr().out)
    assert table["VGG-19"]["Parameters"] == "143,667,240"  # As keras.applications states.
    assert [row["Parameters"] for row in table.values()][1:] == ["21,623,848", "21,797,672"]
    for row in table.values():
        assert float(row["Multiply-adds, G"]) == pytest.approx(float(row["Paper, G"]), rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"study": "width"}, "degradation, shortcuts, depth, costs"),
        ({"networks": ["D"]}, "A, B, C, highway, preactivation, plain; got 'D'"),
        ({"networks": []}, "must list some"),
        ({"networks": {"../up": {}}}, "letters, digits"),
        ({"networks": {"=sum": {}}}, "letters, digits"),
        ({"networks": {"a": {}, "A": {}}}, "more than case"),
        ({"networks": {"a": {"seed": 3}}}, "cannot set seed"),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": 101}, "at most 100"),
        ({"recipe": "quick"}, "cifar-fast"),
        ({"data": DATA[0]}, "no test or val split"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_refused_and_leave_nothing(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        keras_resnet.reproduce(**{"study": "shortcuts", "data": DATA, "out": tmp_path / "out", **arguments})
    assert not (tmp_path / "out").exists()


def test_a_folder_with_other_work_is_left_alone(tmp_path):
    (tmp_path / "table.md").write_text("mine")
    with pytest.raises(InputError, match="holds other work"):
        reproduce("depth", DATA, out=tmp_path)
    assert (tmp_path / "table.md").read_text() == "mine"


def test_a_broken_file_is_named(tmp_path):
    for split in ("train", "test"):
        write_classes(tmp_path / "data" / split, ["a", "b"], 2)
    (tmp_path / "data/test/b/1.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"b/1\.png"):
        reproduce("depth", tmp_path / "data", out=tmp_path / "out")
