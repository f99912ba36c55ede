"""What every task knows.

A model's `outputs` are what its last layer gives, and its `ending` says what that layer has already applied:
"linear", "softmax", "log_softmax" or "sigmoid". `answers` are probabilities, or values in the user's units.
"""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from keras_resnet import console
from keras_resnet.errors import InputError, some
from keras_resnet.tasks.intervals import jackknife
from keras_resnet.tasks.labels import Labels

Figures = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    names: tuple[str, ...]  # Of the classes, tags or numbers, in the order of the answers.

    kind: ClassVar[str]
    noun: ClassVar[str]
    plural: ClassVar[str]
    activation: ClassVar[str]  # Of a new head.
    endings: ClassVar[tuple[str, ...]]  # Those that a user's own model may have.
    output: ClassVar[str]  # What the `pixels` signature calls the answers.
    headline: ClassVar[dict[str, str]]  # The figures to show, with their titles. Runs are followed by the first.
    running_figure: ClassVar[str]  # What `running` measures.
    strength: ClassVar[str]  # The column of `breakdown` that says how well a name is learnt.
    limits: ClassVar[dict[str, tuple[float, float]]] = {}  # Of figures that are not shares.
    higher_is_better: ClassVar[bool] = True
    survives_shifts: ClassVar[bool] = False  # Whether a target can do without a picture's outermost pixels.
    survives_zooming: ClassVar[bool] = True  # Whether it stays the same if the picture shrinks and moves.
    detail: ClassVar[float] = 1.0  # The side that it needs, against that of an ImageNet classifier.
    has_smooth_figure: ClassVar[bool] = False  # Whether a few images can rank backbones by it, as by squared error.
    frozen_side: ClassVar[int] = 224  # The side that it needs from the backbones that a search compares.
    gives_probabilities: ClassVar[bool] = True
    penalties: ClassVar[tuple[float, ...]]  # For a probe to choose from.
    few_images: ClassVar[int] = 250  # With fewer, batch normalisation has too few steps to settle.
    fine_tuning: ClassVar[tuple[str, str]]  # The default recipes from trained weights: for few images, and for more.

    @property
    def figure(self) -> str:
        return next(iter(self.headline))

    def notes(self) -> dict[str, Any]:
        return {"kind": self.kind, **{name: list(values) for name, values in dataclasses.asdict(self).items()}}

    # Targets

    @classmethod
    @abc.abstractmethod
    def read(cls, labels: Labels) -> tuple["Task", np.ndarray]:
        """The task that these labels are, and their targets."""

    @classmethod
    def blank(cls, labels: Labels) -> np.ndarray:
        """The rows whose target has been left empty."""
        return labels.rows_with({""})

    @classmethod
    def for_head(cls, units: int, names: Sequence[str] | None = None) -> Self:
        """The task of a head whose outputs are known by `names`, or else by their numbers."""
        names = [str(number) for number in range(units)] if names is None else names
        if isinstance(names, str) or len(names) != units:
            raise InputError(f"class_names needs a name for each of {units} {cls.plural}; got {len(names)}.")
        return cls(tuple(map(str, names)))

    def named_for(self, units: int) -> "Task":
        """This task for a model with that many outputs."""
        if units != len(self.names):
            raise InputError(
                f"The data has {len(self.names)} {self.plural} ({some(self.names)}), and the model has {units} "
                f"outputs. End it in Dense({len(self.names)})."
            )
        return self

    @abc.abstractmethod
    def translate(self, source: "Task", targets: np.ndarray) -> np.ndarray:
        """Targets that were read as `source`, in this task's order."""

    def absent_from(self, targets: np.ndarray, others: np.ndarray) -> list[str]:
        """The names in `others` that a model could not answer with after learning from `targets`."""
        return []

    def fitted_to(self, targets: np.ndarray) -> "Task":
        """With what must be known of the training targets before the first step."""
        return self

    def with_thresholds(self, answers: np.ndarray, targets: np.ndarray) -> "Task":
        """With what is chosen from the trained model's answers for training images."""
        return self

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A number for each image. A split gives each number its share."""
        return np.zeros(len(targets), np.int32)

    def dense(self, targets: Any) -> tf.Tensor:
        """Targets as a row of floats each."""
        return tf.cast(targets, tf.float32)

    def standard_units(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The offset and scale of each output, where training needs other units than the user's."""
        return None

    @abc.abstractmethod
    def tally(self, targets: np.ndarray) -> list[str]:
        """For each name, a few words on how these targets are spread."""

    # Training

    def loss_weights(self, targets: np.ndarray, balance: bool, stated: Mapping[Any, float] | None) -> np.ndarray:
        """A weight for each name. As in Keras, `stated` may go by number, and what it omits has 1."""
        weights = np.ones(len(self.names), np.float32)
        for key, weight in (stated or {}).items():
            if str(key) not in self.names and not (str(key).isdecimal() and int(key) < len(self.names)):
                raise InputError(f"class_weight names {key!r}, and the {self.plural} are {some(self.names)}.")
            if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
                raise InputError(f"class_weight for {key!r} must be a number of at least 0; got {weight!r}.")
            weights[self.names.index(str(key)) if str(key) in self.names else int(key)] = weight
        return weights

    @abc.abstractmethod
    def loss(self, dense: tf.Tensor, outputs: tf.Tensor, ending: str, smoothing: float, weights: Any) -> tf.Tensor:
        """For each image."""

    def image_weights(self, dense: Any, weights: Any) -> tf.Tensor:
        """How much each image counts in a loss of the user's, which gives one number for it."""
        raise InputError(f"class_weight cannot weigh the {self.plural} inside your own loss. Drop one of the two.")

    @abc.abstractmethod
    def running(self, dense: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        """A figure for each image, whose mean shows how training goes."""

    @abc.abstractmethod
    def probe_loss(self, dense: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The summed loss in NumPy, and its gradient by the logits. Both are in standard units."""

    # Answers

    @abc.abstractmethod
    def answers(self, outputs: tf.Tensor, ending: str) -> tf.Tensor: ...

    @abc.abstractmethod
    def faithful(self, outputs: np.ndarray, is_bounded: bool) -> list[np.ndarray]:
        """The answers that would be true to these outputs, judged from the numbers alone and not from an `ending`.

        `is_bounded` says that the model's outputs stay in 0-1 whatever it is given.
        """

    @abc.abstractmethod
    def serve(self, answers: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of `serving_default`."""

    @abc.abstractmethod
    def prediction(self, answer: np.ndarray, top: int | None) -> dict[str, Any]:
        """One image's answer as `predict` gives it."""

    @abc.abstractmethod
    def departures(self, expected: np.ndarray, got: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each image: whether `got` is the same answer, and what it costs, up to 1, if `expected` is right."""

    def emphasis(self, answers: np.ndarray, place: int | None) -> np.ndarray:
        """For each image, the weights on the outputs that a map explains: the one at `place`, or else its answer."""
        places = answers.argmax(axis=1) if self.gives_probabilities else np.zeros(len(answers))
        return 1.0 * (np.arange(len(self.names)) == (places if place is None else 0 * places + place)[:, np.newaxis])

    def place_of(self, name: str) -> int:
        return int(self._places([str(name)])[0])

    # Measuring

    def condense(self, answers: np.ndarray) -> np.ndarray:
        """What `measure` needs of the answers."""
        return answers

    @abc.abstractmethod
    def measure(self, condensed: np.ndarray, targets: np.ndarray) -> Figures: ...

    def shortfall(self, figures: Figures) -> float:
        """How far these are from perfect, where 1 is useless."""
        return 1 - (figures[self.figure] or 0)

    def intervals(self, condensed: np.ndarray, targets: np.ndarray, families: np.ndarray) -> Figures:
        """For each figure, its 95% interval. Images of one family are not independent evidence."""
        found = jackknife(lambda rows: self.measure(condensed[rows], targets[rows]), families)
        return {name: ends and np.clip(ends, *self.limits.get(name, (0, 1))).tolist() for name, ends in found.items()}

    @abc.abstractmethod
    def breakdown(self, condensed: np.ndarray, targets: np.ndarray) -> list[Figures]:
        """A row for each name. A figure that has no images to rest on is None."""

    @abc.abstractmethod
    def mistakes(self, condensed: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """How bad each image's answer is; 0 if it is right."""

    @abc.abstractmethod
    def target_in_words(self, target: np.ndarray) -> str: ...

    @abc.abstractmethod
    def answer_in_words(self, condensed: np.ndarray) -> str: ...

    @classmethod
    def in_words(cls, figures: Figures) -> str:
        def one(name: str) -> str:
            ends = figures.get(f"{name}_interval")
            return console.figure(figures[name]) + (f" (95%: {console.cell(ends)})" if ends else "")

        return ", ".join(f"{title} {one(name)}" for name, title in cls.headline.items())

    @classmethod
    def copies_in_words(cls, figures: Figures) -> str:
        if not figures.get("copies"):
            return ""
        rest = figures["without_copies"]
        without = f"Without them: {cls.in_words(rest)} on {rest['examples']:,}." if rest else "That is all of them."
        return f"{figures['copies']:,} of these are copies of training images, or share a group with some. {without}"

    @classmethod
    def weakest_first(cls, breakdown: list[Figures]) -> list[Figures]:
        """Without the rows that no image speaks for."""
        return sorted((row for row in breakdown if row["examples"]), key=lambda row: row[cls.strength] or 0)

    def confidences(self, condensed: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Where an image has one answer: its score, and whether it is right."""
        return None

    def pairs(self, condensed: np.ndarray, targets: np.ndarray) -> tuple[str, np.ndarray, np.ndarray] | None:
        """For a report to set truth against answer: "classes" or "numbers", and the two."""
        return None

    def _places(self, names: Sequence[str], aliases: Sequence[Sequence[str]] = ()) -> np.ndarray:
        """Where each of `names` stands here: by name or, failing that, by an alias or its number."""
        keys = [self.names, *aliases]
        if not any(name.isdecimal() for name in self.names):
            keys.append([str(number) for number in range(len(self.names))])
        for key in keys:
            place_of = {name: place for place, name in enumerate(key)}
            found = [name if name in place_of or not name.isdecimal() else str(int(name)) for name in names]
            if all(name in place_of for name in found):
                if len(place_of) < len(key) and (twice := [name for name in found if key.count(name) > 1]):
                    raise InputError(f"The model has two classes called {some(twice)}. Label by number or WordNet id.")
                return np.array([place_of[name] for name in found], np.int32)
        raise InputError(
            f"The model does not know the {self.plural} {some(sorted(set(names) - set(self.names)))}. "
            f"Name them as it does ({some(self.names)}), or pass class_names or task."
        )


def ranked(task: Task, answers: tf.Tensor, count: int) -> dict[str, tf.Tensor]:
    scores, class_ids = tf.math.top_k(answers, min(count, len(task.names)))
    return {"labels": tf.gather(task.names, class_ids), "class_ids": class_ids, "scores": scores}


def best_first(task: Task, answer: np.ndarray, count: int) -> dict[str, Any]:
    """`ranked` for one image, in NumPy. Ties go to the lower class in both."""
    best = np.argsort(-answer, kind="stable")[:count]
    return {"labels": [task.names[i] for i in best], "class_ids": best.tolist(), "scores": answer[best].tolist()}


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
