"""Classifying files and folders."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_resnet.analysis.scoring import best_classes, score
from keras_resnet.data.arrays import as_pixels
from keras_resnet.data.folders import report_ignored, walk_images
from keras_resnet.data.images import UNLABELLED, Encoded, Images, Pixels
from keras_resnet.data.pillow import Unreadable
from keras_resnet.data.reading import report_broken
from keras_resnet.data.views import VIEWS
from keras_resnet.errors import InputError, local_path, require_choice, require_count
from keras_resnet.runs import Location, obtain_model
from keras_resnet.serving.classifier import TOP, FoldedClassifier


def predict(
    files: Location | Iterable[Location] | np.ndarray,
    *,
    run: Location | None = None,
    model: Any = None,
    weights: Location | None = None,
    views: str = "center",
    top: int = TOP,
    image_size: int | None = None,
    precision: str = "float32",
    skip_broken: bool = False,
) -> Iterator[dict[str, Any]]:
    """Stream `{"path", "labels", "class_ids", "scores"}` for each image, with the best class first.

    `files` are files and folders, or an array of pictures. The other arguments are those of
    `evaluate`. Unreadable files do not hold up the rest: one error names them all at the end.
    """
    require_choice("views", views, VIEWS)
    require_count("top", top)
    images = _images(files)
    classifier = FoldedClassifier(obtain_model(run, model, weights), precision, image_size=image_size)
    results = score(classifier, images, views)

    def stream() -> Iterator[dict[str, Any]]:
        broken = []
        for name, result in zip(images.names, results, strict=True):
            if isinstance(result, Unreadable):
                broken.append((name, result))
                continue
            best = best_classes(result[0], top)
            yield {
                "path": name,
                "labels": [classifier.class_names[number] for number in best],
                "class_ids": best.tolist(),
                "scores": result[0][best].tolist(),
            }
        report_broken(broken, skip_broken)

    return stream()


def _images(files: Location | Iterable[Location] | np.ndarray) -> Images:
    if isinstance(files, np.ndarray) and files.dtype.kind in "uif":
        if files.ndim == 3 and files.shape[-1] in (1, 3):  # One picture, not a batch of narrow ones.
            files = files[np.newaxis]
        pixels = as_pixels(files)
        return Pixels(np.arange(len(pixels)).astype(object), np.full(len(pixels), UNLABELLED), pixels)
    paths: list[str] = []
    ignored: list[str] = []
    named = [local_path("files", file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    for path in named:
        if not path.exists():
            raise InputError(f"{path} does not exist. Name image files, or folders of them.")
        paths += walk_images(path, ignored) if path.is_dir() else [str(path)]
    if not paths:
        raise InputError(f"There are no images in {', '.join(map(str, named)) or 'the arguments'}. Name some.")
    report_ignored(ignored)
    return Encoded.of_files(paths, paths, [UNLABELLED] * len(paths))
