"""A run's report: one HTML page that needs no other file. report.html is its template."""

import base64
import collections
import io
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_resnet import console
from keras_resnet.data.examples import Examples
from keras_resnet.data.images import Images
from keras_resnet.data.reading import load_framed
from keras_resnet.errors import InputError
from keras_resnet.framing import Framing
from keras_resnet.inference.evaluation import Evaluation
from keras_resnet.inference.explaining import overlay
from keras_resnet.inference.predictor import Predictor
from keras_resnet.reports.plots import Panel, draw
from keras_resnet.tasks import Task
from keras_resnet.tasks.intervals import wilson

MOST_CLASSES_AS_TABLE = 20
MOST_MATRIX_PIXELS = 1000
MOST_ROWS = 20
MOST_PANELS, MOST_DOTS = 9, 1000
MISTAKES, SUSPECTS, TRAINING_PICTURES = 18, 60, 18
MAPS_AT_ONCE = 3  # A pass keeps all of its feature maps.
THRESHOLDS = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
THUMBNAIL_SIDE = 160


def render_report(
    title: str,
    config: dict[str, Any],
    result: dict[str, Any],
    history: list[dict[str, Any]],
    evaluation: Evaluation,
    train: Examples,
    predictor: Predictor,
    second_opinions: Evaluation | None,
) -> str:
    task, framing = evaluation.task, Framing(**config["framing"])
    rows = task.weakest_first(evaluation.breakdown())
    kind, *pair = task.pairs(evaluation.condensed, evaluation.examples.targets) or ("",)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    return environment.from_string(resources.files(__package__).joinpath("report.html").read_text("utf-8")).render(
        title=title,
        task=task,
        framing=framing,
        result=result,
        headline=task.in_words(result),
        copies=task.copies_in_words(result),
        curves=_curves(task, history),
        **(COMPARISONS[kind](task, *pair) if kind else {}),
        columns=list(rows[0]) if rows else [],
        rows=[list(map(console.cell, row.values())) for row in rows],
        most_rows=MOST_ROWS,
        kept=_kept(evaluation),
        mistakes=_mistakes(evaluation, MISTAKES, lambda images: _maps(images, predictor)),
        checked=len(second_opinions.examples) if second_opinions else 0,
        suspects=second_opinions and _mistakes(second_opinions, SUSPECTS, lambda images: _thumbnails(images, framing)),
        training=_training_pictures(task, train, framing),
        figures=_flatten(result),
        settings=_flatten(config),
    )


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list) and len(value) > MOST_ROWS:
            yield prefix + key, f"{len(value):,} items"
        elif key.endswith("_interval"):
            yield prefix + key, console.cell(value)
        else:
            yield prefix + key, f"{value:.5g}" if isinstance(value, float) else value


