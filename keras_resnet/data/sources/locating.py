"""Finding the image that a table's cell stands for: by its path, or else by its name or id."""

import collections
import functools
import os
import re
import unicodedata
from collections.abc import Callable

import numpy as np

from keras_resnet.data.sources.layouts import IMAGE_FOLDERS
from keras_resnet.data.sources.sheets import Sheet
from keras_resnet.data.sources.split_names import TRAIN, side_of
from keras_resnet.data.sources.tree import Folder, below, class_name, split_suffix
from keras_resnet.errors import InputError

WHOLE_NUMBER = re.compile(r"0*(\d+?)(\.0+)?")


def at_path(folder: str, text: str) -> str | None:
    spellings = [text, text.replace("\\", "/"), *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]
    paths = (os.path.normpath(os.path.join(folder, spelling)) for spelling in dict.fromkeys(spellings))
    return next(filter(os.path.isfile, paths), None)


class Locator:
    """Over the images below `root`, which are listed only once a search needs them."""

    def __init__(self, root: str, tree: Folder | None = None) -> None:
        self.root, self._tree = root, tree

    def matches(self, text: str) -> list[str]:
        """The images with this name or id. Of its folders, those that exist here must be theirs."""
        *folders, name = _plain(text).replace("\\", "/").split("/")
        stem, suffix = split_suffix(name)
        index, known = self._index
        tail: list[str] = []
        while folders and folders[-1] in known:
            tail.insert(0, folders.pop())
        found = index.get((tail[-1] if tail else "", _key(stem)), [])
        if len(tail) > 1:
            found = [path for path in found if _plain(path).split(os.sep)[-1 - len(tail) : -1] == tail]
        return [path for path in found if path.lower().endswith(suffix)] if suffix else found

    def locate(self, sheet: Sheet, column: str, splits: np.ndarray) -> np.ndarray:
        """Each row's image, or None. Namesakes are told apart by the row's split and class, and the table's place."""
        texts, others = sheet.columns[column], list(sheet.without(column).columns.values())
        found = {text: self.matches(text) for text in set(texts.tolist())}
        side = functools.cache(
            lambda folder: next(filter(None, map(side_of, below(self.root, folder).split(os.sep))), "")
        )
        sides = {text: {side(os.path.dirname(path)) for path in paths} for text, paths in found.items()}
        # Where splits reuse ids, a missing training image must not be taken from the test folder.
        reused = set().union(*(each for each in sides.values() if len(each) > 1))
        home = os.path.join(os.path.dirname(sheet.source), "")

        def choose(row: int) -> str | None:
            text, wanted = texts[row], side_of(splits[row]) or TRAIN
            paths = found[text]
            if len(paths) > 1 and not re.search(r"[/\\]", text):
                paths = [path for cells in others for path in self._in_folder(cells[row], text)] or paths
            if wanted in reused:
                paths = [path for path in paths if side(os.path.dirname(path)) == wanted]
            if len(paths) > 1:
                written = re.split(r"[/\\]", class_name(text))[-1]
                preferences: list[Callable[[str], object]] = [
                    lambda path: written in (name := class_name(os.path.basename(path)), split_suffix(name)[0]),
                    lambda path: any(map(IMAGE_FOLDERS.fullmatch, below(self.root, path).split(os.sep)[:-1])),
                    lambda path: path.startswith(home),
                ]
                for is_preferred in preferences:
                    paths = list(filter(is_preferred, paths)) or paths
            if len(set(paths)) > 1:
                raise InputError(
                    f"{sheet.place(row)}: {text!r} could be {paths[0]} or {paths[1]}. "
                    "Write its folder and suffix in the table, or move one of them away."
                )
            return paths[0] if paths else None

        return np.array(list(map(choose, range(len(sheet)))), object)

    def _in_folder(self, folder: str, text: str) -> list[str]:
        return self.matches(f"{folder}/{text}") if _plain(folder) in self._index[1] else []

    @functools.cached_property
    def _index(self) -> tuple[dict[tuple[str, str], list[str]], set[str]]:
        """Paths by (folder's name or "", stem), and all the folders' names."""
        index, names = collections.defaultdict(list), set()
        for depth, level in enumerate((self._tree or Folder.read(self.root)).levels()):
            for folder in level:
                parents = ["", _plain(folder.name)] if depth else [""]
                names.update(parents[1:])
                for path in folder.images:
                    key = _key(_plain(split_suffix(os.path.basename(path))[0]))
                    for parent in parents:
                        index[parent, key].append(path)
        return index, names


def _plain(text: str) -> str:
    return class_name(text).casefold()


def _key(stem: str) -> str:
    """A spreadsheet turns the id 007 into 7 or 7.0."""
    number = WHOLE_NUMBER.fullmatch(stem)
    return number[1] if number else stem
