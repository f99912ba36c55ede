"""Results as text, CSV and JSON."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from keras_resnet.runs import RunFolder

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MOST_CLASS_ROWS = 30


def printable(text: object) -> str:
    """A file or class name with its control characters spelled out, so it cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def _cell(text: str) -> str:
    """Spreadsheets would run a cell that starts like a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")


def print_training(result: dict[str, Any], _: None) -> None:
    run = RunFolder(Path(result["out"]))
    print(f"top-1 {result['top1']:.4f} on {result['examples']:,} {result['split']} images")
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
    classes = [row for row in result["per_class"] if row["examples"]]
    if len(classes) > MOST_CLASS_ROWS:
        print(f"The {MOST_CLASS_ROWS} weakest of {len(classes):,} classes; --format=json has them all.")
        classes = sorted(classes, key=lambda row: row["recall"])[:MOST_CLASS_ROWS]
    _print_table(
        ("class", "images", "recall", "precision"),
        (
            (
                row["class"],
                row["examples"],
                *("n/a" if row[k] is None else f"{row[k]:.3f}" for k in ("recall", "precision")),
            )
            for row in classes
        ),
    )
    print(
        f"\ntop-1 {result['top1']:.4f}, top-5 {result['top5']:.4f} on {result['examples']:,} images "
        f"(split: {result['split']}, views: {result['views']})"
    )


def print_predictions(predictions: Iterable[dict[str, Any]], output_format: str) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for number, prediction in enumerate(predictions):
        path, pairs = prediction["path"], list(zip(prediction["labels"], prediction["scores"], strict=True))
        if output_format == "jsonl":
            print(json.dumps(prediction))
        elif output_format == "csv":
            if number == 0:
                ranks = ["", *(f"_{rank}" for rank in range(2, len(pairs) + 1))]
                writer.writerow(["path", *(column + rank for rank in ranks for column in ("label", "score"))])
            # "./" keeps a path from being a formula, and unlike a quote it leaves it a path.
            safe_path = f"./{path}" if path.startswith(FORMULA_STARTS) else path
            writer.writerow([safe_path, *(cell for name, score in pairs for cell in (_cell(name), f"{score:.6f}"))])
        else:
            (name, score), *others = pairs
            rest = ", ".join(f"{printable(name)} {score:.1%}" for name, score in others)
            print(f"{printable(name):<20} {score:>6.1%}  {printable(path)}" + (f"  (then {rest})" if rest else ""))
        sys.stdout.flush()


def print_analysis(result: dict[str, Any], output_format: str) -> None:
    if output_format == "json":
        print(json.dumps(result, indent=2))
        return
    print(f"top-1 {result['top1']:.4f} on {result['examples']:,} images (split: {result['split']})")
    for name, rows in result.items():
        if isinstance(rows, list) and rows:
            print(f"\n{name}")
            cells = ([f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows)
            _print_table(list(rows[0]), cells)