def _address(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _picture(pixels: np.ndarray, kind: str) -> str:
    data = io.BytesIO()
    Image.fromarray(pixels if pixels.shape[-1] == 3 else pixels[..., 0]).save(data, kind)
    return _address(data.getvalue(), kind)


def _curves(task: Task, history: list[dict[str, Any]]) -> str | None:
    def line(column: str) -> tuple[list[float], list[float]]:
        rows = [row for row in history if row[column] is not None]
        return [row["epoch"] for row in rows], [row[column] for row in rows]

    if not history[-1]["step"]:
        return None
    lines = {
        f"training {task.headline[task.running_figure]}": line(f"train_{task.running_figure}"),
        f"held-out {task.headline[task.figure]}": line(task.figure),
    }
    panels = [
        Panel(task.headline[task.figure], "epoch", lines),
        Panel("Training loss", "epoch", {"loss": line("train_loss")}),
        Panel("Learning rate", "epoch", {"rate": line("learning_rate")}),
    ]
    return _address(draw(panels).encode(), "svg+xml")


def _confusion(task: Task, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
    names = task.names
    side = min(len(names), MOST_MATRIX_PIXELS)
    counts = np.zeros((side, side), int)
    np.add.at(counts, tuple(np.int64(side) * axis // len(names) for axis in (truth, answers)), 1)
    shades = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    if side <= MOST_CLASSES_AS_TABLE:
        return {"matrix": [list(zip(*row, strict=True)) for row in zip(counts, 0.8 * shades, strict=True)]}
    wrong = truth != answers
    pairs = collections.Counter(zip(truth[wrong], answers[wrong], strict=True)).most_common(MOST_ROWS)
    return {
        "heat": _picture((255 - shades[..., np.newaxis] * (245, 205, 135)).astype(np.uint8), "png"),
        "confusions": [(names[true], names[taken], count) for (true, taken), count in pairs],
    }


def _scatter(task: Task, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
    every = -(-len(truth) // MOST_DOTS)
    panels = [
        Panel(
            name,
            "true value",
            {"exact": ([x.min(), x.max()],) * 2, "answers": (x[::every], y[::every])},
            dots=("answers",),
        )
        for name, x, y in zip(task.names[:MOST_PANELS], truth.T, answers.T, strict=False)
    ]
    return {"scatter": _address(draw(panels).encode(), "svg+xml")}


COMPARISONS = {"classes": _confusion, "numbers": _scatter}


def _kept(evaluation: Evaluation) -> dict[str, Any] | None:
    """Accuracy against the share of answers that reach each threshold."""
    found = evaluation.task.confidences(evaluation.condensed, evaluation.examples.targets)
    if found is None:
        return None
    scores, hits = found
    rows = [
        (f"{least:.0%}", f"{kept.mean():.1%}", f"{share:.1%}", "{:.1%} to {:.1%}".format(*wilson(share, kept.sum())))
        for least in THRESHOLDS
        if (kept := scores >= least).any()
        for share in [hits[kept].mean()]
    ]
    counts, every = np.arange(1, len(hits) + 1), -(-len(hits) // MOST_DOTS)
    accuracy = np.cumsum(hits[np.argsort(-scores, kind="stable")]) / counts
    line = {"accuracy": ((counts / len(hits))[::-every].tolist(), accuracy[::-every])}
    plot = draw([Panel("Accuracy of the surest answers", "share of answers kept", line)])
    return {"rows": rows, "plot": _address(plot.encode(), "svg+xml")}


def _mistakes(evaluation: Evaluation, most: int, show: Callable[[Images], list[str]]) -> list[tuple[str, ...]]:
    task, examples = evaluation.task, evaluation.examples
    badness = task.mistakes(evaluation.condensed, examples.targets)
    rows = np.argsort(-badness, kind="stable")[: min(most, np.count_nonzero(badness))]
    return [
        (
            picture,
            examples.images.names[row],
            task.target_in_words(examples.targets[row]),
            task.answer_in_words(evaluation.condensed[row]),
        )
        for row, picture in zip(rows, show(examples.quickest.take(rows)) if len(rows) else (), strict=True)
    ]


def _training_pictures(task: Task, train: Examples, framing: Framing) -> list[tuple[str, str, str]]:
    sample = train.sample(TRAINING_PICTURES, task.strata(train.targets))
    words = map(task.target_in_words, sample.targets)
    return list(zip(_thumbnails(sample.quickest, framing), sample.images.names, words, strict=True))


def _maps(images: Images, predictor: Predictor) -> list[str]:
    pictures = load_framed(images, predictor.framing, predictor.channels).pixels
    try:
        heats = np.concatenate(
            [predictor.evidence(part) for part in np.array_split(pictures, -(-len(images) // MAPS_AT_ONCE))]
        )
    except (InputError, LookupError):  # The model has no feature map, or an op with no gradient.
        return _thumbnails(images, predictor.framing)
    size = _thumbnail_shape(predictor.framing)[::-1]
    return [_picture(np.asarray(overlay(*pair).resize(size)), "jpeg") for pair in zip(pictures, heats, strict=True)]


def _thumbnail_shape(framing: Framing) -> tuple[int, int]:
    height, width = (max(1, side * THUMBNAIL_SIDE // max(framing.shape)) for side in framing.shape)
    return height, width


def _thumbnails(images: Images, framing: Framing) -> list[str]:
    """As the model sees them."""
    pictures = load_framed(images, framing.at(_thumbnail_shape(framing)), images.channels).pixels
    return [_picture(picture, "jpeg") for picture in pictures]
