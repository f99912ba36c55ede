"""Running a study."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_resnet.console import log
from keras_resnet.data.examples import DataSet, Examples
from keras_resnet.data.reading import load_framed, sample_sizes, typical_side
from keras_resnet.data.sources.opening import open_data
from keras_resnet.errors import InputError, Location, RunStopped, local_path, require_choice, require_count, some
from keras_resnet.framing import Framing
from keras_resnet.reports.plots import draw
from keras_resnet.runs.claiming import DEFAULT_PARENT, HARMLESS
from keras_resnet.runs.folder import RunFolder
from keras_resnet.runs.recipes import RECIPES, Recipe
from keras_resnet.storage import write_json, write_text
from keras_resnet.studies import reporting
from keras_resnet.studies.catalog import STUDIES
from keras_resnet.studies.diagnostics import analyze, panels
from keras_resnet.tasks import SingleLabel
from keras_resnet.training.defaults import small_stem_side
from keras_resnet.training.train import train

COSTS = "costs"
RUNS = "study-runs"  # The folder that marks `out` as a study's.
MOST_SEEDS = 100


def reproduce(
    study: str,
    data: Any = "tfds:cifar10",
    *,
    out: Location | None = None,
    recipe: str | Recipe = "cifar-sgd",
    epochs: float | None = None,
    steps: int | None = None,
    seeds: int | None = None,
    networks: Sequence[str] | Mapping[str, Mapping[str, Any]] | None = None,
    precision: str = "auto",
) -> dict[str, Any]:
    """Train a study's networks at one budget. Returns its Markdown "table", and its folder as "out".

    The folder gets table.md, figure.svg, history.csv, analysis.json and analysis.svg. The same
    folder again resumes, and can add seeds and networks.

    Args:
        study: "degradation", "shortcuts" or "depth". "costs" trains nothing, and only gives a table.
        data: As for `train`, with a test or validation split. It is held in memory.
        out: The study's folder. By default, runs/STUDY.
        recipe, epochs, steps: The budget of each run, as for `train`.
        seeds: How many runs of each network. By default, three for "shortcuts" and otherwise one.
        networks: Some of the study's networks by name, or your own: arguments of `train` by name.
        precision: As for `train`.
    """
    require_choice("study", study, [*STUDIES, COSTS])
    if study == COSTS:
        return {"table": reporting.cost_table(), "out": None}
    contenders = STUDIES[study].choose(networks)
    seeds = STUDIES[study].seeds if seeds is None else seeds
    require_count("seeds", seeds)
    if seeds > MOST_SEEDS:
        raise InputError(f"seeds must be at most {MOST_SEEDS}; got {seeds}.")
    if not isinstance(recipe, Recipe):
        require_choice("recipe", recipe, RECIPES)
    folder = DEFAULT_PARENT / study if out is None else local_path("out", out)
    _require_ours(folder)
    images = _in_memory(open_data(data, SingleLabel))

    runs = {name: [folder / RUNS / f"{name}-seed{seed}" for seed in range(seeds)] for name in contenders}
    for number, (seed, name) in enumerate(itertools.product(range(seeds), contenders), start=1):
        log.info("Run %d of %d: %s, seed %d.", number, seeds * len(contenders), name, seed)
        budget = {"recipe": recipe, "epochs": epochs, "steps": steps, "precision": precision}
        try:
            train(images, out=runs[name][seed], seed=seed, **{**budget, **contenders[name].options})
        except RunStopped as stop:
            if stop.exit_status < 128:  # Not by a signal.
                raise
            raise RunStopped(f"Stopped and saved in {folder}. The same command resumes.", stop.exit_status) from stop

    outcomes = {
        name: reporting.Outcome(contenders[name], list(map(RunFolder, paths)), analyze(paths[0], images))
        for name, paths in runs.items()
    }
    analyses = {name: outcome.analysis for name, outcome in outcomes.items()}
    table = reporting.outcome_table(outcomes, images.split)
    write_text(folder / "table.md", table)
    write_text(folder / "figure.svg", reporting.error_figure(outcomes, images.split))
    write_text(folder / "history.csv", reporting.joined_history(outcomes))
    write_json(folder / "analysis.json", analyses)
    write_text(folder / "analysis.svg", draw(panels(analyses)))
    return {"table": table, "out": str(folder)}


def _require_ours(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"out={folder} is a file. Name a new or empty folder.")
    names = {path.name for path in folder.glob("*")} - HARMLESS
    if names and RUNS not in names:
        raise InputError(f"{folder} holds other work ({some(sorted(names), 3)}). Name a new or empty folder as --out.")


def _in_memory(data: DataSet) -> DataSet:
    """Decoded once for all the runs, at the size that `train` would choose."""
    if not data.held_out:
        raise InputError(f"{data.location} has no test or val split, and a study's runs must share one. Split it.")
    framing = Framing(small_stem_side(typical_side(sample_sizes(data.train.images))), crop_fraction=1.0)
    return data.with_parts([Examples(load_framed(p.images, framing, data.channels), p.targets) for p in data.parts])
