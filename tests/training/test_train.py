import csv
import dataclasses
import errno
import os
import shutil
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_resnet
from keras_resnet import InputError, RunStopped, train
from keras_resnet.data.sources.opening import open_data
from keras_resnet.runs.claiming import claim
from keras_resnet.training import defaults
from keras_resnet.training.request import Request
from tests.helpers import (
    TINY,
    after_step,
    largest_difference,
    outputs,
    read_json,
    saved_weights,
    scene,
    snapshot,
    tinted,
    tinted_arrays,
    tiny_model,
    write_classes,
)
from tests.picture_forms import forms


@pytest.fixture
def unfinished(run, tmp_path):
    """The run as a kill just after its last checkpoint leaves it."""
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("export", "*.keras", "result.json"))
    assert [path.name[-6:] for path in sorted(folder.glob("checkpoints/*"))] == ["20.npz", "30.npz"]
    return folder


def test_the_folder(run, photos):
    assert {path.name for path in run.iterdir()} - {".lock"} == {
        *("config.json", "history.csv", "checkpoints", "model.keras", "export", "report.html", "result.json"),
        *("tensorboard", "inventory.npz", "held_out.json"),
    }
    result, config = read_json(run / "result.json"), read_json(run / "config.json")
    expected = {"top1": 1, "split": "val", "examples": 9, "steps": 30, "resumed_from_step": 0}
    assert expected.items() <= result.items()
    assert result["train_top1"] > 0.9 and result["images_per_second"] > 0 and 0 < result["input_wait"] < 1
    assert (config["format_version"], config["recipe"]["name"]) == (3, "cifar-fast")

    history = list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in history] == list(range(3, 31, 3))
    events = tf.compat.v1.train.summary_iterator(str(next(run.glob("tensorboard/*"))))
    logged = [value.simple_value for event in events for value in event.summary.value if value.tag == "train_loss"]
    assert logged == pytest.approx([float(row["train_loss"]) for row in history], rel=1e-4)

    held_out = read_json(run / "held_out.json")
    trained_on = [keras.utils.load_img(p) for p in photos.rglob("*.png") if str(p.relative_to(photos)) not in held_out]
    model = keras.saving.load_model(run / "model.keras")
    np.testing.assert_allclose(model.get_layer("normalization").mean, np.mean(trained_on, axis=(0, 1, 2)), rtol=1e-5)
    assert model.class_names == ["<b>red", "=green", "blué"]


def test_final_statistics_are_those_of_augmented_pictures(run, photos):
    model = keras.saving.load_model(run / "model.keras")
    plain = np.float32([keras.utils.load_img(path) for path in photos.rglob("*.png")])
    padded = np.pad(plain, [(0, 0), (4, 4), (4, 4), (0, 0)])
    shifted = np.concatenate([padded[:, y : y + 16, x : x + 16] for y in range(9) for x in range(9)])
    first = keras.Model(model.input, model.get_layer("conv1_conv").output)
    stored = model.get_layer("conv1_bn").moving_mean.numpy()
    to_shifted, to_plain = (np.abs(outputs(first, x).mean(axis=(0, 1, 2)) - stored).mean() for x in (shifted, plain))
    assert to_shifted < to_plain / 3


def test_a_finished_run_is_left_alone(run, run_arguments):
    before = snapshot(run)
    assert train(out=run, **run_arguments) == {**read_json(run / "result.json"), "out": str(run)}
    assert snapshot(run) == before


def test_a_damaged_checkpoint_falls_back_and_resumes_exactly(run, run_arguments, unfinished, messages):
    newest = unfinished / "checkpoints/step-000000030.npz"
    damaged = bytearray(newest.read_bytes())
    damaged[len(damaged) // 2 : len(damaged) // 2 + 400] = bytes(400)
    newest.write_bytes(damaged)
    assert train(out=unfinished, **run_arguments)["resumed_from_step"] == 20
    assert any(f"{newest} is damaged" in line for line in messages)
    assert largest_difference(saved_weights(unfinished), saved_weights(run)) == 0
    assert (unfinished / "history.csv").read_text() == (run / "history.csv").read_text()


def test_signals_save_and_a_resume_may_compute_differently(run_arguments, tmp_path, monkeypatch):
    for step, number in [(4, signal.SIGTERM), (8, signal.SIGINT)]:
        after_step(monkeypatch, step, lambda number=number: os.kill(os.getpid(), number))
        with pytest.raises(RunStopped, match=f"saved at step {step + 1}") as stop:
            train(out=tmp_path, **run_arguments)
        assert stop.value.exit_status == 128 + number
    result = train(out=tmp_path, **{**run_arguments, "precision": "bfloat16", "replicas": 2, "accumulate": 2})
    assert (result["resumed_from_step"], result["top1"]) == (9, 1)
    assert keras.saving.load_model(tmp_path / "model.keras").get_layer("conv1_conv").compute_dtype == "float32"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.3}, "recipe.learning_rate was 0.2 and is now 0.3"),
        ({"shortcut": "B"}, "model.shortcut was 'A' and is now 'B'"),
        ({"seed": 1}, "seed was 0"),
    ],
)
def test_a_resume_with_other_settings_is_refused(run_arguments, unfinished, change, message):
    before = snapshot(unfinished)
    with pytest.raises(InputError, match=message):
        train(out=unfinished, **run_arguments, **change)
    assert snapshot(unfinished) == before


