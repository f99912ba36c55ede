"""Measuring a model on images whose targets are known."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_resnet.data.examples import Examples
from keras_resnet.data.sources import tables
from keras_resnet.data.sources.arrays import ARRAYS
from keras_resnet.data.sources.opening import open_data
from keras_resnet.data.views import VIEWS
from keras_resnet.errors import InputError, Location, require_choice
from keras_resnet.framing import ImageSize
from keras_resnet.inference.loading import make_predictor, obtain_model
from keras_resnet.inference.predictor import Predictor
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.runs.folder import RunFolder
from keras_resnet.tasks import Task, task_named

CHUNK = 1024


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What a model answered for each image."""

    task: Task
    examples: Examples
    condensed: np.ndarray  # The answers, as `task.condense` leaves them.

    def summary(self) -> dict[str, Any]:
        return {**self.task.measure(self.condensed, self.examples.targets), "examples": len(self.examples)}

    def breakdown(self) -> list[dict[str, Any]]:
        return self.task.breakdown(self.condensed, self.examples.targets)


def evaluate(
    run: Location | None = None,
    data: Any = None,
    *,
    model: Any = None,
    weights: Location | None = None,
    views: str = "center",
    task: str = "auto",
    label: str | Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    framing: str = "auto",
    precision: str = "float32",
    skip_broken: bool = False,
) -> dict[str, Any]:
    """The task's figures, overall and for each class, tag or number. Those are matched to the model's by name.

    Args:
        run: A finished run. Or pass `model`: a Keras model, a .keras file, or a name to go with `weights`.
        data, label: As for `train`; of a data set with splits, the held-out one counts. By default,
            the images that the run was measured on.
        views: "center" (the model's own framing), "10crop" or "multiscale".
        task, class_names, image_size, framing, precision: As for `load`.
        skip_broken: Name unreadable files and leave them out, instead of raising an error.
    """
    require_choice("views", views, VIEWS)
    anatomy = obtain_model(run, model, weights)
    settled, examples, split = labelled_examples(anatomy, run, data, task_named(task), label, class_names)
    evaluation = measure(make_predictor(anatomy, settled, image_size, framing, precision), examples, views, skip_broken)
    details = {"task": settled.kind, "split": split, "views": views, f"per_{settled.noun}": evaluation.breakdown()}
    return evaluation.summary() | details


def measure(
    predictor: Predictor,
    examples: Examples,
    views: str = "center",
    skip_broken: bool = False,
    doing: str = "Evaluating",
) -> Evaluation:
    results = ((row, answer) for row, (answer, _) in predictor.readable(examples.images, views, skip_broken, doing))
    rows: list[int] = []
    parts = []
    while chunk := list(itertools.islice(results, CHUNK)):
        rows += (row for row, _ in chunk)
        parts.append(predictor.task.condense(np.stack([answer for _, answer in chunk])))
    if not rows:
        raise InputError("None of the images can be read. Repair them, or pass other data.")
    return Evaluation(predictor.task, examples.take(np.array(rows)), np.concatenate(parts))


def labelled_examples(
    anatomy: Anatomy,
    run: Location | None,
    data: Any,
    stated: type[Task] | None = None,
    label: str | Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
) -> tuple[Task, Examples, str]:
    """The model's task, the images to measure it on with targets in its order, and their split's name."""
    folder = None if run is None else RunFolder.finished(run)
    trained_on = folder.read_config().data if folder else None
    if data is None:
        if trained_on is None or trained_on.location == ARRAYS:
            raise InputError("Pass data: labelled images as a folder, a CSV file, tfds:NAME or arrays.")
        data = trained_on.location
    if trained_on and tables.is_table(data):
        label = label or trained_on.label
    kind = stated or anatomy.evident_task()
    found = open_data(data, kind, label, held_out_only=True)
    task = anatomy.task(kind or type(found.task), class_names)
    examples, split = found.parts[-1], found.split
    # The run split this data set itself, and the rest of it is what the model learnt from.
    if folder and trained_on and found.location == trained_on.location != ARRAYS and folder.held_out.exists():
        held_out = set(json.loads(folder.held_out.read_bytes()))
        if split == "all":
            examples, split = examples.take(np.array([name in held_out for name in examples.images.names])), "val"
        if not len(examples):
            raise InputError(f"The images that the run held out are no longer in {found.location}. Pass other data.")
    return task, dataclasses.replace(examples, targets=task.translate(found.task, examples.targets)), split
