"""Results as text, CSV and JSON."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from keras_resnet import console
from keras_resnet.console import printable
from keras_resnet.runs.folder import RunFolder
from keras_resnet.tasks import TASKS, SingleLabel, Task

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MOST_CLASS_ROWS = 30


def _cell(text: str) -> str:
    """Spreadsheets would run a cell that starts like a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")


def _print_copies(task: type[Task], result: dict[str, Any]) -> None:
    if words := task.copies_in_words(result):
        print(words)


def print_training(result: dict[str, Any], _: None) -> None:
    run = RunFolder(Path(result["out"]))
    task = TASKS[result.get("task", SingleLabel.kind)]
    print(f"{task.in_words(result)} on {result['examples']:,} {result['split']} images")
    _print_copies(task, result)
    if task.gives_probabilities and "scores" in result:
        print(f"The scores are {result['scores']}.")
    if result["images_per_second"]:
        print(f"{result['images_per_second']:,.1f} images/s, waiting for input {result['input_wait']:.1%} of the time")
    print(f"Report:     {run.report}\nSavedModel: {run.export / '1'}")


def print_study(result: dict[str, Any], _: None) -> None:
    print(result["table"], end="")
    if result["out"]:
        print(f"\nFigures and history: {result['out']}")


def print_export(version: Path, _: None) -> None:
    print(version)


def print_evaluation(result: dict[str, Any], output_format: str) -> None:
    if output_format == "json":
        print(json.dumps(result, indent=2))
        return
    task = TASKS[result["task"]]
    rows = [row for row in result[f"per_{task.noun}"] if row["examples"]]
    if len(rows) > MOST_CLASS_ROWS:
        print(f"The {MOST_CLASS_ROWS} weakest of {len(rows):,} {task.plural}; --format=json has them all.")
        rows = task.weakest_first(rows)[:MOST_CLASS_ROWS]
    if rows:
        _print_table(list(rows[0]), ([console.cell(value) for value in row.values()] for row in rows))
    print(
        f"\n{task.in_words(result)} on {result['examples']:,} images "
        f"(split: {result['split']}, views: {result['views']})"
    )
    _print_copies(task, result)


def print_predictions(predictions: Iterable[dict[str, Any]], output_format: str) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for number, prediction in enumerate(predictions):
        if output_format == "jsonl":
            print(json.dumps(prediction))
        elif output_format == "csv":
            # "./" keeps a path from being a formula, and unlike a quote it leaves it a path.
            path, columns = prediction["path"], _columns(prediction)
            if number == 0:
                writer.writerow(["path", *(_cell(name) for name, _ in columns)])
            writer.writerow([f"./{path}" if path.startswith(FORMULA_STARTS) else path, *(cell for _, cell in columns)])
        else:
            print(printable(_line(prediction) + ("  [unknown]" if prediction.get("unknown") else "")))
        sys.stdout.flush()


def _columns(prediction: dict[str, Any]) -> list[tuple[str, str]]:
    """(title, cell) for each part that the prediction has."""
    columns = [(name, f"{value:.7g}") for name, value in _pairs(prediction, "names", "values")]
    if "tags" in prediction:
        columns.append(("tags", _cell(";".join(prediction["tags"]))))
    for rank, (name, score) in enumerate(_pairs(prediction, "labels", "scores"), start=1):
        suffix = f"_{rank}" if rank > 1 else ""
        columns += [(f"label{suffix}", _cell(name)), (f"score{suffix}", f"{score:.6f}")]
    return columns + [(key, _cell(str(prediction[key]))) for key in ("unknown", "explanation") if key in prediction]


def _line(prediction: dict[str, Any]) -> str:
    path, ranked = prediction["path"], _pairs(prediction, "labels", "scores")
    if not ranked:
        return ", ".join(f"{name} {value:.5g}" for name, value in _pairs(prediction, "names", "values")) + f"  {path}"
    if "tags" in prediction:
        scores = dict(ranked)
        tags = (f"{tag} {scores[tag]:.0%}" if tag in scores else tag for tag in prediction["tags"])
        return f"{', '.join(tags) or '(no tags)':<27}  {path}"
    (name, score), *others = ranked
    rest = ", ".join(f"{name} {score:.1%}" for name, score in others)
    return f"{name:<20} {score:>6.1%}  {path}" + (f"  (then {rest})" if rest else "")


def _pairs(prediction: dict[str, Any], names: str, numbers: str) -> list[tuple[str, float]]:
    return list(zip(prediction.get(names, ()), prediction.get(numbers, ()), strict=True))


def print_analysis(result: dict[str, Any], output_format: str) -> None:
    if output_format == "json":
        print(json.dumps(result, indent=2))
        return
    figure = f"top-1 {result['top1']:.4f} (95%: {console.cell(result['top1_interval'])})"
    print(f"{figure} on {result['examples']:,} images (split: {result['split']})")
    for name, rows in result.items():
        if isinstance(rows, list) and rows and isinstance(rows[0], dict):
            print(f"\n{name}")
            cells = ([f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows)
            _print_table(list(rows[0]), cells)
