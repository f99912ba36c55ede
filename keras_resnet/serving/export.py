"""Writing a model as the next version in a TF Serving model folder."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.data import views
from keras_resnet.errors import InputError, local_path
from keras_resnet.files import flush_to_disk, partial_path
from keras_resnet.runs import Location, obtain_model
from keras_resnet.serving.classifier import FoldedClassifier
from keras_resnet.serving.signatures import DEFAULT, PIXELS, signatures
from keras_resnet.serving.warmup import write_warmup

# How far the export may be from the Keras model, as a share of the output's norm.
TOLERANCES = {"float32": 5e-3, "bfloat16": 0.25}


def export(
    model: Any = None,
    out: Location | None = None,
    *,
    precision: str = "float32",
    class_names: Sequence[str] | None = None,
    image_size: int | None = None,
    run: Location | None = None,
    weights: Location | None = None,
) -> Path:
    """Write a SavedModel as the next numbered version in `out`, and return that version's path.

    The version appears all at once, and only after it has agreed with the Keras model.

    Args:
        model: A Keras model that takes pixels in 0-255 and ends in a Dense head, or a name such as
            "resnet50" to go with `weights`.
        out: The model's folder, which TF Serving watches.
        precision: "float32", or "bfloat16" for a server with bfloat16 instructions.
        class_names: By default those that the model's head carries, or else the class numbers.
        image_size: By default the model's own.
        run: A finished run to take the model from.
        weights: As for the builders.
    """
    if out is None:
        raise InputError("export needs out, the folder that gets the version, such as models/resnet.")
    folder = local_path("out", out)
    if folder.is_file() or (folder / "saved_model.pb").exists():
        raise InputError(f"out={folder} is a file or a single version. Name the folder that holds the versions.")
    classifier = FoldedClassifier(obtain_model(run, model, weights), precision, class_names, image_size)
    return write_version(classifier, folder)


def write_version(classifier: FoldedClassifier, folder: Path) -> Path:
    functions = signatures(classifier)
    image, requests = _sample_requests(classifier)
    folder.mkdir(parents=True, exist_ok=True)
    draft = partial_path(folder / "version")
    try:
        tf.saved_model.save(tf.Module(), str(draft), functions)
        write_warmup(draft, requests)
        _verify(draft, classifier, image, requests)
        for path in filter(Path.is_file, draft.rglob("*")):
            flush_to_disk(path)
        return _publish(draft, folder)
    except tf.errors.ResourceExhaustedError as error:  # How TensorFlow reports a full disk.
        raise OSError(error.message) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def versions_in(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def _publish(draft: Path, folder: Path) -> Path:
    while True:
        version = folder / str(max(versions_in(folder), default=0) + 1)
        try:
            return draft.rename(version)
        except OSError:  # Renaming onto a folder with files in it fails, so a rival export is safe.
            if not version.exists():
                raise


def _sample_requests(classifier: FoldedClassifier) -> tuple[tf.Tensor, dict[str, dict[str, tf.Tensor]]]:
    """One picture as the model should see it, and as a request to each signature."""
    framing, channels = classifier.framing, classifier.channels
    blobs = tf.constant(np.random.default_rng(0).integers(0, 256, (12, 12, channels), np.uint8))
    picture = views.resample(blobs, tf.constant(framing.cover), tf.zeros(2), tf.constant(framing.cover))
    image = views.center(picture, framing, channels)[tf.newaxis]
    requests = {PIXELS: {"images": image}}
    if channels in (1, 3):
        requests[DEFAULT] = {"image_bytes": tf.io.encode_png(picture)[tf.newaxis]}
    return image, requests


def _verify(
    draft: Path, classifier: FoldedClassifier, image: tf.Tensor, requests: dict[str, dict[str, tf.Tensor]]
) -> None:
    probabilities, features = classifier.unfolded(image)
    if not np.isfinite(features).all() or not np.isfinite(probabilities).all():
        raise InputError("The model puts out NaN or infinity, so it was not exported. Check its weights.")
    loaded = tf.saved_model.load(str(draft))
    answers = {name: loaded.signatures[name](**inputs) for name, inputs in requests.items()}
    pairs = {"features": (answers[PIXELS]["features"], features)}
    if classifier.precision == "float32":  # In bfloat16, a near tie between large logits may tip over.
        pairs["probabilities"] = (answers[PIXELS]["probabilities"], probabilities)
    if DEFAULT in answers:
        of_same_classes = tf.gather(answers[PIXELS]["probabilities"], answers[DEFAULT]["class_ids"], batch_dims=1)
        pairs["scores"] = (answers[DEFAULT]["scores"], of_same_classes)
    for name, pair in pairs.items():
        got, expected = (np.asarray(side, np.float64) for side in pair)
        if not np.linalg.norm(got - expected) <= TOLERANCES[classifier.precision] * np.linalg.norm(expected):
            raise InputError(
                f"The export's {name} differ from the Keras model's by up to {abs(got - expected).max():.3g}, "
                "so it was discarded. Export in float32, and look for layers that are random at inference."
            )
