"""The errors that users are meant to read, and the checks that several packages share."""

import re
from collections.abc import Collection, Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path

Location = str | PathLike[str]


class InputError(ValueError):
    """An argument or a file that cannot be used. The message names it and the remedy."""


class RunStopped(RuntimeError):
    """Training ended early. The run's last checkpoint is intact, and the message says what to do."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}.")


def require_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def local_path(name: str, value: Location) -> Path:
    """Refuse URLs, which `Path` would turn into a local folder called `gs:`."""
    if "://" in str(value):
        raise InputError(
            f"{name}={value} is a remote path, which is not supported. "
            "Use a local or mounted folder (NFS, gcsfuse), or copy the files."
        )
    return Path(value).expanduser()


def first_line(error: Exception) -> str:
    """The start of another library's message, without Keras's colours and its account of which layer failed."""
    lines = [line for line in re.sub(r"\x1b\[\d+m", "", str(error)).splitlines() if line.strip()]
    told = (line for line in lines if not line.startswith("Exception encountered when calling"))
    return next(told, type(error).__name__)[:300]


def listed(lines: Sequence[object], most: int = 10) -> str:
    """The first few, each on a line of its own, and a count of the rest."""
    rest = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in [*lines[:most], *rest])


def some(items: Sequence[object], most: int = 5) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest
