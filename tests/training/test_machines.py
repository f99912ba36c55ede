"""What GPUs, other machines and other systems need, tested by the nearest means that a Linux CPU has."""

import collections
import dataclasses
import os
import pathlib
import signal
import subprocess
import types

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.ops import _EagerTensorBase

from keras_resnet import InputError, ResNet50, RunStopped, export, hardware, storage, train
from keras_resnet.data import service
from keras_resnet.data.pipeline import Feed
from keras_resnet.data.sources.opening import open_data
from keras_resnet.exporting.saved_model import has_version
from keras_resnet.framing import Framing
from keras_resnet.runs.claiming import claim
from keras_resnet.runs.progress import Progress
from keras_resnet.training import failures, strategies, trainer
from keras_resnet.training.signals import noting_signals
from tests.helpers import TINY, after_step, free_ports, largest_difference, saved_weights, tiny_model, write_classes


def test_steps_read_nothing_back(run_arguments, tmp_path, monkeypatch, messages):
    reads, steps, add_step = collections.Counter(), [], Progress.add_step
    monkeypatch.setattr(trainer, "LOGGING_SECONDS", np.inf)
    monkeypatch.setattr(Progress, "add_step", lambda progress: (add_step(progress), steps.append(progress.step)))
    read = _EagerTensorBase._numpy
    monkeypatch.setattr(_EagerTensorBase, "_numpy", lambda tensor: (reads.update([len(steps)]), read(tensor))[1])
    options = {"replicas": 2, "augment": "modern", "steps": 12, "eval_every": 6}
    train(out=tmp_path, **run_arguments | options)
    assert sorted(reads) == [0, 6, 12]
    assert any("Devices: CPU" in line for line in messages)


@pytest.fixture
def dispatcher():
    kit, (port, *others) = tf.data.experimental.service, free_ports(3)
    server = kit.DispatchServer(kit.DispatcherConfig(port))
    workers = [kit.WorkerServer(kit.WorkerConfig(f"localhost:{port}", port=other)) for other in others]
    yield server.target
    for each in (*workers, server):
        each.stop()


@pytest.mark.slow
def test_a_data_service_gives_the_same_run(run_arguments, run, dispatcher, tmp_path):
    train(out=tmp_path, data_service=dispatcher, **run_arguments)
    assert largest_difference(saved_weights(tmp_path), saved_weights(run)) == 0


def test_batches_that_the_service_loses_are_made_here(photos, dispatcher, monkeypatch):
    distribute, data = tf.data.experimental.service.distribute, open_data(photos)
    monkeypatch.setattr(service, "MOST_WAITING", 3)

    def lossy(*arguments):
        return lambda batches: batches.apply(distribute(*arguments)).filter(lambda step, _: step != 7)

    monkeypatch.setattr(tf.data.experimental.service, "distribute", lossy)
    feed = Feed(Framing(8), 3, data.task, 6, "modern")
    both = (each.training(data.train, 5).take(14) for each in (feed, dataclasses.replace(feed, service=dispatcher)))
    for local, served in zip(*both, strict=True):
        assert largest_difference(*([np.float32(part) for part in batch] for batch in (local, served))) == 0


def test_a_service_that_cannot_work_is_refused(run_arguments, tmp_path):
    with pytest.raises(InputError, match="cannot be reached"):
        train(out=tmp_path / "run", data_service=f"grpc://127.0.0.1:{free_ports(1)[0]}", **run_arguments)
    assert not (tmp_path / "run/config.json").exists()


@pytest.mark.parametrize(("gpus", "way"), [(0, "AUTO"), (4, "NCCL")])
def test_workers_with_gpus_use_nccl(monkeypatch, gpus, way):
    monkeypatch.setattr(
        tf.distribute, "MultiWorkerMirroredStrategy", lambda communication_options: communication_options
    )
    monkeypatch.setattr("sys.platform", "linux")
    assert strategies._create_strategy("multi_worker", None, gpus).implementation.name == way