def test_data_may_move_but_not_change(run_arguments, unfinished, photos, tmp_path):
    moved = shutil.copytree(photos, tmp_path / "moved", copy_function=shutil.copy)
    assert train(out=unfinished, **{**run_arguments, "data": moved})["resumed_from_step"] == 30
    scene(16, 16).save(moved / "blué/3.png")
    with pytest.raises(InputError, match="changed blué/3"):
        train(out=unfinished, **{**run_arguments, "data": moved})


@pytest.mark.parametrize(
    ("model", "side", "recipe"),
    [
        (None, 32, "cifar-sprint"),
        (None, 16, "cifar-fast"),
        ("resnet56", 96, "cifar-fast"),
        ("resnet18", 32, "cifar-sgd"),
        (None, 96, "scratch"),
    ],
)
def test_the_recipe_follows_from_model_and_picture_size(model, side, recipe):
    data = open_data((np.zeros((4, side, side, 3), np.uint8), np.arange(4) % 2))
    request, sizes = Request(data, model, "none"), np.array([[side, side]])
    assert defaults.choose_recipe(request, data, defaults.choose_start(request, data, sizes), sizes).name == recipe


def test_a_run_from_a_later_release_is_refused(run_arguments, unfinished):
    (unfinished / "config.json").write_text('{"format_version": 4}')
    with pytest.raises(InputError, match="Upgrade"):
        train(out=unfinished, **run_arguments)


def test_two_jobs_cannot_share_a_folder(run_arguments, unfinished):
    with claim(unfinished), pytest.raises(InputError, match="Another job"):
        train(out=unfinished, **run_arguments)


def test_a_full_disk_keeps_the_last_checkpoint(run_arguments, unfinished, monkeypatch):
    def fill_the_disk(path, *_, **__):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (unfinished / "checkpoints/step-000000030.npz").unlink()
    before = snapshot(unfinished / "checkpoints")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(RunStopped, match="No space left"):
        train(out=unfinished, checkpoint_every=1, **run_arguments)
    assert snapshot(unfinished / "checkpoints") == before


