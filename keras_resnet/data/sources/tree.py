"""The files in and below a folder, listed once."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence

from keras_resnet.data.images import Encoded

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .gif .webp .bmp .tif .tiff .heic .heif .avif .ppm .pgm .jp2 .jxl".split()
)
IMAGE_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|....ftyp(hei|mif1|avif)",
    re.DOTALL,
)
SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"})
RUN_MARKS = ({"inventory.npz", "config.json"}, {"inventory.npz", "cache"}, {".lock", "cache"})


@dataclasses.dataclass(eq=False)
class Folder:
    path: str
    entries: list["str | Folder"] = dataclasses.field(default_factory=list)  # Images, and folders that have some.
    bare: list["Folder"] = dataclasses.field(default_factory=list)  # Folders that have none.
    others: list[str] = dataclasses.field(default_factory=list)  # Files that are not images.
    count: int = 0  # Of the images at any depth.

    @classmethod
    def read(cls, path: str, above: frozenset[str] = frozenset()) -> "Folder":
        """Runs below it are never data."""
        folder, real = cls(path), os.path.realpath(path)
        if real in above:  # A link back up.
            return folder
        with os.scandir(path) as found:
            entries = {entry.name: entry for entry in found}
        if above and any(marks <= entries.keys() for marks in RUN_MARKS):
            return folder
        for name, entry in sorted(entries.items()):
            if name.startswith((".", "~$")) or name.lower() in SYSTEM_NAMES or name == "lost+found":
                continue
            if entry.is_dir():
                child = cls.read(entry.path, above | {real})
                (folder.entries if child.count else folder.bare).append(child)
                folder.count += child.count
            elif _is_image(entry):
                folder.entries.append(entry.path)
                folder.count += 1
            else:
                folder.others.append(entry.path)
        return folder

    @property
    def name(self) -> str:
        return class_name(os.path.basename(self.path))

    @property
    def images(self) -> list[str]:
        return [entry for entry in self.entries if isinstance(entry, str)]

    @property
    def folders(self) -> list["Folder"]:
        return [entry for entry in self.entries if isinstance(entry, Folder)]

    def all_images(self) -> Iterator[str]:
        for entry in self.entries:
            yield from [entry] if isinstance(entry, str) else entry.all_images()

    def levels(self) -> Iterator[list["Folder"]]:
        level = [self]
        while level:
            yield level
            level = [child for folder in level for child in folder.folders + folder.bare]

    def all_others(self) -> list[str]:
        return [path for level in self.levels() for folder in level for path in folder.others]


def class_name(text: str) -> str:
    """One spelling per name: macOS decomposes accents, and a name on disk need not be UTF-8."""
    return unicodedata.normalize("NFC", text.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def split_suffix(name: str) -> tuple[str, str]:
    """The suffix is an image format's in lower case, or else empty."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, suffix.lower()) if dot + suffix.lower() in IMAGE_SUFFIXES else (name, "")


def below(root: str, path: str) -> str:
    return path.removeprefix(os.path.join(root, ""))


def files_under(root: str, paths: Sequence[str]) -> Encoded:
    prefix = os.path.join(root, "")
    return Encoded.of_files([path.removeprefix(prefix) for path in paths], paths)


def _is_image(entry: os.DirEntry[str]) -> bool:
    """By its suffix, so that a broken image gets reported, or else by its first bytes."""
    if split_suffix(entry.name)[1]:
        return True
    if not entry.is_file():
        return False
    with open(entry.path, "rb") as file:
        return bool(IMAGE_MAGIC.match(file.read(16)))
