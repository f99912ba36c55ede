"""The model that trains is the one given, and what it means stays with it."""

import dataclasses
import os
import signal

import keras
import numpy as np
import pytest
from keras import layers

import keras_resnet
from keras_resnet import InputError, RunStopped, evaluate, load, train
from keras_resnet.training.strategies import resolve_execution
from tests.helpers import after_step, largest_difference, outputs, read_json, saved_weights, tinted_arrays, tiny_model
from tests.own_models import Scaled, SquashedDense, compiled, small_net

DATA = (tinted_arrays(48), tinted_arrays(12, seed=100))
QUICK = {"steps": 30, "batch_size": 12, "precision": "float32", "mirror": False}
BRIEF = {**QUICK, "steps": 4}


def stop_at(monkeypatch, step):
    after_step(monkeypatch, step, lambda: os.kill(os.getpid(), signal.SIGTERM))


@pytest.mark.parametrize("replicas", [None, 2])
def test_all_of_its_state_takes_part_and_stays(tmp_path, replicas):
    normalization, frozen, shared = layers.Normalization(), layers.Dense(8, trainable=False), layers.Dense(8)
    normalization.adapt(np.float32(DATA[0][0]))
    model = small_net(frozen, shared, Scaled(), layers.Dense(3), first=normalization)
    shared.bias.trainable = False
    before = frozen.get_weights()
    result = train(DATA, model, out=tmp_path, replicas=replicas, **QUICK)
    images, labels = DATA[1]
    assert result["top1"] == np.mean(outputs(model, images).argmax(axis=1) == labels) == 1
    assert largest_difference(frozen.get_weights(), before) == 0
    assert not shared.bias.trainable and not shared.bias.numpy().any()


def test_the_framing_and_the_names_stay_with_a_model_of_any_size(tmp_path):
    model, names = small_net(layers.Dense(3), side=None), np.array(["r", "g", "b"])
    data = tuple((images, names[labels]) for images, labels in DATA)
    train(data, model, out=tmp_path / "run", **QUICK)
    model.save(tmp_path / "mine.keras")
    for source in (model, tmp_path / "run", tmp_path / "mine.keras", keras.saving.load_model(tmp_path / "mine.keras")):
        predictor = load(source)
        assert (predictor.framing.shape, predictor.framing.mode) == ((8, 8), "stretch")
        assert predictor.predict(DATA[1][0][1])["labels"][0] == "g"
    assert evaluate(model=model, data=data)["top1"] == 1
    model.save_weights(tmp_path / "mine.weights.h5")
    twin = small_net(layers.Dense(3), side=None, seed=1)
    twin.load_weights(tmp_path / "mine.weights.h5")
    assert largest_difference(twin.get_weights(), model.get_weights()) == 0


def test_a_head_of_the_users_own_type_keeps_its_notes_in_the_run(tmp_path):
    data = tuple((images, np.eye(3)[labels] + np.eye(3)[[0]] > 0) for images, labels in DATA)
    train(data, small_net(SquashedDense(3), side=None), out=tmp_path, **BRIEF)
    with pytest.raises(InputError, match=r"model\.keras cannot be loaded.*load_model"):
        load(tmp_path)
    predictor = load(keras.saving.load_model(tmp_path / "model.keras", {"SquashedDense": SquashedDense}))
    assert predictor.framing.shape == (8, 8) and len(predictor.task.thresholds) == 3


def test_a_compiled_loss_settles_the_task_even_for_whole_numbers(tmp_path):
    data = tuple((images, 1000 + 100 * labels) for images, labels in DATA)
    model = compiled(small_net(layers.Dense(1)), "mse")
    result = train(data, model, out=tmp_path, **{**QUICK, "steps": 60})
    assert result["task"] == "regression" and result["mae"] < 20
    assert np.abs(outputs(model, data[1][0])[:, 0] - data[1][1]).mean() == pytest.approx(result["mae"], abs=0.01)


def for_numbers(true, given):
    return keras.losses.sparse_categorical_crossentropy((true + 1) % 3, given, from_logits=True)


def for_rows(true, given):
    return -keras.ops.mean(keras.ops.roll(true, 1, axis=1) * keras.ops.log_softmax(given))


@pytest.mark.parametrize(("loss", "is_compiled"), [(for_numbers, True), (for_rows, False)])
def test_the_users_loss_is_what_is_minimised(tmp_path, loss, is_compiled):
    model = compiled(small_net(layers.Dense(3)), loss if is_compiled else "mse")
    train(DATA, model, out=tmp_path, loss=None if is_compiled else loss, **QUICK)
    assert (outputs(model, DATA[1][0]).argmax(axis=1) == (DATA[1][1] + 1) % 3).all()  # These ask for the next class.
    assert not keras.saving.load_model(tmp_path / "model.keras").compiled and model.compiled


