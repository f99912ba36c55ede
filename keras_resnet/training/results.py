"""What a run says at its start, and the files that it ends with."""

import dataclasses
import shutil
from typing import Any

from keras_resnet import hardware
from keras_resnet.console import log, printable
from keras_resnet.data.examples import Examples
from keras_resnet.data.sources.arrays import SAMPLE
from keras_resnet.data.splits import shares_a_group
from keras_resnet.errors import some
from keras_resnet.exporting.export import write_float
from keras_resnet.exporting.saved_model import has_version
from keras_resnet.inference.evaluation import measure
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.models.costs import costs_by_stage
from keras_resnet.models.overrides import computing_in, overriding
from keras_resnet.reports.report import render_report
from keras_resnet.runs.folder import RunFolder
from keras_resnet.storage import replacing, write_json, write_text
from keras_resnet.training.digests import digest
from keras_resnet.training.request import OWN_MODEL
from keras_resnet.training.trainer import Trainer

MOST_NAMES = 20


def announce(trainer: Trainer) -> None:
    config, data, run, execution = trainer.config, trainer.data, trainer.run, trainer.execution
    recipe, task, model = config.recipe, config.task, config.model
    if data.location == SAMPLE:
        log.info("No --data given: this is the bundled Fashion-MNIST sample. Use --data=FOLDER or --data=tfds:NAME.")
    steps = recipe.total_steps(len(data.train))
    schedule = f"{steps:,} steps of {recipe.batch_size} at rate {recipe.learning_rate:.3g}" if steps else "head only"
    mirroring = "" if recipe.augment == "none" else ", mirrored" if recipe.mirror else ", never mirrored"
    start = model.get("weights") or ("trained weights" if model.get("pretrained") else "its first weights")
    tallies = zip(*(task.tally(part.targets) for part in data.parts), strict=True)
    names = [f"{printable(name)} ({' / '.join(tally)})" for name, tally in zip(task.names, tallies, strict=True)]
    noun = task.plural if len(names) > 1 else task.noun
    held_out = f"{len(data.held_out):,} {data.split} images" if data.held_out else "no held-out images"
    held_out += ", split here" if run.held_out.exists() else ""
    lines = [
        f"Data:    {len(data.train):,} training and {held_out}",
        f"Task:    {task.kind}, {len(names):,} {noun}: {some(names, MOST_NAMES)}",
        f"Model:   {model['name']}, from {start}; sees {config.framing}",
        *(f"         {reason}" for reason in config.reasons or ()),
        f"Recipe:  {recipe.name}: {schedule}, augment {recipe.augment}{mirroring}",
        f"Devices: {hardware.describe_devices(execution.device)}",
        "Compute: " + ", ".join(f"{name} {value}" for name, value in execution.settings().items()),
        *(f"         {reason}" for reason in execution.reasons),
        f"Folder:  {run.path}",
    ]
    if model["name"] != OWN_MODEL:
        rows = costs_by_stage(trainer.model)
        weights, work = (sum(row[key] for row in rows) for key in ("parameters", "multiply_adds"))
        lines.insert(
            3, f"         To serve: {weights / 1e6:.3g} M parameters, {work / 1e9:.2g} G multiply-adds an image."
        )
    elif model.get("pretrained") is False:
        lines.append("Nothing records that this model is pretrained. If it is, pass pretrained=True to fine-tune it.")
    log.info("\n".join(lines))


def write_results(trainer: Trainer) -> None:
    """Each file appears whole, and result.json last, so this can be cut off and done again."""
    run, config, data = trainer.run, trainer.config, trainer.data
    _save_model(trainer.anatomy, run)
    predictor = trainer.predictor()
    # From the original files in float32: the figure that `evaluate` and the export give.
    evaluation = measure(predictor, _measured(trainer))
    summary = evaluation.summary()
    trainer.record(summary[trainer.task.figure])
    result: dict[str, Any] = {
        **summary,
        "task": trainer.task.kind,
        "split": config.data.split,
        **trainer.progress.figures(trainer.task),
        "resumed_from_step": trainer.resumed_from,
        "weights_digest": digest(trainer.model.get_weights()),
    }
    result["scores"] = trainer.audit.calibration
    if trainer.task != config.task:
        result["calibrated_task"] = trainer.task.notes()
    if not has_version(run.export):
        write_float(predictor, run.export)
    title = f"{config.model['name']}, {run.path.resolve().name}"
    history, opinions = trainer.progress.history, trainer.audit.second_opinions
    write_text(
        run.report, render_report(title, config.as_json(), result, history, evaluation, data.train, predictor, opinions)
    )
    write_json(run.result, result)
    shutil.rmtree(run.cache, ignore_errors=True)


def _measured(trainer: Trainer) -> Examples:
    """With the copies of training images marked."""
    if trainer.data.held_out is None:
        return trainer.data.train
    examples = trainer.seen.compare(trainer.data.held_out)
    return dataclasses.replace(examples, is_copy=examples.is_copy | shares_a_group(trainer.data))


def _save_model(anatomy: Anatomy, run: RunFolder) -> None:
    """Uncompiled, so that it loads without the user's loss, and has no optimizer that never ran."""
    model = anatomy.for_saving()
    with (
        computing_in(model, "float32"),
        overriding([model], "compiled", False),
        overriding([model], "optimizer", None),
        replacing(run.model) as partial,
    ):
        model.save(partial)
