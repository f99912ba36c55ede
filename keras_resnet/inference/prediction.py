"""The `predict` function."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from keras_resnet.data.images import Images, Pixels
from keras_resnet.data.loose import Loose, existing_path, gather
from keras_resnet.errors import InputError, Location, local_path
from keras_resnet.framing import ImageSize
from keras_resnet.inference.loading import make_predictor, obtain_model
from keras_resnet.inference.predictor import Predictor
from keras_resnet.storage import replacing
from keras_resnet.tasks import task_named


def predict(
    files: Any,
    *,
    run: Location | None = None,
    model: Any = None,
    weights: Location | None = None,
    views: str = "center",
    top: int | None = None,
    task: str = "auto",
    class_names: Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    framing: str = "auto",
    precision: str = "float32",
    skip_broken: bool = False,
    explain: Location | None = None,
) -> Iterator[dict[str, Any]]:
    """Stream a dictionary for each image. It loads the model on every call, and `keras_resnet.load` only once.

    `files` are files and folders, or anything else that a predictor takes. The other arguments are
    those of `evaluate`. Unreadable files do not hold up the rest: one error names them all at the end.
    `explain` is a folder that gets a map of each picture's evidence, whose path is then its "explanation".
    """
    if isinstance(files, list) and not files:
        raise InputError("There are no images in the arguments. Name some.")
    for file in files if isinstance(files, list) else [files]:
        if isinstance(file, str | os.PathLike):
            existing_path(file)  # Before the model is loaded, which takes seconds.
    folder = None if explain is None else local_path("explain", explain)
    if folder and folder.is_file():
        raise InputError(f"explain={folder} is a file. Name a folder.")
    anatomy = obtain_model(run, model, weights)
    predictor = make_predictor(anatomy, anatomy.task(task_named(task), class_names), image_size, framing, precision)
    images, _ = gather(files, predictor.channels, predictor.framing.pixel_range)
    predictions = predictor.stream(images, views, top, skip_broken)
    return predictions if folder is None else _explained(predictions, predictor, images, folder)


def _explained(
    predictions: Iterator[dict[str, Any]], predictor: Predictor, images: Images | Loose, folder: Path
) -> Iterator[dict[str, Any]]:
    """Pictures of one name get numbers, so that no file is written over."""
    folder.mkdir(parents=True, exist_ok=True)
    last_number: dict[str, int] = {}
    for prediction in predictions:
        picture = name = prediction["path"]
        if not isinstance(name, str):
            picture = images.pictures[name] if isinstance(images, Loose) else cast(Pixels, images).pixels[name]
        stem = Path(str(name)).stem
        for number in itertools.count(last_number.get(stem, 0) + 1):
            path, last_number[stem] = folder / (f"{stem}-{number}.png" if number > 1 else f"{stem}.png"), number
            if not path.exists():
                break
        with replacing(path) as partial:
            predictor.explain(picture).save(partial, compress_level=1)
        yield prediction | {"explanation": str(path)}
