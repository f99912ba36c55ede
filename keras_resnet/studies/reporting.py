"""A study's finished runs as a table, a figure and one history file."""

import csv
import dataclasses
import io
import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_resnet.models.builders import ResNet34
from keras_resnet.models.costs import costs_by_stage
from keras_resnet.reports.plots import Panel, draw
from keras_resnet.runs.folder import RunFolder
from keras_resnet.studies.catalog import Contender


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One network's runs, a seed each, and the analysis of the first."""

    contender: Contender
    runs: list[RunFolder]
    analysis: dict[str, Any]

    def errors(self, figure: str) -> np.ndarray:
        return np.array([100 * (1 - json.loads(run.result.read_bytes())[figure]) for run in self.runs])

    def histories(self) -> list[list[dict[str, str]]]:
        return [list(csv.DictReader(run.history.read_text("utf-8").splitlines())) for run in self.runs]


def outcome_table(outcomes: dict[str, Outcome], split: str) -> str:
    first_name, first = next(iter(outcomes.items()))
    rows = [
        {
            "Network": name,
            "Parameters": f"{_total(outcome.analysis['costs'], 'parameters'):,}",
            "Training error, %": _spread(outcome.errors("train_top1")),
            f"{split.capitalize()} error, %": _spread(outcome.errors("top1")),
            f"Against {first_name}": "" if outcome is first else _gap(outcome.errors("top1"), first.errors("top1")),
            "Paper: CIFAR-10": str(outcome.contender.cifar_error or ""),
            "Paper: ImageNet": outcome.contender.imagenet_error,
        }
        for name, outcome in outcomes.items()
    ]
    return _markdown(rows)


def _spread(values: np.ndarray) -> str:
    """The mean, and the standard deviation from seed to seed."""
    return f"{values.mean():.2f}" + (f" ± {values.std(ddof=1):.2f}" if len(values) > 1 else "")


def _gap(values: np.ndarray, baseline: np.ndarray) -> str:
    """The difference of the means, and its standard error."""
    gap = f"{values.mean() - baseline.mean():+.2f}"
    if len(values) == 1:
        return gap
    return f"{gap} ± {np.sqrt((values.var(ddof=1) + baseline.var(ddof=1)) / len(values)):.2f}"


def error_figure(outcomes: dict[str, Outcome], split: str) -> str:
    """As the paper's Figures 1 and 6, with each line the mean of the seeds."""

    def lines(column: str) -> dict[str, Any]:
        points = {
            name: np.mean([[(float(r["epoch"]), float(r[column])) for r in rows] for rows in outcome.histories()], 0)
            for name, outcome in outcomes.items()
        }
        return {name: (line[:, 0], 100 * (1 - line[:, 1])) for name, line in points.items()}

    titles = {"train_top1": "Training error, %", "top1": f"{split.capitalize()} error, %"}
    return draw([Panel(title, "epoch", lines(column), log_y=True) for column, title in titles.items()])


def joined_history(outcomes: dict[str, Outcome]) -> str:
    rows = [
        {"network": name, "seed": seed, **row}
        for name, outcome in outcomes.items()
        for seed, history in enumerate(outcome.histories())
        for row in history
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def cost_table() -> str:
    """The three networks of the paper's Figure 3, at 224 pixels."""
    networks = {
        "VGG-19": (keras.applications.VGG19, {}, 19.6),
        "plain-34": (ResNet34, {"shortcut": "none"}, 3.6),
        "ResNet-34": (ResNet34, {}, 3.6),
    }
    rows = []
    for name, (build, options, in_paper) in networks.items():
        costs = costs_by_stage(build(weights=None, **options))
        rows.append(
            {
                "Network": name,
                "Parameters": f"{_total(costs, 'parameters'):,}",
                "Multiply-adds, G": f"{_total(costs, 'multiply_adds') / 1e9:.2f}",
                "Paper, G": str(in_paper),
            }
        )
    return _markdown(rows)


def _total(costs: list[dict[str, Any]], column: str) -> int:
    return sum(stage[column] for stage in costs)


def _markdown(rows: Sequence[dict[str, str]]) -> str:
    """Without the columns that are empty."""
    columns = [[title, *(row[title] for row in rows)] for title in rows[0] if any(row[title] for row in rows)]
    widths = [max(4, *map(len, column)) for column in columns]
    header, *lines = (
        [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])] for name, *cells in zip(*columns, strict=True)
    )
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *lines))
