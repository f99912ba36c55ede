"""Measuring a classifier on labelled images."""

import dataclasses
import json
from typing import Any

import numpy as np

from keras_resnet.analysis.scoring import best_classes, score
from keras_resnet.data.arrays import ARRAYS
from keras_resnet.data.images import Images
from keras_resnet.data.pillow import Unreadable
from keras_resnet.data.reading import report_broken
from keras_resnet.data.sources import open_data
from keras_resnet.data.views import VIEWS
from keras_resnet.errors import InputError, require_choice, some
from keras_resnet.models import imagenet
from keras_resnet.runs import Location, RunFolder, obtain_model
from keras_resnet.serving.classifier import FoldedClassifier


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What a classifier answered for each image."""

    class_names: list[str]
    images: Images
    best: np.ndarray  # (images, up to 5) class numbers, best first.
    confidence: np.ndarray  # The best class's probability.

    @property
    def correct(self) -> np.ndarray:
        return self.best[:, 0] == self.images.labels

    def summary(self) -> dict[str, Any]:
        return {
            "top1": float(self.correct.mean()),
            "top5": float((self.best == self.images.labels[:, np.newaxis]).any(axis=1).mean()),
            "mean_class_top1": float(np.mean([row["recall"] for row in self.per_class() if row["examples"]])),
            "correct": int(self.correct.sum()),
            "examples": len(self.images),
        }

    def per_class(self) -> list[dict[str, Any]]:
        """A figure that has no images to rest on is None."""
        labels = self.images.labels
        counts = (
            np.bincount(classes, minlength=len(self.class_names)).tolist()
            for classes in (labels, labels[self.correct], self.best[:, 0])
        )
        return [
            {
                "class": name,
                "examples": examples,
                "correct": correct,
                "recall": correct / examples if examples else None,
                "precision": correct / predicted if predicted else None,
            }
            for name, examples, correct, predicted in zip(self.class_names, *counts, strict=True)
        ]


def evaluate(
    run: Location | None = None,
    data: Any = None,
    *,
    model: Any = None,
    weights: Location | None = None,
    views: str = "center",
    image_size: int | None = None,
    precision: str = "float32",
    skip_broken: bool = False,
) -> dict[str, Any]:
    """Top-1, top-5 and per-class figures. Classes are matched to the model's by name.

    Args:
        run: A finished run. Or pass `model`, a Keras model or a name to go with `weights`.
        data: As for `train`; of a data set with splits, the held-out one counts. By default, the
            images that the run was measured on.
        views: "center", "10crop" or "multiscale".
        image_size: By default the model's own.
        precision: "float32" or "bfloat16".
        skip_broken: Name unreadable files and leave them out, instead of raising an error.
    """
    require_choice("views", views, VIEWS)
    classifier = FoldedClassifier(obtain_model(run, model, weights), precision, image_size=image_size)
    images, split = labelled_images(run, data, classifier.class_names)
    evaluation = measure(classifier, images, views, skip_broken)
    return {**evaluation.summary(), "split": split, "views": views, "per_class": evaluation.per_class()}


def measure(
    classifier: FoldedClassifier, images: Images, views: str = "center", skip_broken: bool = False
) -> Evaluation:
    best, confidence = np.zeros((len(images), classifier.top), np.int32), np.zeros(len(images), np.float32)
    readable, broken = np.ones(len(images), bool), []
    for row, result in enumerate(score(classifier, images, views, "Evaluating")):
        if isinstance(result, Unreadable):
            readable[row] = False
            broken.append((images.names[row], result))
        else:
            best[row] = best_classes(result[0], classifier.top)
            confidence[row] = result[0].max()
    report_broken(broken, skip_broken and len(broken) < len(images))
    return Evaluation(classifier.class_names, images.take(readable), best[readable], confidence[readable])


def labelled_images(run: Location | None, data: Any, class_names: list[str]) -> tuple[Images, str]:
    """The images to measure on, labelled with the model's class numbers, and their split's name."""
    folder = None if run is None else RunFolder.finished(run)
    trained_on = folder and folder.read_config()["data"]["location"]
    if data is None and trained_on in (None, ARRAYS):
        raise InputError("Pass data: labelled images as a folder, a CSV file, tfds:NAME or arrays.")
    found = open_data(trained_on if data is None else data, held_out_only=True)
    images, split = found.held_out or found.train, found.split
    # The run split this data set itself, and the rest of it is what the model learnt from.
    if folder and found.location == trained_on != ARRAYS and split == "all" and folder.held_out.exists():
        held_out = set(json.loads(folder.held_out.read_bytes()))
        images, split = images.take(np.array([name in held_out for name in images.names])), "val"
        if not len(images):
            raise InputError(f"The images that the run held out are no longer in {trained_on}. Pass other data.")
    used, labels = np.unique(images.labels, return_inverse=True)
    numbers = _class_numbers([found.class_names[label] for label in used], class_names)
    return dataclasses.replace(images, labels=numbers[labels]), split


def _class_numbers(names: list[str], class_names: list[str]) -> np.ndarray:
    """Match by name or, failing that, by WordNet id or class number."""
    keys = [class_names]
    if class_names == imagenet.names_if_imagenet(len(class_names)):
        keys.append([synset for synset, _ in imagenet.synsets()])
    if not any(name.isdecimal() for name in class_names):
        keys.append([str(number) for number in range(len(class_names))])
    for key in keys:
        number_of = {name: number for number, name in enumerate(key)}
        if all(name in number_of for name in names):
            if len(number_of) < len(key) and (twice := [name for name in names if key.count(name) > 1]):
                raise InputError(f"The model has two classes called {some(twice)}. Label by number or WordNet id.")
            return np.array([number_of[name] for name in names], np.int32)
    raise InputError(
        f"The model does not know the classes {some(sorted(set(names) - set(class_names)))}. "
        f"Name them as it does: {some(class_names)}."
    )
