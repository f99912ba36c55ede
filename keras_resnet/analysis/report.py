"""A run's report: one HTML page that needs no other file."""

import base64
import collections
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
from PIL import Image

from keras_resnet.analysis.evaluation import Evaluation
from keras_resnet.analysis.plots import Panel, draw
from keras_resnet.data.images import Pixels
from keras_resnet.data.reading import load_centers
from keras_resnet.framing import Framing

MOST_CLASSES_AS_TABLE = 20
MOST_MATRIX_PIXELS = 1000
MOST_ROWS = 20
MISTAKES = 24
THUMBNAIL = Framing(128, crop_fraction=1.0)
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 70rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d8dde4 }
img { max-width: 100% }
table { border-collapse: collapse }
td, th { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #e6e9ee }
.matrix { overflow-x: auto; overflow-wrap: normal }
.matrix td { text-align: center }
.matrix thead th { writing-mode: vertical-rl; rotate: 180deg; max-height: 12rem }
.heat { image-rendering: pixelated; width: 1000px; border: 1px solid #d8dde4 }
.mistakes { display: flex; flex-wrap: wrap; gap: 1rem }
figure { margin: 0; width: 9.5rem; font-size: 13px }
small { color: #5a6472 }
"""


def render_report(
    title: str,
    config: dict[str, Any],
    result: dict[str, Any],
    history: list[dict[str, Any]],
    evaluation: Evaluation,
) -> str:
    classes = [row for row in evaluation.per_class() if row["examples"]]
    classes.sort(key=lambda row: row["recall"])
    class_rows = [
        (row["class"], row["examples"], _percent(row["recall"]), _percent(row["precision"])) for row in classes
    ]
    class_header = ("Class", "Images", "Recall", "Precision")
    by_class = _table(class_header, class_rows[:MOST_ROWS])
    if rest := class_rows[MOST_ROWS:]:
        by_class += f"<details><summary>The other {len(rest):,} classes</summary>{_table(class_header, rest)}</details>"
    sections = {
        "Curves": _curves(history),
        "Confusion matrix": _confusion(evaluation),
        "Classes, weakest first": by_class,
        "Most confident mistakes": _mistakes(evaluation),
        "Result": _table(("Figure", "Value"), _flatten(result)),
        "Settings": _table(("Setting", "Value"), _flatten(config)),
    }
    body = "".join(f"<h2>{heading}</h2>\n{html}\n" for heading, html in sections.items() if html)
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}</style>\n<h1>{escape(title)}</h1>\n"
        f"<p><b>Top-1 {_percent(result['top1'])}</b> on {result['examples']:,} images of the "
        f"{escape(result['split'])} split, after {result['steps']:,} steps.</p>\n{body}</html>\n"
    )


def _percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.1%}"


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list) and len(value) > MOST_ROWS:
            yield prefix + key, f"{len(value):,} items"
        else:
            yield prefix + key, f"{value:.5g}" if isinstance(value, float) else value


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _image(data: bytes, kind: str, alt: str, css_class: str = "") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return f'<img class="{css_class}" alt="{escape(alt)}" src="{source}">'


def _encoded(pixels: np.ndarray, kind: str) -> bytes:
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, kind)
    return data.getvalue()


def _curves(history: list[dict[str, Any]]) -> str:
    def line(column: str) -> tuple[list[float], list[float]]:
        rows = [row for row in history if row[column] is not None]
        return [row["epoch"] for row in rows], [row[column] for row in rows]

    if not history[-1]["step"]:
        return ""
    panels = [
        Panel("Top-1", "epoch", {"training": line("train_top1"), "held out": line("top1")}),
        Panel("Training loss", "epoch", {"loss": line("train_loss")}),
        Panel("Learning rate", "epoch", {"rate": line("learning_rate")}),
    ]
    return _image(draw(panels).encode(), "svg+xml", "Accuracy, loss and learning rate by epoch")


def _confusion(evaluation: Evaluation) -> str:
    names, truth, answers = evaluation.class_names, evaluation.images.labels, evaluation.best[:, 0]
    side = min(len(names), MOST_MATRIX_PIXELS)
    counts = np.zeros((side, side), int)
    np.add.at(counts, tuple(np.int64(side) * axis // len(names) for axis in (truth, answers)), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    note = "<p>Rows are true classes, and columns are the model's answers.</p>"
    if side <= MOST_CLASSES_AS_TABLE:
        header = "".join(f"<th>{escape(name)}</th>" for name in ["", *names])
        rows = "".join(
            f"<tr><th>{escape(name)}</th>"
            + "".join(
                f'<td style="background:rgba(70,140,230,{0.8 * share**0.5:.2f})">{count}</td>'
                for count, share in zip(counts[row], shares[row], strict=True)
            )
            + "</tr>\n"
            for row, name in enumerate(names)
        )
        return f'{note}<div class="matrix"><table><thead><tr>{header}</tr></thead>{rows}</table></div>'
    heat = (255 - np.sqrt(shares)[..., np.newaxis] * (245, 205, 135)).astype(np.uint8)
    wrong = ~evaluation.correct
    pairs = collections.Counter(zip(truth[wrong], answers[wrong], strict=True)).most_common(MOST_ROWS)
    commonest = _table(("True class", "Taken for", "Images"), ((names[a], names[b], n) for (a, b), n in pairs))
    return f"{note}{_image(_encoded(heat, 'png'), 'png', 'Confusion matrix', 'heat')}{commonest if pairs else ''}"


def _mistakes(evaluation: Evaluation) -> str:
    wrong = np.flatnonzero(~evaluation.correct)
    rows = wrong[np.argsort(-evaluation.confidence[wrong], kind="stable")[:MISTAKES]]
    if not len(rows):
        return "<p>There are none.</p>"
    names, shown = evaluation.class_names, evaluation.images.take(rows)
    channels = shown.pixels.shape[-1] if isinstance(shown, Pixels) else 3
    thumbnails = load_centers(shown, THUMBNAIL, channels).pixels
    figures = (
        f"<figure>{_image(_encoded(picture if channels == 3 else picture[..., 0], 'jpeg'), 'jpeg', name)}"
        f"<figcaption><b>{escape(names[label])}</b> taken for {escape(names[evaluation.best[row, 0]])} "
        f"({evaluation.confidence[row]:.0%})<br><small>{escape(name)}</small></figcaption></figure>\n"
        for row, name, label, picture in zip(rows, shown.names, shown.labels, thumbnails, strict=True)
    )
    return f'<div class="mistakes">{"".join(figures)}</div>'
