"""Measuring a model on images whose targets are known."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_resnet import console
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.examples import Examples
from keras_resnet.data.inventory import Inventory, check
from keras_resnet.data.likeness import DECODED_SIDE
from keras_resnet.data.reading import report_broken
from keras_resnet.data.seen import Seen
from keras_resnet.data.sources import tables
from keras_resnet.data.sources.arrays import ARRAYS
from keras_resnet.data.sources.opening import location_of, names_of, open_data, split_names
from keras_resnet.data.sources.split_names import ALL
from keras_resnet.data.views import VIEWS
from keras_resnet.errors import InputError, Location, require_choice
from keras_resnet.framing import Framing, ImageSize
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
    unknown: np.ndarray | None = None  # Whether each image is unlike the training images.

    def summary(self) -> dict[str, Any]:
        """The figures with their intervals and, if some images are copies of training images, without those too."""
        figures, is_copy = self._figures(slice(None)), self.examples.is_copy
        if is_copy is None or not is_copy.any():
            return figures
        return {
            **figures,
            "copies": int(is_copy.sum()),
            "without_copies": None if is_copy.all() else self._figures(~is_copy),
        }

    def _figures(self, rows: np.ndarray | slice) -> dict[str, Any]:
        examples = self.examples
        families = np.arange(len(examples)) if examples.families is None else examples.families
        answers = self.condensed[rows], examples.targets[rows]
        intervals = {f"{name}_interval": ends for name, ends in self.task.intervals(*answers, families[rows]).items()}
        unknown = {} if self.unknown is None else {"unknown_share": float(self.unknown[rows].mean())}
        return {**self.task.measure(*answers), **intervals, **unknown, "examples": len(answers[1])}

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
    group: str | None = None,
    splits: str | Sequence[str] | None = None,
    include_trained: bool = False,
    class_names: Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    framing: str = "auto",
    precision: str = "float32",
    skip_broken: bool = False,
) -> dict[str, Any]:
    """The task's figures, overall and for each class, tag or number. Those are matched to the model's by name.

    Args:
        run: A finished run. Or pass `model`: a Keras model, a .keras file, or a name to go with `weights`.
        data, label, group, splits: As for `train`; of a data set with splits, the held-out one counts. By default,
            the images that the run was measured on.
        include_trained: Count the images that the model was trained on too.
        views: "center" (the model's own framing), "mirror", "10crop" or "multiscale".
        task, class_names, image_size, framing, precision: As for `load`.
        skip_broken: Name unreadable files and leave them out, instead of raising an error.
    """
    require_choice("views", views, VIEWS)
    anatomy = obtain_model(run, model, weights)
    reading = {"label": names_of(label), "group": group, "splits": split_names(splits), "skip_broken": skip_broken}
    settled, examples, split = labelled_examples(anatomy, run, data, task_named(task), class_names, **reading)
    if not include_trained:
        examples = without_trained(anatomy, examples, split)
        if not len(examples):
            raise InputError(
                "The model was trained on all of these images, or on copies of them, so they cannot measure it. "
                "Pass other data, or --include_trained for its figures on training images."
            )
    evaluation = measure(make_predictor(anatomy, settled, image_size, framing, precision), examples, views, skip_broken)
    details = {"task": settled.kind, "split": split, "views": views, f"per_{settled.noun}": evaluation.breakdown()}
    return evaluation.summary() | details


def measure(predictor: Predictor, examples: Examples, views: str = "center", skip_broken: bool = False) -> Evaluation:
    results, familiarity = predictor.readable(examples.images, views, skip_broken, "Evaluating"), predictor.familiarity
    rows: list[int] = []
    parts, unknown = [], []
    while chunk := list(itertools.islice(results, CHUNK)):
        rows += (row for row, _ in chunk)
        answers, features = map(np.stack, zip(*(outputs for _, outputs in chunk), strict=True))
        parts.append(predictor.task.condense(answers))
        unknown += [familiarity.is_unknown(features)] if familiarity else []
    if not rows:
        raise InputError("None of the images can be read. Repair them, or pass other data.")
    flags = np.concatenate(unknown) if unknown else None
    return Evaluation(predictor.task, examples.take(np.array(rows)), np.concatenate(parts), flags)


def labelled_examples(
    anatomy: Anatomy,
    run: Location | None,
    data: Any,
    stated: type[Task] | None = None,
    class_names: Sequence[str] | None = None,
    **reading: Any,
) -> tuple[Task, Examples, str]:
    """The model's task, the images to measure it on with targets in its order, and their split's name."""
    folder = None if run is None else RunFolder.finished(run)
    record = folder.read_config().data if folder else None
    if data is None:
        if record is None or record.location == ARRAYS:
            raise InputError("Pass data: labelled images as a folder, a table, tfds:NAME or arrays.")
        data = record.location
    kind, known = stated or anatomy.evident_task(), Inventory.empty()
    pixel_range = (anatomy.framing() or Framing()).pixel_range
    is_own = folder and record and location_of(data) == record.location != ARRAYS and not reading.get("splits")
    if folder and is_own and stated is None:
        found, known = folder.open_data(data, held_out_only=True, **reading), Inventory.load(folder.inventory)
    else:
        if record and tables.is_table(data) and not reading.get("label"):
            reading["label"] = tuple(record.label or ())
        classes = tuple(class_names or (anatomy.recorded_task.names if anatomy.recorded_task else ()))
        found = open_data(data, kind, held_out_only=True, classes=classes, pixel_range=pixel_range, **reading)
    task = anatomy.task(kind or type(found.task), class_names)
    examples, split = found.parts[-1], found.split
    examples = dataclasses.replace(examples, targets=task.translate(found.task, examples.targets))
    if folder and is_own and split == ALL and (names := set(folder.read_held_out() or ())):
        examples, split = examples.take(np.array([name in names for name in examples.images.names])), "val"
        if not len(examples):
            raise InputError(f"The images that the run held out are no longer in {found.location}. Pass other data.")
    checked = check(examples, known, Decoder(DECODED_SIDE, pixel_range))
    report_broken(checked.broken, reading.get("skip_broken", False))
    if not len(checked.examples):
        raise InputError("None of the images can be read. Repair them, or pass other data.")
    return task, Seen.from_note(anatomy.trained_on).compare(checked.examples), split


def without_trained(anatomy: Anatomy, examples: Examples, split: str) -> Examples:
    """A held-out split keeps its near copies, so that its figure compares with others'. They stay marked."""
    is_trained = examples.is_copy if split == ALL else Seen.from_note(anatomy.trained_on).has(examples)
    assert is_trained is not None
    console.leave_out("images that the model was trained on, or copies of them", examples.images.names[is_trained])
    return examples.take(~is_trained)
