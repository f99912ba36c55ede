"""Taking sole use of a run's folder, without touching anything that is not the run's."""

import contextlib
import itertools
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from keras_resnet.data.inventory import Inventory
from keras_resnet.errors import InputError, Location, local_path, some
from keras_resnet.runs.folder import RunFolder
from keras_resnet.storage import PARTIAL_PREFIX

DEFAULT_PARENT = Path("runs")
HARMLESS = {".DS_Store", "lost+found"}


@contextlib.contextmanager
def claim(out: Location | None) -> Iterator[RunFolder]:
    """Hold the folder's lock, which the system releases however the process ends."""
    run = RunFolder(_fresh_folder() if out is None else local_path("out", out))
    is_new = out is None or not run.path.exists()
    _require_ours(run)
    run.path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(run.lock)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"Another job is using {run.path}. Wait for it to end, or choose another --out.") from error
    try:
        _remove_partial_files(run)
        yield run
    finally:
        # A refused request leaves no folder behind, unless that holds a check worth keeping.
        is_unused = is_new and not run.config.exists() and (out is None or not run.inventory.exists())
        if is_unused:
            _remove_preparations(run)
        lock.release()
        if is_unused:
            with contextlib.suppress(OSError):
                run.path.rmdir()


def _fresh_folder() -> Path:
    stem = time.strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count():
        path = DEFAULT_PARENT / (f"{stem}-{attempt}" if attempt else stem)
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    return path


def _require_ours(run: RunFolder) -> None:
    if run.path.is_file():
        raise InputError(f"out={run.path} is a file. Name a new or empty folder.")
    if run.config.exists():
        run.read_config()
        return
    names = {path.name for path in run.path.glob("*") if not path.name.startswith(PARTIAL_PREFIX)}
    preparations = {path.name for path in (run.lock, run.cache, run.inventory, run.held_out)}
    is_ours = run.lock.name in names or bool(Inventory.load(run.inventory).names)
    if foreign := sorted(names - HARMLESS - (preparations if is_ours else set())):
        raise InputError(f"{run.path} holds other work ({some(foreign, 3)}). Name a new or empty folder as --out.")


def _remove_partial_files(run: RunFolder) -> None:
    """What a killed job was in the middle of writing."""
    for folder in (run.path, run.checkpoints, run.export):
        for path in folder.glob(f"{PARTIAL_PREFIX}*"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _remove_preparations(run: RunFolder) -> None:
    shutil.rmtree(run.cache, ignore_errors=True)
    for path in (run.inventory, run.held_out):
        path.unlink(missing_ok=True)
    # Windows cannot delete an open file. There, releasing the lock deletes it.
    with contextlib.suppress(PermissionError):
        run.lock.unlink(missing_ok=True)
