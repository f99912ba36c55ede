"""What earlier releases wrote still opens. Each folder in stored/ is the core of a run of `ARGUMENTS`."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_resnet
from tests.helpers import largest_difference, outputs, saved_weights, tinted_arrays

STORED = sorted((Path(__file__).parent / "stored").iterdir())
DATA = (tinted_arrays(24), tinted_arrays(9, seed=100))
ARGUMENTS = {"data": DATA, "model": "resnet8", "stages": (1,), "shortcut": "C", "steps": 8, "precision": "float32"}


@pytest.mark.parametrize("run", STORED, ids=lambda path: path.name)
def test_the_model_gives_the_same_answers(run):
    expected = json.loads((run / "probabilities.json").read_text())
    rebuilt = keras_resnet.ResNet(weights=run, input_shape=(8, 8, 3))
    for model in (keras.saving.load_model(run / "model.keras"), rebuilt):
        np.testing.assert_allclose(outputs(model, DATA[1][0]), expected, atol=1e-5)


@pytest.mark.parametrize("run", STORED, ids=lambda path: path.name)
def test_a_checkpoint_resumes_to_the_same_weights(run, tmp_path):
    unfinished = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("result.json", "model.keras"))
    assert keras_resnet.train(out=unfinished, **ARGUMENTS)["resumed_from_step"] == 4
    assert largest_difference(saved_weights(unfinished), saved_weights(run)) < 1e-3


def test_a_cifar_fast_run_of_format_1_answers_to_both_names_every_time(tmp_path):
    run = shutil.copytree(STORED[0], tmp_path / "run", ignore=shutil.ignore_patterns("result.json", "model.keras"))
    for recipe in ("cifar-sgd", "cifar-fast"):
        assert keras_resnet.train(out=run, recipe=recipe, **ARGUMENTS)["resumed_from_step"] == 4
    assert largest_difference(saved_weights(run), saved_weights(STORED[0])) < 1e-3
    with pytest.raises(keras_resnet.InputError, match="was 'cifar-fast' and is now 'cifar-paper'"):
        keras_resnet.train(out=run, recipe="cifar-paper", **ARGUMENTS)
