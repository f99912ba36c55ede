"""Replicas and workers against one replica, through the command line."""

import csv
import signal
import sys

import pytest

from tests.helpers import TINY_FLAGS, largest_difference, saved_weights, write_classes
from tests.training.processes import Job, complete

pytestmark = pytest.mark.slow
EXAMPLES = 1003


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    write_classes(data / "train", ["a", "b", "c"], 20)
    # With two tints in the wrong folders, a miscount cannot hide behind a perfect score.
    write_classes(data / "val", ["a", "c", "b"], 334, seed=5000)
    write_classes(data / "val" / "a", ["more"], 1, seed=9000)
    recipe = ["--recipe=cifar-paper", "--steps=10", "--batch_size=16", "--learning_rate=0.02", "--eval_every=9"]
    return [f"--data={data}", *TINY_FLAGS, *recipe, "--precision=float32"]


@pytest.fixture(scope="module")
def reference(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")

    def one_replica(bn_flag):
        if not (folder / bn_flag).exists():
            complete([*flags, bn_flag], folder / bn_flag)
        return folder / bn_flag

    return one_replica


def counts(run):
    """Right answers in the distributed evaluation at step 9, and in the final one."""
    found = [float(row["top1"]) * EXAMPLES for row in csv.DictReader((run / "history.csv").read_text().splitlines())]
    assert found == pytest.approx([round(count) for count in found], abs=0.01)
    return [round(count) for count in found]


@pytest.mark.parametrize("workers", [1, 2], ids=["two replicas", "two workers"])
@pytest.mark.parametrize(("bn_flag", "xla"), [("--freeze_bn", "off"), ("--freeze_bn", "on"), ("--sync_bn", "off")])
def test_ten_steps_equal_one_replicas(flags, reference, tmp_path, workers, bn_flag, xla):
    spread = "--strategy=multi_worker" if workers == 2 else "--replicas=2"
    result = complete([*flags, bn_flag, f"--xla={xla}", spread], tmp_path / "run", workers)
    difference = largest_difference(saved_weights(tmp_path / "run"), saved_weights(reference(bn_flag)))
    print(f"{spread} {bn_flag} xla={xla}: weights differ by {difference:.1e}, counts {counts(tmp_path / 'run')}")
    assert difference < 1e-4
    assert result["examples"] == EXAMPLES
    assert counts(tmp_path / "run") == counts(reference(bn_flag))
    assert len(list(tmp_path.glob("run/tensorboard/*"))) == len(list(tmp_path.glob("run/export/*"))) == 1


def test_sigterm_to_one_worker_saves_and_stops_both(flags, tmp_path):
    out = tmp_path / "run"
    with Job([*flags, "--steps=100000"], out, workers=2) as job:
        assert job.wait_until((out / "history.csv").exists), job.output()
        job.processes[1].send_signal(signal.SIGTERM)
        assert job.statuses(60) == [143, 143], job.output()
    step = int(max(out.glob("checkpoints/*")).stem.removeprefix("step-"))
    assert job.output().count(f"saved at step {step:,}") == 2


def test_the_chief_reports_a_workers_own_error(flags, tmp_path):
    code = """import os, tensorflow as tf
from keras_resnet.cli.main import main
from keras_resnet.runs.progress import Progress
def run_out(_):
    raise tf.errors.ResourceExhaustedError(None, None, "OOM")
if '"index": 1' in os.environ["TF_CONFIG"]:
    Progress.add_step = run_out
main()"""
    with Job(flags, tmp_path / "run", workers=2, program=[sys.executable, "-c", code]) as job:
        assert job.statuses(120) == [1, 1], job.output()
    assert "Worker 1 failed: The device ran out of memory. Pass --accumulate=2" in job.logs[0].read_text()


def test_a_refusal_on_the_chief_ends_every_worker(flags, tmp_path):
    with Job([*flags, "--batch_size=15"], tmp_path / "run", workers=2) as job:
        assert job.statuses(90) == [2, 1], job.output()
    assert "multiple of 2" in job.output()
