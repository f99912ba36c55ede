"""Looking inside a trained network: responses, gradients, rank, and what each block is worth."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_resnet.data.examples import Examples
from keras_resnet.data.reading import load_framed, require_channels
from keras_resnet.errors import InputError, Location, local_path, require_count
from keras_resnet.inference.evaluation import labelled_examples, without_trained
from keras_resnet.inference.loading import make_predictor, obtain_model
from keras_resnet.models import walking
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.models.costs import costs_by_stage
from keras_resnet.models.overrides import computing_in, intercepting
from keras_resnet.reports.plots import Panel, draw
from keras_resnet.storage import write_json, write_text
from keras_resnet.tasks import SingleLabel, Task
from keras_resnet.tasks.intervals import wilson

BATCH = 32
MOST_EXAMPLES = 10_000
FILES = ("analysis.json", "analysis.svg")

Rows = list[dict[str, Any]]


def analyze(
    run: Location | None = None,
    data: Any = None,
    *,
    model: Any = None,
    weights: Location | None = None,
    examples: int = 256,
    out: Location | None = None,
) -> dict[str, Any]:
    """Diagnostics by depth, from a seeded sample of labelled images.

    The model and the data are named as for `evaluate`. With `out`, that folder gets the result as
    analysis.json and its plots as analysis.svg.
    """
    require_count("examples", examples, least=2)
    if examples > MOST_EXAMPLES:
        raise InputError(f"examples must be at most {MOST_EXAMPLES:,}; got {examples:,}.")
    folder = None if out is None else local_path("out", out)
    if folder and (taken := [name for name in FILES if (folder / name).exists()]):
        raise InputError(f"{folder / taken[0]} exists. Remove it, or choose another --out.")
    anatomy = obtain_model(run, model, weights)
    task, found, split = labelled_examples(anatomy, run, data)
    if not isinstance(task, SingleLabel) or anatomy.units < 2:
        raise InputError(
            f"analyze measures top-1 over an output for each class, and this model has {anatomy.units} for {task.kind}."
        )
    unseen = without_trained(anatomy, found, split)
    found, split = (unseen, split) if len(unseen) > 1 else (found, "train")
    require_channels(found.images.channels, anatomy.channels)
    network, chosen = anatomy.model, found.take(np.random.default_rng(0).permutation(len(found))[:examples])
    sample = Examples(
        load_framed(chosen.images, make_predictor(anatomy, task).framing, anatomy.channels), chosen.targets
    )
    with computing_in(network, "float32"):
        top1, without_block = _lesions(network, sample)
        result = {
            "split": split,
            "examples": len(sample),
            "top1": top1,
            "top1_interval": wilson(top1, len(sample)),
            **_activations(network, sample),
            "gradient_norms": _gradient_norms(anatomy, task, sample),
            "without_block": without_block,
            "costs": costs_by_stage(network),
        }
    if folder:
        write_json(folder / FILES[0], result)
        write_text(folder / FILES[1], draw(panels({network.name: result})))
    return result


def panels(results: dict[str, dict[str, Any]]) -> list[Panel]:
    """The plots of one or more results of `analyze`, by label."""

    def lines(table: str, column: str, order: Callable[[list[float]], list[float]] = list) -> dict[str, Any]:
        series = {label: order([row[column] for row in result[table]]) for label, result in results.items()}
        return {label: (range(1, len(values) + 1), values) for label, values in series.items()}

    return [
        Panel("Response (std after BN)", "3x3 layer", lines("responses", "std")),
        Panel("Response, sorted", "rank", lines("responses", "std", lambda values: sorted(values, reverse=True))),
        Panel("Gradient norm", "convolution", lines("gradient_norms", "norm"), log_y=True),
        Panel("Effective rank / channels", "block", lines("effective_ranks", "share")),
        Panel("Top-1 with one block removed", "removable block", lines("without_block", "top1")),
        Panel("Multiply-adds", "stage (the last is the head)", lines("costs", "multiply_adds")),
    ]


def _batches(sample: Examples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for rows in np.array_split(np.arange(len(sample)), -(-len(sample) // BATCH)):
        yield sample.images.take(rows).pixels.astype(np.float32), sample.targets[rows]  # type: ignore[union-attr]


def _block_ends(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in walking.walk_layers(model) if re.fullmatch(r"conv\d+_block\d+_out", layer.name)]


def _activations(model: keras.Model, sample: Examples) -> dict[str, Rows]:
    """Responses as in the paper's Figure 7, and the effective rank of each block's channels."""
    named = {layer.name: layer for layer in walking.walk_layers(model)}
    convolutions = [layer for layer in walking.layers_of(model, keras.layers.Conv2D) if layer.kernel_size == (3, 3)]
    responders = [named.get(layer.name.removesuffix("conv") + "bn", layer) for layer in convolutions]
    blocks = _block_ends(model)
    sums: dict[str, list[Any]] = {}

    def accumulate(layer: keras.Layer, _: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
        x = np.float64(output).reshape(-1, output.shape[-1])
        moments = [len(x), x.sum(axis=0), x.T @ x if layer in blocks else np.square(x).sum()]
        sums[layer.name] = [a + b for a, b in zip(sums.get(layer.name, [0, 0, 0]), moments, strict=True)]
        return output

    with intercepting([*responders, *blocks], accumulate):
        for images, _ in _batches(sample):
            model(images, training=False)

    responses, ranks = [], []
    for layer in responders:
        count, total, squares = sums[layer.name]
        variance = squares / (count * len(total)) - (total.mean() / count) ** 2
        responses.append({"layer": layer.name, "std": float(np.sqrt(max(variance, 0)))})
    for layer in blocks:
        count, total, products = sums[layer.name]
        rank = effective_rank(products / count - np.outer(total, total) / count**2)
        ranks.append({"layer": layer.name, "rank": rank, "share": rank / len(total)})
    return {"responses": responses, "effective_ranks": ranks}


def effective_rank(covariance: np.ndarray) -> float:
    """The exponential of the entropy of the features' normalised singular values."""
    values = np.sqrt(np.linalg.eigvalsh(covariance).clip(0))
    shares = values[values > 0] / (values.sum() or 1)
    return float(np.exp(-shares @ np.log(shares))) if len(shares) else 0.0


