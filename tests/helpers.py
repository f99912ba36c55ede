"""Small models, pictures and processes for the tests."""

import collections
import contextlib
import io
import json
import socket
import subprocess
import sys

import keras
import numpy as np
from PIL import Image

import keras_resnet
from keras_resnet.data.examples import Examples
from keras_resnet.data.images import Pixels
from keras_resnet.runs.progress import Progress
from keras_resnet.tasks import SingleLabel

TINY = {"model": "resnet8", "stages": (1, 1)}
TINY_FLAGS = ["--model=resnet8", "--stages=1,1"]
COMMAND = [sys.executable, "-m", "keras_resnet"]


def tiny_model(**options):
    defaults = {"stages": (2, 1), "widths": (4, 8), "input_shape": (32, 32, 3), "classes": 7}
    return keras_resnet.ResNet(**{**defaults, **options})


def examples_of(pixels, targets=None):
    targets = np.arange(len(pixels), dtype=np.int32) if targets is None else targets
    return Examples(Pixels(np.arange(len(pixels)), pixels), targets)


def classes(count):
    return SingleLabel.for_head(count)


def read_json(path):
    return json.loads(path.read_text())


def randomize(model, seed=0):
    """Give biases and batch normalisation values that would show a mix-up between them."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            low = 0.1 if "_3_bn/gamma" in weight.path else 0.7
            weight.assign(rng.uniform(low, low + 0.4, weight.shape))
        elif weight.name in ("beta", "moving_mean", "bias"):
            weight.assign(rng.normal(0, 0.2, weight.shape))
    return model


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def outputs(model, images, **kwargs):
    return keras.ops.convert_to_numpy(model(np.float32(images), **kwargs))


def scene(height=60, width=80, seed=0):
    """A smooth picture with no symmetry, which survives lossy formats and shows any turn."""
    return Image.fromarray(noise(3, 4, 3, seed=seed)).resize((width, height), Image.Resampling.BICUBIC)


def encode(image, image_format, **options):
    data = io.BytesIO()
    image.save(data, image_format, **options)
    return data.getvalue()


def tinted(label, seed, side=16):
    """Noise that is brighter in channel `label`, so that a few steps learn the classes."""
    pixels = noise(side, side, 3, seed=seed) // 2
    pixels[..., label % 3] += 120
    return pixels


def tinted_arrays(count, side=8, seed=0):
    labels = np.arange(count) % 3
    return np.stack([tinted(label, seed + row, side) for row, label in enumerate(labels)]), labels


def write_classes(folder, names, count, side=16, seed=0):
    for label, name in enumerate(names):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture = Image.fromarray(tinted(label, seed + 1000 * label + number, side))
            picture.save(folder / name / f"{number}.png")
    return folder


def python(code, *arguments, **options):
    """Run code in a new process, and give its standard output."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def saved_weights(run):
    return keras.saving.load_model(run / "model.keras").get_weights()


def largest_difference(first, second):
    return max(float(np.abs(a - b).max()) for a, b in zip(first, second, strict=True))


def after_step(monkeypatch, step, action):
    add_step = Progress.add_step

    def spy(progress, *figures):
        add_step(progress, *figures)
        if progress.step == step:
            action()

    monkeypatch.setattr(Progress, "add_step", spy)


def ops_outside_xla(graph):
    """By type, without those that only hand a value on. Each call into XLA counts as one, "compiled"."""
    whole = graph.as_graph_def()
    functions, counts = {each.signature.name: each for each in whole.library.function}, collections.Counter()

    def count(nodes):
        for node in nodes:
            if "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b:
                counts["compiled"] += 1
            elif "PartitionedCall" in node.op:
                count(functions[node.attr["f"].func.name].node_def)
            elif node.op not in ("Placeholder", "Identity", "IdentityN", "NoOp", "Const"):
                counts[node.op] += 1

    count(whole.node)
    return dict(counts)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