def test_divergence_keeps_a_finite_checkpoint(run_arguments, tmp_path):
    with pytest.raises(RunStopped, match="finite"):
        train(out=tmp_path, checkpoint_every=1, learning_rate=1e30, **run_arguments)
    saved = np.load(max(tmp_path.glob("checkpoints/*")))
    assert all(np.isfinite(saved[key]).all() for key in saved if key != "progress")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shortcut": "D"}, "got 'D'"),
        ({"model": "resnet21"}, "6n\\+2"),
        ({"data": "nowhere"}, "does not exist"),
        ({"data": "gs://bucket/photos"}, "remote path"),
        ({"out": "gs://bucket/run"}, "remote path"),
        ({"replicas": 2, "batch_size": 7}, "multiple of 2, such as 6"),
        ({"batch_size": 40}, "more than the 36 training images"),
        ({"epochs": 1}, "either epochs or steps"),
        ({"learning_rate": float("nan")}, "positive number"),
        ({"recipe": "probe"}, "Pass weights"),
        ({"strategy": "multi_worker"}, "TF_CONFIG"),
        ({"image_size": 10**6}, "at most 4096"),
    ],
)
def test_bad_input_leaves_nothing_behind(run_arguments, tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        train(**{**run_arguments, **change})
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize("name", ["thesis.txt", "config.json", "cache/a", "model.keras", "inventory.npz"])
def test_a_folder_with_other_work_is_refused(run_arguments, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="folder"):
        train(out=tmp_path, **run_arguments)
    assert snapshot(tmp_path) == {tmp_path / name: b"{}"}


def test_every_form_trains_and_broken_files_are_all_named(tmp_path, messages):
    folder = write_classes(tmp_path / "photos", ["plain", "odd"], 2, side=70)
    for name, (data, _) in forms().items():
        (folder / "odd" / name).write_bytes(data)
    (folder / "plain/empty.jpg").touch()
    (folder / "odd/cut.png").write_bytes((folder / "plain/0.png").read_bytes()[:200])
    options = {**TINY, "out": tmp_path / "run", "recipe": "imagenet-paper", "epochs": 2}
    with pytest.raises(InputError, match=r"(?s)2 files.*skip_broken.*odd/cut\.png.*plain/empty\.jpg"):
        train(folder, **options)
    train(folder, skip_broken=True, **options)
    assert any("cut.png" in line and "empty.jpg" in line for line in messages)
    config = read_json(tmp_path / "run/config.json")
    assert config["data"]["train_examples"] + config["data"]["held_out_examples"] == len(forms()) + 4
    assert config["recipe"]["batch_size"] == 16  # The recipe's 256, shrunk to the power of two that fits.
    assert config["recipe"]["learning_rate"] == pytest.approx(0.1 / 4)


def test_a_probe_of_a_tiny_imbalanced_set_changes_only_the_head_and_balances_it(run, tmp_path):
    # Six green pictures are the common class and three the rare one, so only balancing gives green to the rare.
    tints, labels = np.array([2] * 34 + [1] * 9), np.array([0] * 40 + [1] * 3)
    images = np.stack([tinted(tint, 0) for tint in tints])
    data = ((images, labels), (images[[0, -1]] + 1, [0, 1]))
    result = train(data, weights=run, recipe="probe", out=tmp_path / "balanced")
    assert (result["top1"], result["steps"]) == (1, 0)
    assert largest_difference(saved_weights(tmp_path / "balanced")[:-2], saved_weights(run)[:-2]) == 0
    even = train(data, weights=run, recipe="probe", class_weight={0: 1, 1: 1}, out=tmp_path / "even")
    assert even["top1"] == 0.5
    assert keras_resnet.load(tmp_path / "even").predict(images[-1])["scores"][0] == pytest.approx(6 / 9, abs=0.1)


def test_going_on_from_a_run_with_other_classes(run, tmp_path):
    # Sorted, the run's classes are red, blue and green. These are in another order, so its head would score 0.
    folder = write_classes(tmp_path / "new", ["y", "x", "z"], 5, seed=99)
    recipe = dataclasses.replace(keras_resnet.RECIPES["finetune"], frozen_stages=2)
    assert train(folder, weights=run, out=tmp_path / "run", recipe=recipe, epochs=2)["top1"] == 1
    before, after = (keras.saving.load_model(path / "model.keras") for path in (run, tmp_path / "run"))
    assert after.class_names == ["x", "y", "z"]
    for name in ("conv1_conv", "conv1_bn", "conv2_block1_1_bn", "conv3_block1_1_conv"):
        moved = largest_difference(before.get_layer(name).get_weights(), after.get_layer(name).get_weights())
        assert (moved > 0) == name.startswith("conv3")
        assert after.get_layer(name).trainable  # The recipe froze it only while it trained.


def test_fine_tuning_at_a_smaller_size_ends_at_the_full_size(run, tmp_path):
    seen, recipe = set(), dataclasses.replace(keras_resnet.RECIPES["finetune"], frozen_stages=0, train_scale=0.25)
    images, labels = tinted_arrays(24, side=140)  # Noise, which the smaller size averages away.
    options = {"weights": run, "recipe": recipe, "image_size": 140, "batch_size": 8, "epochs": 2}
    data = ((images, labels), (images[:3], labels[:3]))
    train(data, out=tmp_path, augment=lambda batch: seen.add(tuple(batch.shape[1:3])) or batch, **options)
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert (seen, model.input_shape) == ({(35, 35)}, (None, 140, 140, 3))
    first = outputs(keras.Model(model.input, model.get_layer("conv1_conv").output), images)
    np.testing.assert_allclose(model.get_layer("conv1_bn").moving_variance, first.var(axis=(0, 1, 2)), rtol=0.15)


def test_the_users_own_model_is_trained(tmp_path):
    images, labels = tinted_arrays(60)
    body = tiny_model(stem="cifar", stages=(1, 1), include_top=False, pooling="avg", input_shape=(8, 8, 3))
    model = keras.Sequential([body, keras.layers.Dropout(0.1), keras.layers.Dense(3)])
    train((images, labels), model, out=tmp_path, steps=30, batch_size=12, replicas=2, augment="flip")
    assert (outputs(model, images).argmax(axis=1) == labels).mean() > 0.9
    with pytest.raises(InputError, match=r"Dense\(3\)"):
        train((images, labels), lambda: tiny_model(), out=tmp_path / "other")


def test_a_function_gets_the_classes_and_the_shape(tmp_path):
    def build(classes, input_shape):
        return keras_resnet.CifarResNet(
            8, classes=classes, input_shape=input_shape, preactivation=True, shortcut="highway"
        )

    assert train(tinted_arrays(60), build, out=tmp_path, steps=30, batch_size=12, augment="flip")["top1"] > 0.9