@pytest.mark.parametrize(
    ("loss", "message"),
    [("categorical_crossentropy", "from_logits=True"), (lambda true: true, "The loss fails"), ("nonsense", "nonsense")],
)
def test_a_loss_that_cannot_work_is_refused_before_the_run_exists(tmp_path, loss, message):
    with pytest.raises(InputError, match=message):
        train(DATA, small_net(layers.Dense(3)), out=tmp_path / "run", loss=loss, **BRIEF)
    assert not (tmp_path / "run/config.json").exists()


@pytest.mark.slow
def test_pretrained_is_stated_or_recorded(run, tmp_path):
    def recipe(name, body, **options):
        train(DATA, keras.Sequential([body, layers.Dense(3)]), out=tmp_path / name, **BRIEF, **options)
        return read_json(tmp_path / name / "config.json")["recipe"]["name"]

    shape = {"include_top": False, "pooling": "avg", "input_shape": (8, 8, 3)}
    stirred = tiny_model(stem="cifar", stages=(1, 1), **shape)
    stirred(np.float32(DATA[0][0]), training=True)  # Its variances are no longer 1, and it has learnt nothing.
    assert recipe("stirred", stirred) == "cifar-fast"
    assert recipe("stated", small_net(), pretrained=True) == "finetune-few"
    keras_resnet.ResNet(weights=run, **shape).save(tmp_path / "body.keras")
    assert recipe("recorded", keras.saving.load_model(tmp_path / "body.keras")) == "finetune-few"


def test_a_folder_belongs_to_one_model(tmp_path):
    def build(seed=0, activation="relu"):
        keras.utils.set_random_seed(seed)
        return small_net(layers.Dense(4, activation), layers.Lambda(lambda x: 2 * x), layers.Dense(3), seed=seed)

    first = build()
    result = train(DATA, first, out=tmp_path, **BRIEF)
    for other, message in [(build(seed=1), "weights_digest"), (build(activation="tanh"), "layers.digest")]:
        before = other.get_weights()
        with pytest.raises(InputError, match=message):
            train(DATA, other, out=tmp_path, **BRIEF)
        assert largest_difference(other.get_weights(), before) == 0
    for same in (first, build()):
        assert train(DATA, same, out=tmp_path, **BRIEF) == result
        assert largest_difference(same.get_weights(), first.get_weights()) == 0


def test_a_stopped_run_leaves_the_model_as_it_was_and_resumes_exactly(tmp_path, monkeypatch):
    def build(seed):
        keras.utils.set_random_seed(seed)
        return small_net(layers.Dropout(0.3), layers.Dense(3), seed=seed)

    options = {**QUICK, "steps": 8, "recipe": dataclasses.replace(keras_resnet.RECIPES["demo"], keep_start=0.3)}
    train(DATA, build(0), out=tmp_path / "whole", **options)
    model = build(0)
    before = model.get_weights()
    stop_at(monkeypatch, 3)
    with pytest.raises(RunStopped):
        train(DATA, model, out=tmp_path / "run", **options)
    assert largest_difference(model.get_weights(), before) == 0 and type(model.layers[-1]) is layers.Dense
    model.layers[-1].bias.assign([1, 2, 3])
    with pytest.raises(InputError, match="statistics_digest"):  # Someone has trained this one.
        train(DATA, model, out=tmp_path / "run", **options)
    train(DATA, build(1), out=tmp_path / "run", **options)  # As a script without a seed builds it again.
    assert largest_difference(saved_weights(tmp_path / "run"), saved_weights(tmp_path / "whole")) == 0


def test_a_resume_needs_the_same_augmentation_layer(tmp_path, monkeypatch):
    stop_at(monkeypatch, 1)
    with pytest.raises(RunStopped):
        train(DATA, "resnet8", stages=(1,), out=tmp_path, augment=layers.RandomRotation(0.1), **BRIEF)
    for other in (
        layers.RandomRotation(0.5),
        keras.Sequential([layers.RandomRotation(0.1), layers.RandomZoom(0.1)]),
        None,
    ):
        with pytest.raises(InputError, match="augment"):
            train(DATA, out=tmp_path, augment=other)
    assert train(DATA, out=tmp_path, augment=layers.RandomRotation(0.1))["resumed_from_step"] == 2


def test_auto_compiles_only_what_supports_jit(monkeypatch):
    monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda kind: ["a GPU"])
    auto, on = (resolve_execution("single", None, "float32", xla, 1, False) for xla in ("auto", "on"))
    turning = small_net(layers.Dense(3), first=keras.Sequential([layers.RandomRotation(0.1)]))
    assert auto.suited_to(small_net(layers.Dense(3))).xla
    assert not auto.suited_to(turning).xla and "RandomRotation" in auto.suited_to(turning).reasons[-1]
    with pytest.raises(InputError, match="RandomRotation"):
        on.suited_to(turning)
