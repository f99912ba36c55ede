"""How start-up time and peak memory grow with the data set. Linux only.

python -m benchmarks.scale files 128000 1280000    # links, in 1,000 classes, with ImageNet's odd files
python -m benchmarks.scale photos 500 5000         # 12-megapixel photos: train, then predict
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.photos import photo_bytes, write_photos

# The smallest model, so that the figures are the data's.
MODEL = ["--model=resnet18", "--stages=1", "--batch_size=8", "--checkpoint_every=1"]


def run(words, out=None):
    """(seconds, peak GB). With `out`, up to that run's next step, after which it is stopped."""

    def checkpoints():
        return {path.name for path in out.glob("checkpoints/step-*")} - {"step-000000000.npz"}

    before, started = out and checkpoints(), time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, "-m", "keras_resnet", *words], stdout=log, stderr=log)
        seconds = None
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if out and seconds is None and checkpoints() - before:
                seconds = time.monotonic() - started
                process.send_signal(signal.SIGTERM)
            time.sleep(0.05)
        if os.waitstatus_to_exitcode(ended[1]) != (143 if out else 0):
            log.seek(0)
            sys.exit(log.read()[-3000:])
    return seconds or time.monotonic() - started, ended[2].ru_maxrss * 1024 / 1e9


def link_files(folder, count):
    odd = [{"mode": "CMYK"}, {"mode": "L"}, {"image_format": "PNG"}]
    originals = [folder / f"original{number}" for number in range(997)]
    for number, path in enumerate(originals):
        path.write_bytes(photo_bytes((64, 48), number, **(odd[number] if number < len(odd) else {})))
    for number in range(count):
        synset = folder / "data" / ("val" if number < 1000 else "train") / f"n{number % 1000:08d}"
        if number < 2000:
            synset.mkdir(parents=True)
        path = synset / f"{synset.name}_{number}.JPEG"
        if number < 1000:  # Validation images that were also trained on would not count.
            path.write_bytes(photo_bytes((64, 48), 1000 + number))
        else:
            os.link(originals[number % len(originals)], path)
    return folder / "data"


def measure_files(folder, count):
    out = folder / "run"
    words = ["train", f"--data={link_files(folder, count)}", "--recipe=imagenet-paper", "--image_size=224"]
    return {name: run([*words, *MODEL, f"--out={out}"], out) for name in ("first step", "resume")}


def measure_photos(folder, count):
    data, out = write_photos(folder / "data", count, (4000, 3000), distinct=5), folder / "run"
    return {
        "train": run(["train", f"--data={data}", "--augment=light-crop", "--steps=20", *MODEL, f"--out={out}"]),
        "predict": run(["predict", f"--run={out}", str(data)]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["files", "photos"])
    parser.add_argument("counts", type=int, nargs="+")
    options = parser.parse_args()
    for count in options.counts:
        with tempfile.TemporaryDirectory() as folder:
            measure = measure_files if options.kind == "files" else measure_photos
            for name, (seconds, peak) in measure(Path(folder), count).items():
                print(f"{count:,} {options.kind}, {name}: {seconds:.0f} s, {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
