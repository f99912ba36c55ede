"""What the arrangement of folders and the names of files say about splits, classes and groups."""

import collections
import dataclasses
import os
import re

import numpy as np

from keras_resnet.data.sources.listing import FOLDER, Options
from keras_resnet.data.sources.split_names import ALL, HELD_OUT, TRAIN, split_in
from keras_resnet.data.sources.tree import Folder, class_name, split_suffix
from keras_resnet.errors import InputError, some

IMAGE_FOLDERS = re.compile(r"(jpeg|png)?[-_ ]?(images?|imgs?)|jpe?g", re.IGNORECASE)
NUMBERED_NAME = re.compile(r"([^\W\d_]+(?:[-_ ][^\W\d_]+)*)[-_. ]*\(?\d+\)?")
CAMERA_NAMES = frozenset(
    "img image images dsc dscn dscf dji pxl mvimg gopr p pic photo picture frame scan screenshot untitled".split()
)


@dataclasses.dataclass(frozen=True)
class Shelf:
    files: list[str]
    split: str = ALL
    label: str = ""
    group: str = ""


@dataclasses.dataclass(frozen=True)
class Layout:
    """A row for each image that has a place. Its label is blank if nothing gives one."""

    files: np.ndarray
    splits: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    source: str  # Of the labels: "folders", "file names", or "" if there are none.

    @property
    def classes(self) -> set[str]:
        return set(self.labels.tolist()) - {""}

    @property
    def may_be_storage(self) -> bool:
        """Whether the classes could as well be parts of a download, such as images_1 and images_2."""
        stems = {re.sub(r"\d+|^[0-9a-f]{1,3}$", "0", name) for name in self.classes}
        return self.source != "folders" or len(stems) == 1


def read_layout(tree: Folder, options: Options) -> Layout:
    top = _wrappers(tree, set(options.classes))[-1]
    shelves = _shelves(top, options)
    sizes = [len(shelf.files) for shelf in shelves]
    files = np.array([path for shelf in shelves for path in shelf.files], object)
    splits, labels, groups = (
        np.repeat(np.array([getattr(shelf, name) for shelf in shelves], object), sizes)
        for name in ("split", "label", "group")
    )
    if options.group == FOLDER and not any(shelf.group for shelf in shelves):
        groups = np.array(list(map(os.path.dirname, files)), object)
    training = [shelf for shelf in shelves if options.is_training(shelf.split)] or shelves
    source = "folders" if any(shelf.label for shelf in training) else ""
    if not source and (classes := set(_name_labels([path for shelf in training for path in shelf.files]))):
        labels, source = np.array(list(map(_label_in_name, files)), object), "file names"
        for split in set(splits.tolist()):
            if classes.isdisjoint(labels[splits == split].tolist()):
                labels[splits == split] = ""
    elif not source and top is not tree and len(shelves) == 1 and not split_in(top.name):
        labels[:], source = top.name, "folders"
    return Layout(files, splits, labels, groups, source)


def _shelves(top: Folder, options: Options) -> list[Shelf]:
    are_classes = _are_classes(top, options)
    if not are_classes and (splits := _split_folders(top, options)):
        training = [_wrappers(folder, set())[-1] for name, folder in splits.items() if options.is_training(name)]
        classes = {*options.classes, *(inner.name for folder in training for inner in folder.folders)}
        return [shelf for name, folder in splits.items() for shelf in _by_class(_wrappers(folder, classes)[-1], name)]
    if _splits_are_inside_classes(top, options):
        return [
            Shelf(list(each.all_images()), each.name, owner.name) for owner in top.folders for each in owner.folders
        ]
    if are_classes or not _are_groups(top, options):
        return _by_class(top, ALL)
    return [
        dataclasses.replace(shelf, group=folder.name)
        for folder in top.folders
        for shelf in _by_class(_wrappers(folder, {inner.name for inner in folder.folders if inner.images})[-1], ALL)
    ]


def _wrappers(folder: Folder, classes: set[str]) -> list[Folder]:
    """From this folder down through those that hold nearly all of their parent's images."""
    chain = [folder]
    while len(inner := chain[-1].folders) == 1 and inner[0].name not in classes:
        if 2 * inner[0].count <= chain[-1].count:
            break
        chain.append(inner[0])
    return chain


def _by_class(folder: Folder, split: str) -> list[Shelf]:
    if not folder.folders or (len(folder.folders) == 1 and 2 * folder.folders[0].count <= folder.count):
        return [Shelf(list(folder.all_images()), split)]
    return [Shelf(list(inner.all_images()), split, inner.name) for inner in folder.folders]


