"""Training jobs as real processes, alone or as two workers on loopback."""

import json
import os
import subprocess
import time

from tests.helpers import COMMAND, free_ports


class Job:
    def __init__(self, flags, out, workers=1, program=COMMAND):
        cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(workers)]}
        self.logs = [out.with_name(f"{out.name}-{index}.log") for index in range(workers)]
        self.processes = []
        for index, log in enumerate(self.logs):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            env = {**os.environ, "TF_CONFIG": config} if workers > 1 else None
            with log.open("w") as file:
                command = [*program, "train", *flags, f"--out={out}"]
                self.processes.append(subprocess.Popen(command, stdout=file, stderr=file, env=env))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def output(self):
        return "".join(log.read_text() for log in self.logs)

    def wait_until(self, condition, seconds=200):
        """False if the job ended first."""
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.output()
            if all(process.poll() is not None for process in self.processes):
                return False
            time.sleep(0.0005)
        return True

    def statuses(self, seconds=300):
        return [process.wait(seconds) for process in self.processes]


def complete(flags, out, workers=1):
    with Job(flags, out, workers) as job:
        assert job.statuses() == [0] * workers, job.output()
    return json.loads((out / "result.json").read_text())
