import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from keras_resnet.cli.main import COMMANDS, main
from tests.helpers import TINY_FLAGS, python


def test_the_example_trains_quietly_on_the_sample(tmp_path):
    example = Path(__file__).parents[2] / "examples/train.py"
    env = {name: value for name, value in os.environ.items() if not name.startswith("TF_CPP")}
    command = [sys.executable, example, "--strategy=mirrored", *TINY_FLAGS, "--epochs=1"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("No --data given") and len(done.stderr.splitlines()) < 14
    (result,) = tmp_path.glob("runs/*/result.json")
    assert json.loads(result.read_text())["top1"] > 0.5
    assert "on 1,000 test images" in done.stdout


def test_importing_loads_no_tfds_and_no_plotting_library():
    # Keras loads matplotlib wherever another package has installed it, so that much is not ours.
    code = """
import sys, keras
before = set(sys.modules)
import keras_resnet
keras_resnet.train, keras_resnet.analyze
print(sorted({"tensorflow_datasets", "matplotlib"} & (set(sys.modules) - before)))
"""
    assert python(code) == "[]\n"


def test_predict_formats_keep_names_as_text(run, photos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    name = '=1+1, "a"\x1b.png'
    shutil.copy(photos / "=green/0.png", name)
    printed = {}
    for output_format in ("jsonl", "csv", "table"):
        main(["predict", name, f"--run={run}", f"--format={output_format}", "--top=2"])
        printed[output_format] = capsys.readouterr().out
    line = json.loads(printed["jsonl"])
    assert (line["path"], line["labels"][0], len(line["scores"])) == (name, "=green", 2)
    (row,) = csv.DictReader(printed["csv"].splitlines())
    assert (row["path"], row["label"]) == (f"./{name}", "'=green")
    assert float(row["score_2"]) == pytest.approx(line["scores"][1], abs=1e-6)
    assert "\x1b" not in printed["table"] and printed["table"].startswith("=green")


def test_evaluate_and_export(run, tmp_path, capsys):
    main(["evaluate", f"--run={run}"])
    assert (
        "top-1 1.0000 (95%: 0.701 to 1.000), top-5 1.0000 (95%: 0.701 to 1.000) on 9 images" in capsys.readouterr().out
    )
    main(["export", f"--run={run}", f"--out={tmp_path}"])
    assert capsys.readouterr().out == f"{tmp_path / '1'}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command, capsys):
    main([command, "--help"])
    assert ("--seeds" if command == "reproduce" else "--weights") in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit"], "no command 'fit'"),
        (["train", "--epoch=3"], "epochs"),
        (["train", "--steps=many"], "many"),
        (["train", "--stages=1,x"], "'x'"),
        (["train", "photos"], "--data=photos"),
        (["predict", "--run=nowhere", __file__], "nowhere is not a run"),
        (["predict", "absent.jpg"], "absent.jpg does not exist"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stop:
        main(words)
    assert stop.value.code == 2
    assert message in capsys.readouterr().err