@pytest.mark.parametrize(("visible", "advises"), [(None, True), ("-1", False)])
def test_a_gpu_that_tensorflow_cannot_use_is_named(monkeypatch, messages, visible, advises):
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [])
    monkeypatch.setattr("shutil.which", lambda name: name)
    listing = types.SimpleNamespace(stdout="GPU 0: NVIDIA L4 (UUID: GPU-1)\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: listing)
    hardware.advise_on_idle_gpus()
    assert any("(NVIDIA L4)" in line and ".[cuda]" in line for line in messages) == advises


def test_running_out_of_memory_names_a_value_that_divides_the_batch(run_arguments, tmp_path, monkeypatch):
    def run_out():
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    after_step(monkeypatch, 1, run_out)
    with pytest.raises(RunStopped, match="--accumulate=6"):
        train(out=tmp_path, accumulate=4, **run_arguments)


def test_the_value_follows_the_devices_memory():
    # ResNet-50's convolutions put out 10.6 million values, which makes 170 MB for each image.
    config = types.SimpleNamespace(framing=Framing(), recipe=types.SimpleNamespace(batch_size=256))
    execution = strategies.Execution(tf.distribute.get_strategy())
    anatomy = types.SimpleNamespace(channels=3)
    run = types.SimpleNamespace(model=ResNet50(weights=None), config=config, execution=execution, anatomy=anatomy)
    assert [failures.fitting_accumulate(run, gigabytes * 10**9) for gigabytes in (40, 16, 8)] == [2, 4, 8]


@pytest.fixture
def windows(monkeypatch):
    """TensorFlow's own file functions fail on paths that are not ASCII."""

    def ascii_only(function, place):
        def checked(*arguments):
            assert str(arguments[place]).isascii()
            return function(*arguments)

        return checked

    monkeypatch.setattr(storage, "IS_WINDOWS", True)
    monkeypatch.setattr(storage, "PATIENCE", (0, 0))
    monkeypatch.setattr(tf.io, "read_file", None)
    monkeypatch.setattr(tf.saved_model, "save", ascii_only(tf.saved_model.save, 1))
    monkeypatch.setattr(tf.saved_model, "load", ascii_only(tf.saved_model.load, 0))
    monkeypatch.setattr(tf.summary, "create_file_writer", ascii_only(tf.summary.create_file_writer, 0))


@pytest.mark.slow
def test_a_run_on_windows_under_any_name_and_with_files_held_open(windows, tmp_path, monkeypatch, messages):
    replace, scanned = pathlib.Path.replace, set()

    def held(partial, path):
        if path.name == "history.csv" or partial not in scanned:  # By a spreadsheet, and once by a virus scanner.
            scanned.add(partial)
            raise PermissionError
        return replace(partial, path)

    monkeypatch.setattr(pathlib.Path, "replace", held)
    data, out = write_classes(tmp_path / "José", ["猫", "犬"], 6), tmp_path / "résultat"
    train(data, out=out, steps=2, batch_size=4, **TINY)
    assert (out / "export/1/saved_model.pb").exists() and any((out / "tensorboard").iterdir())
    assert any("open in another program" in line for line in messages)


def test_a_lock_that_cannot_be_deleted_does_not_hide_the_error(tmp_path, monkeypatch):
    unlink = pathlib.Path.unlink

    def unless_open(path, missing_ok=False):
        if path.name == ".lock":
            raise PermissionError
        unlink(path, missing_ok)

    monkeypatch.setattr(pathlib.Path, "unlink", unless_open)
    with pytest.raises(InputError, match="the real one"), claim(tmp_path / "run"):
        raise InputError("the real one")
    with claim(tmp_path / "run") as run:
        assert run.path.exists()


@pytest.mark.skipif(storage.IS_WINDOWS, reason="imitates Windows")
def test_ctrl_break_is_noted_where_it_exists(monkeypatch):
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR1, raising=False)
    with noting_signals() as received:
        signal.raise_signal(signal.SIGUSR1)
    assert received == [signal.SIGUSR1]


@pytest.mark.parametrize("is_listed", [True, False], ids=["known as FUSE", "the rename fails"])
def test_a_version_is_published_without_renaming_a_folder(tmp_path, monkeypatch, is_listed):
    out, replace, beside_graph = tmp_path / "a bucket", pathlib.Path.replace, []
    place = str(out).replace(" ", r"\040")
    (tmp_path / "mounts").write_text(f"bucket {place} fuse.gcsfuse rw 0 0\n" * is_listed)
    monkeypatch.setattr(storage, "MOUNTS", tmp_path / "mounts")

    def rename(*_):
        assert not is_listed
        raise OSError(24, "Too many open files")

    def watched(partial, path):
        beside_graph[:] = (each.name for each in path.parent.rglob("*"))
        return replace(partial, path)

    monkeypatch.setattr(pathlib.Path, "rename", rename)
    monkeypatch.setattr(pathlib.Path, "replace", watched)
    assert export(tiny_model(), out) == out / "1"
    assert {"variables.index", "model.json"} <= set(beside_graph) and "saved_model.pb" not in beside_graph
    assert [path.name for path in out.iterdir()] == ["1"] and "pixels" in tf.saved_model.load(out / "1").signatures
    (out / "1/saved_model.pb").unlink()
    assert not has_version(out)


def test_timms_test_size_brings_its_crop():
    framing = Framing(224, 0.95, test_crop=(288, 1.0))
    assert [framing.at((side, side)).cover for side in (224, 256, 288)] == [[235] * 2, [269] * 2, [288] * 2]
