"""`python -m pytest -m gpu` checks a machine's GPUs. Each job is a process of its own, since TensorFlow keeps a
GPU's memory until its process ends."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import COMMAND, TINY_FLAGS, python, write_classes

GPUS = len(tf.config.list_physical_devices("GPU"))
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not GPUS, reason="TensorFlow sees no GPU")]
VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
EXACT = ["--precision=float32", "--xla=off"]


def seeing(gpus, **variables):
    return {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(VISIBLE[:gpus]) or "-1", **variables}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    data = write_classes(folder / "data", ["a", "b", "c"], 30)
    recipe = ["--recipe=cifar-paper", "--steps=10", "--batch_size=16", "--learning_rate=0.02", "--checkpoint_every=5"]

    def run(name, gpus, *flags, **variables):
        command = [*COMMAND, "train", f"--data={data}", *TINY_FLAGS, *recipe, "--freeze_bn", *flags]
        subprocess.run([*command, f"--out={folder / name}"], check=True, env=seeing(gpus, **variables))
        assert (
            json.loads((folder / name / "config.json").read_text())["execution"]["device"] == ("CPU", "GPU")[gpus > 0]
        )
        return folder / name

    return run


def weights(run, step=10):
    with np.load(run / f"checkpoints/step-{step:09}.npz") as saved:
        return np.concatenate([saved[name].ravel() for name in saved if name.startswith("model/")])


def gap(run, reference):
    """As a share of how far the last five steps have moved the weights."""
    return np.linalg.norm(weights(run) - weights(reference)) / np.linalg.norm(
        weights(reference) - weights(reference, 5)
    )


@pytest.fixture(scope="module")
def on_one(job):
    return job("one", 1, *EXACT)


def test_parity_with_the_cpu(job, on_one):
    assert gap(on_one, job("cpu", 0, *EXACT)) < 0.05


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_xla_and_mixed_precision(job, on_one, precision):
    assert gap(job(precision, 1, f"--precision={precision}", "--xla=on"), on_one) < (
        0.5 if precision == "auto" else 0.05
    )


def test_the_devices_augmentation_equals_the_cpus(job):
    flags = [*EXACT, "--augment=modern"]
    assert gap(job("modern", 1, *flags, "--xla=on"), job("modern-cpu", 0, *flags)) < 0.1


@pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")
def test_two_gpus_equal_one(job, on_one):
    assert gap(job("two", 2, *EXACT, "--xla=on", "--strategy=mirrored"), on_one) < 0.05


def test_a_resume_under_op_determinism_is_exact(job):
    whole = job("whole", 1, *EXACT, TF_DETERMINISTIC_OPS="1")
    left_out = shutil.ignore_patterns("result.json", "model.keras", "export", "step-000000010.npz")
    shutil.copytree(whole, whole.with_name("resumed"), ignore=left_out)
    assert gap(job("resumed", 1, *EXACT, TF_DETERMINISTIC_OPS="1"), whole) == 0


def test_the_export_answers_alike_on_a_gpu_and_a_cpu(on_one):
    code = """import sys, numpy as np, tensorflow as tf
images = tf.constant(np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8))
print(tf.saved_model.load(sys.argv[1]).signatures["pixels"](images)["probabilities"].numpy().tolist())"""
    on_gpu, on_cpu = (json.loads(python(code, on_one / "export/1", env=seeing(gpus))) for gpus in (1, 0))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.01)
