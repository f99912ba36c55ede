"""Writing a model as the next version in a TF Serving model folder."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_resnet.errors import InputError, Location, local_path
from keras_resnet.exporting.checking import sample_requests, verify
from keras_resnet.exporting.signatures import signatures
from keras_resnet.exporting.warmup import write_warmup
from keras_resnet.framing import ImageSize
from keras_resnet.inference.loading import make_predictor, obtain_model
from keras_resnet.inference.predictor import Predictor
from keras_resnet.storage import flush_to_disk, partial_path, write_json
from keras_resnet.tasks import task_named

NOTES_FILE = "assets.extra/model.json"


def export(
    model: Any = None,
    out: Location | None = None,
    *,
    precision: str = "float32",
    class_names: Sequence[str] | None = None,
    task: str = "auto",
    image_size: ImageSize | None = None,
    framing: str = "auto",
    run: Location | None = None,
    weights: Location | None = None,
) -> Path:
    """Write a SavedModel as the next numbered version in `out`, and return that version's path.

    The version appears all at once, and only after it has agreed with the Keras model.

    Args:
        model: A Keras model that takes pixels in 0-255, a .keras file, or a name such as
            "resnet50" to go with `weights`.
        out: The model's folder, which TF Serving watches.
        precision: "float32", or "bfloat16" for a server with bfloat16 instructions.
        class_names, task, image_size, framing: As for `load`.
        run: A finished run to take the model from.
        weights: As for the builders.
    """
    if out is None:
        raise InputError("export needs out, the folder that gets the version, such as models/resnet.")
    folder = local_path("out", out)
    if folder.is_file() or (folder / "saved_model.pb").exists():
        raise InputError(f"out={folder} is a file or a single version. Name the folder that holds the versions.")
    anatomy = obtain_model(run, model, weights)
    predictor = make_predictor(anatomy, anatomy.task(task_named(task), class_names), image_size, framing, precision)
    return write_version(predictor, folder)


def write_version(predictor: Predictor, folder: Path) -> Path:
    functions = signatures(predictor)
    folder.mkdir(parents=True, exist_ok=True)
    draft = partial_path(folder / "version")
    try:
        holder = tf.Module()
        holder.kernels = predictor.variables()
        tf.saved_model.save(holder, str(draft), functions)
        write_warmup(draft, sample_requests(predictor, 1))
        write_json(
            draft / NOTES_FILE, {"task": predictor.task.notes(), "framing": dataclasses.asdict(predictor.framing)}
        )
        verify(draft, predictor)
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
