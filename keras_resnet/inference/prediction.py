"""The `predict` function."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from keras_resnet.data.loose import existing_path, gather
from keras_resnet.errors import InputError, Location
from keras_resnet.framing import ImageSize
from keras_resnet.inference.loading import make_predictor, obtain_model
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
) -> Iterator[dict[str, Any]]:
    """Stream a dictionary for each image. It loads the model on every call, and `keras_resnet.load` only once.

    `files` are files and folders, or anything else that a predictor takes. The other arguments are
    those of `evaluate`. Unreadable files do not hold up the rest: one error names them all at the end.
    """
    if isinstance(files, list) and not files:
        raise InputError("There are no images in the arguments. Name some.")
    for file in files if isinstance(files, list) else [files]:
        if isinstance(file, str | os.PathLike):
            existing_path(file)  # Before the model is loaded, which takes seconds.
    anatomy = obtain_model(run, model, weights)
    predictor = make_predictor(anatomy, anatomy.task(task_named(task), class_names), image_size, framing, precision)
    images, _ = gather(files, predictor.channels, predictor.framing.pixel_range)
    return predictor.stream(images, views, top, skip_broken)
