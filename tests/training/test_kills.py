"""SIGKILL at random moments. KERAS_RESNET_TEST_KILLS=20 gives the long form."""

import os
import random
import time

import pytest
import tensorflow as tf

from tests.helpers import TINY_FLAGS, largest_difference, saved_weights
from tests.training.processes import Job, complete

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("KERAS_RESNET_TEST_KILLS", "4"))


def newest_step(out):
    return max((path.name for path in out.glob("checkpoints/step-*")), default="")


def await_moment(job, out, moment, rng):
    drafts = {"checkpoint": "checkpoints/.partial-*", "export": "export/.partial-*"}
    if moment in drafts:
        old = set(out.glob(drafts[moment]))
        reached = job.wait_until(lambda: set(out.glob(drafts[moment])) - old)
        time.sleep(rng.uniform(0, 0.5) if moment == "export" else 0)
    else:
        start = newest_step(out)
        reached = job.wait_until(lambda: newest_step(out) > max(start, "step-000000001"))
        time.sleep(rng.uniform(0, 0.1))
    assert reached, job.output()


@pytest.mark.parametrize("workers", [1, 2])
def test_kills_change_nothing(photos, tmp_path, workers):
    flags = [f"--data={photos}", *TINY_FLAGS, "--recipe=imagenet-paper", "--batch_size=8", "--precision=float32"]
    flags += [f"--steps={40 * KILLS}", "--checkpoint_every=7", "--eval_every=50"]
    complete(flags, tmp_path / "unbroken", workers)

    out, rng = tmp_path / "killed", random.Random(0)
    in_export = max(1, KILLS // 7)
    moments = [("step", "checkpoint")[kill % 2] for kill in range(KILLS - in_export)] + ["export"] * in_export
    for kill, moment in enumerate(moments):
        with Job(flags, out, workers) as job:
            await_moment(job, out, moment, rng)
            victim = 0 if moment == "export" else kill // 2 % workers
            job.processes[victim].kill()
            killed_at = time.monotonic()
            assert 0 not in job.statuses(120), job.output()
        print(f"{moment}, process {victim}: {newest_step(out)}, all ended after {time.monotonic() - killed_at:.1f} s")
        if workers > 1:
            assert "Lost contact with another worker" in job.output()
        for version in out.glob("export/[0-9]*"):
            assert "pixels" in tf.saved_model.load(version).signatures
            assert (version / "assets.extra/tf_serving_warmup_requests").exists()

    assert complete(flags, out, workers)["resumed_from_step"] == 40 * KILLS
    assert largest_difference(saved_weights(out), saved_weights(tmp_path / "unbroken")) == 0
    assert (out / "history.csv").read_text() == (tmp_path / "unbroken/history.csv").read_text()
    assert [path.name for path in out.glob("export/*")] == ["1"]
    assert not list(out.rglob(".partial-*"))
