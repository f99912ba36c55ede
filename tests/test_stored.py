"""What earlier releases wrote still opens. Each folder in stored/ is the core of a run of its `RUNS` entry."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_resnet
from tests.helpers import largest_difference, outputs, saved_weights, tinted_arrays

pytestmark = pytest.mark.skipif(
    tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16), reason="Keras cannot read a later Keras's files"
)
STORED = Path(__file__).parent / "stored"
DATA = (tinted_arrays(24), tinted_arrays(9, seed=100))
ARGUMENTS = {"data": DATA, "model": "resnet8", "stages": (1,), "shortcut": "C", "steps": 8, "precision": "float32"}


def own():
    layers = keras.layers
    body = [layers.Rescaling(1 / 255), layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU()]
    head = [layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.Dense(3)]
    return keras.Sequential([keras.Input((None, None, 3)), *body, *head])


LARGER = (tinted_arrays(24, 12), tinted_arrays(9, 12, seed=100))
RUNS = {
    "0.1.0": ARGUMENTS,
    "0.2.0": ARGUMENTS,
    "0.2.0-own": {"data": DATA, "model": own, "steps": 8, "precision": "float32"},
    "0.2.0-finetune": {
        "data": LARGER,
        "weights": STORED / "0.2.0",
        "recipe": "finetune",
        "steps": 8,
        "precision": "float32",
    },
    "0.3.0": {**ARGUMENTS, "data": tuple((images, 10.5 * labels) for images, labels in DATA)},
}


def unfinished(name, tmp_path):
    return shutil.copytree(STORED / name, tmp_path / "run", ignore=shutil.ignore_patterns("result.json", "model.keras"))


@pytest.mark.parametrize("name", RUNS)
def test_the_model_gives_the_same_answers(name):
    run, images = STORED / name, DATA[1][0]
    expected = np.array(json.loads((run / "probabilities.json").read_text()))
    rebuilt = [] if "own" in name else [keras_resnet.ResNet(weights=run, input_shape=(8, 8, 3))]
    for model in (keras.saving.load_model(run / "model.keras"), *rebuilt):
        np.testing.assert_allclose(outputs(model, images), expected, atol=1e-5)
    # The own model puts out logits, and only its config has the size that it was trained at.
    expected = np.asarray(keras.ops.softmax(expected)) if "own" in name else expected
    for found, row in zip(keras_resnet.load(run).predict(images), expected, strict=True):
        np.testing.assert_allclose(found.get("scores") or found["values"], np.sort(row)[::-1], atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_resumes_to_the_same_weights(name, tmp_path):
    run = unfinished(name, tmp_path)
    assert keras_resnet.train(out=run, **RUNS[name])["resumed_from_step"] == 4
    assert largest_difference(saved_weights(run), saved_weights(STORED / name)) < 1e-3
    assert (run / "config.json").read_bytes() == (STORED / name / "config.json").read_bytes()


def test_a_finished_run_of_format_2_gives_an_own_model_its_weights(tmp_path):
    run, model = shutil.copytree(STORED / "0.2.0-own", tmp_path / "run"), own()
    keras_resnet.train(out=run, **{**RUNS["0.2.0-own"], "model": model})
    assert largest_difference(model.get_weights(), saved_weights(run)) == 0


def test_a_cifar_fast_run_of_format_1_answers_to_both_names_every_time(tmp_path):
    run = unfinished("0.1.0", tmp_path)
    for recipe in ("cifar-sgd", "cifar-fast"):
        assert keras_resnet.train(out=run, recipe=recipe, **ARGUMENTS)["resumed_from_step"] == 4
    assert largest_difference(saved_weights(run), saved_weights(STORED / "0.1.0")) < 1e-3
    with pytest.raises(keras_resnet.InputError, match="was 'cifar-fast' and is now 'cifar-paper'"):
        keras_resnet.train(out=run, recipe="cifar-paper", **ARGUMENTS)
