"""Top-1 of int8 SavedModels against float32.

python -m benchmarks.int8_accuracy imagenet FOLDER   # its labels.csv has files and class numbers
python -m benchmarks.int8_accuracy run RUN TEST      # TEST has class folders
"""

import csv
import sys
import tempfile
from pathlib import Path

import keras_resnet  # isort: skip (first, so that it can turn oneDNN on)
import numpy as np
import tensorflow as tf


def answers(files, output, **options):
    with tempfile.TemporaryDirectory() as folder:
        loaded = tf.saved_model.load(keras_resnet.export(out=folder, **options))
    batches = ([path.read_bytes() for path in files[start : start + 16]] for start in range(0, len(files), 16))
    return np.concatenate([loaded.signatures["serving_default"](tf.constant(each))[output][:, 0] for each in batches])


def report(truth, exact, quantised):
    print(f"float32 {np.mean(exact == truth):.2%}, int8 {np.mean(quantised == truth):.2%} of {len(truth)} images")
    print(f"They agree on {np.mean(exact == quantised):.1%}")


def imagenet(folder):
    """Each half is scored after calibrating on the other."""
    _, *rows = csv.reader((folder / "labels.csv").read_text().splitlines())
    files, weights = [next(folder.rglob(row[0])) for row in rows], "hf://timm/resnet50.a1_in1k"
    quantised = np.empty(len(files), int)
    for half in (0, 1):
        options = {"weights": weights, "precision": "int8", "data": list(map(str, files[1 - half :: 2]))}
        quantised[half::2] = answers(files[half::2], "class_ids", **options)
    report(np.array([int(row[1]) for row in rows]), answers(files, "class_ids", weights=weights), quantised)


def run(folder, test):
    files = sorted(test.glob("*/*.jpg"))
    both = (answers(files, "labels", run=folder, precision=precision) for precision in ("float32", "int8"))
    report(np.array([path.parent.name.encode() for path in files], object), *both)


if __name__ == "__main__":
    {"imagenet": imagenet, "run": run}[sys.argv[1]](*map(Path, sys.argv[2:]))