def _are_classes(top: Folder, options: Options) -> bool:
    """Whether that is stated or on record."""
    names = {folder.name for folder in top.folders}
    return not options.named_splits and (options.label == (FOLDER,) or names <= set(options.classes))


def _split_folders(top: Folder, options: Options) -> dict[str, Folder]:
    """By name, with their other siblings. Empty if the sub-folders are not splits."""
    chains = [_wrappers(folder, set()) for folder in top.folders]
    inside = [options.split_along(inner.name for inner in chain) for chain in chains]
    if len(set(inside)) == 1 and inside[0] not in [folder.name for folder in top.folders]:
        return {}  # cat/train/ and dog/train/.
    named = {name: chain for name, chain in zip(inside, chains, strict=True) if name}
    folders = {
        name if name and inside.count(name) == 1 else folder.name: folder
        for name, folder in zip(inside, top.folders, strict=True)
    }
    if options.named_splits:
        return folders if named else {}
    words = {name: split_in(name) for name in named}
    nested = {words[name] for name, chain in named.items() if len(chain[-1].folders) > 1 or len(chain) > 1}
    has_held_out = any(word in HELD_OUT for word in words.values())
    if len(named) == len(chains) > 1 or (TRAIN in nested and has_held_out):
        return folders
    if TRAIN in words.values() and has_held_out:  # Photos of trains and of tests, unless their names have labels.
        train = next(chain[-1] for name, chain in named.items() if words[name] == TRAIN)
        return folders if _name_labels(train.images) else {}
    if len(chains) > 1 and (doubtful := [name for name, chain in named.items() if len(chain[-1].folders) > 1]):
        raise InputError(
            f"{named[doubtful[0]][0].path} may be a split or a class, beside {some(sorted(folders.keys() - doubtful))}."
            " Pass --splits=TRAIN,HELD_OUT with the folders' names if they are splits, or --label=folder if they are"
            " classes."
        )
    return {}


def _splits_are_inside_classes(top: Folder, options: Options) -> bool:
    """As in cat/train/ and cat/test/."""
    inner = [child for folder in top.folders for child in folder.folders]
    if not inner or any(folder.images for folder in top.folders) or not all(split_in(each.name) for each in inner):
        return False
    if not _are_classes(top, options) and all(len(_wrappers(each, set())[-1].folders) > 1 for each in inner):
        raise InputError(
            f"{top.path} holds several data sets: {some([folder.name for folder in top.folders])}. "
            "Name one of them as --data, or pass --label=folder if these are the classes."
        )
    return TRAIN in {split_in(each.name) for each in inner}


def _are_groups(top: Folder, options: Options) -> bool:
    """Whether the sub-folders are groups with class folders, rather than classes. In doubt, the user is asked."""
    names = [folder.name for folder in top.folders]
    if len(names) > 1 and (holder := next(filter(IMAGE_FOLDERS.fullmatch, names), None)):
        raise InputError(
            f"{os.path.join(top.path, holder)} lies beside {some([name for name in names if name != holder])}, and "
            "no table labels its images. Name the folder that holds the class folders as --data, or pass "
            "--label=folder if these are the classes."
        )
    inner = [{each.name for each in _wrappers(folder, set())[-1].folders} for folder in top.folders]
    counts = collections.Counter(name for found in inner for name in found)
    shared = [name for name, count in counts.items() if count > 1]
    sharing = sum(len(found & set(shared)) * 2 >= len(found) > 1 for found in inner)
    if len(shared) < 2 or sharing < 2 or 2 * sharing < len(names):
        return False
    if options.group != FOLDER:
        raise InputError(
            f"In {top.path}, the folders {some(names, 3)} have the same sub-folders ({some(shared, 3)}). Pass "
            f"--splits={names[0]},{names[1]} if they are splits (training first), --group=folder if they are "
            "patients or sources with those classes, or --label=folder if they are the classes themselves."
        )
    return True


def _name_labels(files: list[str]) -> list[str]:
    """As in cat.12.jpg. Empty unless every file has a label, and the labels recur."""
    labels = list(map(_label_in_name, files))
    counts = collections.Counter(labels)
    return labels if "" not in counts and 2 <= len(counts) <= len(labels) / 2 else []


def _label_in_name(path: str) -> str:
    match = NUMBERED_NAME.fullmatch(class_name(split_suffix(os.path.basename(path))[0]))
    return match[1] if match and match[1].lower() not in CAMERA_NAMES and not split_in(match[1]) else ""
