"""From class folders to an accuracy: `train --weights=pretrained` against the peer, as whole commands, in turns.

python -m benchmarks.transfer flowers/train,flowers-test cifar10/train,cifar10/test --per_class=50
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.__main__ import ROOT, describe_machine, peers_python


def link_classes(source, target, most):
    for folder in sorted(filter(Path.is_dir, Path(source).resolve().iterdir())):
        (target / folder.name).mkdir(parents=True)
        paths = sorted(folder.iterdir())
        for path in random.Random(0).sample(paths, min(most or len(paths), len(paths))):
            (target / folder.name / path.name).symlink_to(path)


def timed(*words):
    started = time.perf_counter()
    done = subprocess.run(words, capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return time.perf_counter() - started, done.stdout


def ours(data, weights):
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--data={data}", f"--weights={weights}", f"--out={out}"]
        seconds, _ = timed(sys.executable, "-m", "keras_resnet", "train", *flags)
        result, config = (json.loads(Path(out, name).read_bytes()) for name in ("result.json", "config.json"))
    return seconds, result["top1"], f"{config['model']['name']}, {config['recipe']['name']}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="+", metavar="TRAIN,TEST")
    parser.add_argument("--per_class", type=int, help="the most training images of a class")
    parser.add_argument("--tests_per_class", type=int)
    parser.add_argument("--weights", default="pretrained")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="where the peers get installed")
    options = parser.parse_args()
    python = peers_python(options.peers.absolute())
    print(describe_machine())
    print("| Data | Chosen | Top-1 | The peer's | Seconds | The peer's |\n| --- | --- | ---: | ---: | ---: | ---: |")
    for pair in options.sets:
        with tempfile.TemporaryDirectory() as data:
            train, test = pair.split(",")
            link_classes(train, Path(data, "train"), options.per_class)
            link_classes(test, Path(data, "val"), options.tests_per_class)
            peer_script = ROOT / "benchmarks/probe_peer.py"
            rounds = [(ours(data, options.weights), timed(python, peer_script, data)) for _ in range(options.rounds)]
        (_, top1, chosen), (_, peers_top1) = rounds[0]
        seconds = [f"{statistics.median(turn[side][0] for turn in rounds):.0f}" for side in (0, 1)]
        print(f"| {train} | {chosen} | {top1:.3f} | {float(peers_top1):.3f} | {' | '.join(seconds)} |", flush=True)


if __name__ == "__main__":
    main()
