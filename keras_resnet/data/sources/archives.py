"""Zip files, unpacked into the run's cache."""

import shutil
import zipfile
import zlib
from pathlib import Path

from keras_resnet.console import progress
from keras_resnet.data.sources.records import unique_name
from keras_resnet.data.sources.tree import split_suffix
from keras_resnet.errors import InputError
from keras_resnet.storage import partial_path

SUFFIX = ".zip"


def unpacked(archive: Path, workspace: Path) -> Path:
    """The folder appears whole or not at all."""
    folder = workspace / f"unpacked-{unique_name([str(archive)])}" / archive.name
    if not folder.exists():
        shutil.rmtree(folder.parent, ignore_errors=True)  # What a killed job left.
        draft = partial_path(folder)
        try:
            if not any(split_suffix(name)[1] for name in _unpack(archive, draft, archive)):
                for inner in sorted(draft.rglob(f"[!.]*{SUFFIX}")):  # Kaggle packs each split by itself.
                    _unpack(inner, inner.with_suffix(""), archive)
                    inner.unlink()
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def _unpack(archive: Path, folder: Path, given: Path) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        try:  # macOS writes UTF-8 names without saying so.
            opened = zipfile.ZipFile(archive, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            opened = zipfile.ZipFile(archive)
        with opened:
            members = opened.infolist()
            size, free = sum(member.file_size for member in members), shutil.disk_usage(folder).free
            if size > free:
                raise InputError(
                    f"{given} unpacks to {size / 1e9:,.1f} GB, and the disk of {folder.parent} has "
                    f"{free / 1e9:,.1f} GB free. Unpack it elsewhere, and name that folder."
                )
            for member in progress("Unpacking", len(members), iterable=members):
                member.filename = member.filename.replace("\\", "/")  # As PowerShell 5 writes them.
                opened.extract(member, folder)
            return [member.filename for member in members]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        reason = "it needs a password" if "password" in str(error) else error
        raise InputError(
            f"{given} cannot be unpacked: {reason}. Download it again, or unpack it yourself and name the folder."
        ) from error
