"""Folders of images, one sub-folder per class."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_resnet.console import log
from keras_resnet.data.examples import Listing
from keras_resnet.data.images import Encoded
from keras_resnet.errors import InputError, some
from keras_resnet.tasks.labels import Labels, in_natural_order

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .gif .webp .bmp .tif .tiff .heic .heif .avif .ppm .pgm .jp2 .jxl".split()
)
IMAGE_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|....ftyp(hei|mif1|avif)",
    re.DOTALL,
)
SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"})
TRAIN_NAMES = ("train", "training")
HELD_OUT_NAMES = ("val", "valid", "validation", "test", "testing")  # In order of preference.

Labelled = list[tuple[str, str]]  # (path, class name)


def class_name(text: str) -> str:
    """One spelling per name: macOS decomposes accents, and a name on disk need not be UTF-8."""
    return unicodedata.normalize("NFC", text.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in SYSTEM_NAMES]
    return sorted(kept, key=lambda entry: entry.name)


def _is_image(entry: os.DirEntry[str]) -> bool:
    """By its suffix, so that a broken image gets reported, or else by its first bytes."""
    if os.path.splitext(entry.name)[1].lower() in IMAGE_SUFFIXES:
        return True
    if not entry.is_file():
        return False
    with open(entry.path, "rb") as file:
        return bool(IMAGE_MAGIC.match(file.read(16)))


def walk_images(folder: str | Path, ignored: list[str], above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The images in and below a folder, sorted. Other files are appended to `ignored`."""
    real = os.path.realpath(folder)
    if real in above:  # A link back up.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from walk_images(entry.path, ignored, above | {real})
        elif _is_image(entry):
            yield entry.path
        else:
            ignored.append(entry.path)


def report_ignored(ignored: list[str]) -> None:
    if ignored:
        log.info("Not images, so left out: %s.", some(ignored, 3))


def _has_images(folder: str | Path) -> bool:
    return any(walk_images(folder, []))


def _by_class(folder: Path) -> Labelled:
    found: Labelled = []
    ignored: list[str] = []
    loose: list[str] = []
    empty = []
    for entry in _entries(folder):
        if entry.is_dir():
            name, before = class_name(entry.name), len(found)
            above = frozenset({os.path.realpath(folder)})
            found += ((path, name) for path in walk_images(entry.path, ignored, above))
            if len(found) == before:
                empty.append(entry.name)
        else:
            (loose if _is_image(entry) else ignored).append(entry.path)
    if not found:
        raise InputError(
            f"{folder} has no images in class folders. Arrange them as {folder}/CLASS/photo.jpg, "
            "or list them in a CSV file of path,label."
        )
    report_ignored(ignored)
    if empty:
        log.warning("Folders in %s with no images, so not classes: %s.", folder, some(empty))
    if loose:
        log.warning("Images in no class folder, so left out: %s.", some(loose))
    return found


def _find_splits(root: Path) -> tuple[Path, Path | None]:
    folders = {e.name.lower(): Path(e.path) for e in _entries(root) if e.is_dir() and _has_images(e.path)}

    def has_classes(name: str) -> bool:
        return name in folders and any(e.is_dir() and _has_images(e.path) for e in _entries(folders[name]))

    train = next((folders[name] for name in TRAIN_NAMES if has_classes(name)), None)
    if train is None:  # A folder of photos of trains is a class.
        return root, None
    held_out = [name for name in HELD_OUT_NAMES if name in folders]
    if not held_out and len(folders) > 1:
        raise InputError(
            f"{train} may be a split or a class, since {root} has other folders but no val/ or test/. "
            f"Pass {train} itself if it is the training set; rename it if it is a class."
        )
    for name in held_out:
        if has_classes(name):
            return train, folders[name]
        log.warning("%s has no class folders, so it cannot be used for evaluation.", folders[name])
    return train, None


def open_folder(root: Path, held_out_only: bool) -> Listing:
    train, held_out = _find_splits(root)
    folders = [train] if held_out is None else [held_out] if held_out_only else [train, held_out]
    parts = [_by_class(folder) for folder in folders]
    paths, classes = zip(*(file for part in parts for file in part), strict=True)
    cells = np.array(classes, object)[:, np.newaxis]
    labels = Labels(cells, ("label",), paths.__getitem__, in_natural_order(classes))
    images = [files_under(root, [path for path, _ in part]) for part in parts]
    split = held_out.name.lower() if held_out else "all"
    return Listing(str(root), labels, images[0], images[1] if len(images) > 1 else None, split)


def files_under(root: Path, paths: list[str]) -> Encoded:
    prefix = os.path.join(root, "")
    return Encoded.of_files([path.removeprefix(prefix) for path in paths], paths)
