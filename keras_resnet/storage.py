"""Writing files so that a crash or a full disk leaves the old content or the new, never a part."""

import contextlib
import json
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PARTIAL_PREFIX = ".partial-"
IS_WINDOWS = sys.platform == "win32"
MOUNTS = Path("/proc/mounts")
PATIENCE = (0.05, 0.2, 1.0, 3.0)  # Seconds. On Windows, a virus scanner holds each new file open for a moment.


def tensorflow_can_open(path: str | Path) -> bool:
    return not IS_WINDOWS or os.path.abspath(path).isascii()


def ascii_scratch() -> tempfile.TemporaryDirectory[str]:
    """For TensorFlow to write to on Windows, whose usual temporary folder has the user's name in its path."""
    return tempfile.TemporaryDirectory(dir=os.environ.get("PROGRAMDATA"), ignore_cleanup_errors=True)


def renames_folders_at_once(folder: Path) -> bool:
    """FUSE file systems, such as gcsfuse, may move a folder's files one by one."""
    mounts = [line.split()[1:3] for line in MOUNTS.read_text(errors="replace").splitlines()] if MOUNTS.exists() else []
    kinds = {Path(place.replace("\\040", " ")): kind for place, kind in mounts}
    place = folder.resolve()
    return not next((kinds[each] for each in (place, *place.parents) if each in kinds), "").startswith("fuse.")


def replace(partial: Path, path: Path) -> Path:
    flush_to_disk(partial)
    for pause in PATIENCE if IS_WINDOWS else ():
        with contextlib.suppress(PermissionError):
            return partial.replace(path)
        time.sleep(pause)
    return partial.replace(path)


def partial_path(path: Path) -> Path:
    """An unused name beside `path`. It keeps the suffix, from which Keras picks a format."""
    return path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}{path.suffix}")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which becomes `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        yield partial
        replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")