def _gradient_norms(anatomy: Anatomy, task: Task, sample: Examples) -> Rows:
    """Of each kernel, in training mode, averaged over batches."""
    model, weights = anatomy.model, np.ones(len(task.names), np.float32)
    convolutions = walking.layers_of(model, keras.layers.Conv2D)
    kernels = [layer.kernel.value for layer in convolutions]
    norms = []
    for images, labels in _batches(sample):
        with tf.GradientTape() as tape, keras.StatelessScope():  # The scope discards BN's updates.
            tape.watch(kernels)
            scores = model(images, training=True)
            loss = tf.reduce_mean(task.loss(task.dense(labels), scores, anatomy.ending, 0, weights))
        norms.append(list(map(np.linalg.norm, tape.gradient(loss, kernels, unconnected_gradients="zero"))))
    means = np.mean(norms, axis=0).tolist()
    return [{"layer": layer.name, "norm": norm} for layer, norm in zip(convolutions, means, strict=True)]


def _lesions(model: keras.Model, sample: Examples) -> tuple[float, Rows]:
    """Top-1 as it is, and with each block that keeps its input's shape replaced by the identity."""
    blocks = _block_ends(model)
    removable = [block for block in blocks if "_block1_" not in block.name]

    @tf.function(autograph=False, reduce_retracing=True)
    def answer(images: tf.Tensor, removed: tf.Tensor) -> tf.Tensor:
        ends: list[tf.Tensor] = []

        def bypass(layer: keras.Layer, _: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
            ends.append(tf.where(tf.equal(removed, layer.name), ends[-1], output) if layer in removable else output)
            return ends[-1]

        with intercepting(blocks, bypass):
            return tf.argmax(model(images, training=False), axis=1)

    def top1(removed: str) -> float:
        right = (answer(images, tf.constant(removed)).numpy() == labels for images, labels in _batches(sample))
        return float(np.concatenate(list(right)).mean())

    return top1(""), [{"block": block.name.removesuffix("_out"), "top1": top1(block.name)} for block in removable]
