"""Run keras_resnet and its peers in turns, each in its own process, and print medians and ratios."""

import argparse
import contextlib
import json
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cases import CASES, MAIN
from benchmarks.photos import write_photos

ROOT = Path(__file__).parents[1]
PEER_PACKAGES = [
    "torch",
    "torchvision",
    "onnx",
    "onnxscript",
    "onnxruntime",
    "openvino",
    "nncf",
    "scikit-learn",
    "timm",
]
COMMAND = [sys.executable, "-m", "keras_resnet"]
PAUSE = 0.4  # For the last contender's threads and queues to come to rest.


class Contender:
    def __init__(self, function, arguments, case, options):
        self.scratch = Path(tempfile.mkdtemp(prefix="keras-resnet-benchmark-"))
        folders = {"photos": str(options.photos), "scratch": str(self.scratch / "out")}
        (self.scratch / "out").mkdir()
        arguments = {name: folders.get(name, value) for name, value in arguments.items()}
        if "export" in arguments:
            arguments["export"] = str(exported(arguments["export"], options.photos, options.exports))
        order = {"function": function, "arguments": arguments, "seconds": options.seconds, "settle": case.settle}
        python = peers_python(options.peers) if function.startswith("peers.") else sys.executable
        with (self.scratch / "log").open("w") as log:
            self.process = subprocess.Popen(
                [python, "-m", "benchmarks.worker", json.dumps(order)],
                cwd=ROOT,
                env={**os.environ, "TF_FORCE_GPU_ALLOW_GROWTH": "true"},  # Contenders share the GPU's memory.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def reply(self):
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise RuntimeError(f"A contender failed:\n{(self.scratch / 'log').read_text()[-3000:]}")

    def round(self):
        time.sleep(PAUSE)
        print(file=self.process.stdin, flush=True)
        return self.reply()

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.scratch)


def peers_python(folder):
    python = folder / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    if subprocess.run([python, "-c", "import nncf, timm"], capture_output=True).returncode:
        subprocess.run([python, "-m", "pip", "install", *PEER_PACKAGES], check=True, stdout=sys.stderr)
        subprocess.run([python, "-m", "pip", "uninstall", "-y", "openvino-telemetry"], check=True, stdout=sys.stderr)
    return python


def exported(flags, photos, folder):
    """Written once, by a process of its own, so that a contender's memory is only that of serving."""
    path = folder / re.sub(r"\W+", "-", " ".join(flags))
    if not path.exists():
        data = [f"--data={photos}"] if "--precision=int8" in flags else []
        subprocess.run([*COMMAND, "export", *flags, *data, f"--out={path}"], check=True, stdout=sys.stderr)
    return path


def measure(case, options):
    """Each contender's replies, one for each round."""
    wanted = {name: spec for name, spec in case.contenders.items() if re.search(options.only, name)}
    replies = {name: [] for name in wanted}
    with contextlib.ExitStack() as stack:

        def start(name):
            return stack.enter_context(contextlib.closing(Contender(*wanted[name], case, options)))

        waiting = {} if case.fresh_process else {name: start(name) for name in wanted}
        for contender in waiting.values():
            contender.reply()
        for _ in range(options.rounds):
            for name in wanted:
                replies[name].append(start(name).reply() if case.fresh_process else waiting[name].round())
    return replies


def print_case(title, case, replies, peak):
    print(f"\n{title}\n\n| Contender | Median {case.unit} | Range | Ratio | Of matmul peak | Peak RAM, GB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    rates = {name: [reply["rate"] for reply in rounds] for name, rounds in replies.items()}
    for name, own in rates.items():
        median, baseline = statistics.median(own), next(iter(rates.values()))
        ratio = statistics.median(a / b for a, b in zip(own, baseline, strict=True))
        share = f"{median * case.gigaflops_per_image / peak:.0%}" if peak and case.gigaflops_per_image else ""
        memory = replies[name][-1]["peak_bytes"] / 1e9
        print(f"| {name} | {median:.4g} | {min(own):.4g}-{max(own):.4g} | {ratio:.2f} | {share} | {memory:.2f} |")
    sys.stdout.flush()


def describe_machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    gpus = subprocess.getoutput("nvidia-smi -L") if shutil.which("nvidia-smi") else "no GPU"
    return f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores, {gpus}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(MAIN), help=f"any of: {' '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="the least length of a contender's turn")
    parser.add_argument("--only", default="", help="a pattern for the contenders to run")
    parser.add_argument("--photos", type=Path, help="a folder of CLASS/*.jpg; by default, generated ones")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="where the peers get installed")
    parser.add_argument("--exports", type=Path, help="a folder in which to keep exports for the next time")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    options.peers = options.peers.absolute()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        options.photos = (options.photos or write_photos(Path(folder, "photos"), 400, (500, 375))).absolute()
        options.exports = (options.exports or Path(folder, "exports")).absolute()
        peak = None
        for title in options.cases:
            replies = measure(CASES[title], options)
            if title == "matmul":
                peak = max(reply["rate"] for rounds in replies.values() for reply in rounds)
            print_case(title, CASES[title], replies, peak)


if __name__ == "__main__":
    main()
