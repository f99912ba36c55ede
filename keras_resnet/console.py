"""Messages and progress bars. Both go to standard error, which leaves standard output to results."""

import logging
import sys
from collections.abc import Collection
from typing import Any

from tqdm import tqdm

from keras_resnet.errors import some

SECONDS_BETWEEN_LOGGED_BARS = 30


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


class _Lines:
    """For a log file, where a bar cannot redraw itself: each update is a line."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


log = logging.getLogger("keras_resnet")
log.setLevel(logging.INFO)
log.addHandler(_AboveBars())
log.propagate = False


def leave_out(what: str, names: Collection[object]) -> None:
    """Say what is not used, if there is any."""
    if len(names):
        log.warning("Left out, %s: %s.", what, printable(some(list(names), 3)))


def printable(text: object) -> str:
    """A file or class name with its control characters spelled out, so it cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "n/a"
    return f"{value:.{digits}f}" if value == 0 or 0.01 <= abs(value) < 1e6 else f"{value:.{digits}g}"


def cell(value: object) -> str:
    """For a table."""
    if isinstance(value, list):
        return " to ".join(map(cell, value))
    return figure(value, 3) if isinstance(value, float | None) else str(value)


def progress(description: str, total: int | None, **options: Any) -> tqdm:
    """A bar that counts images. It appears only if the work takes a while."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=description,
        total=total,
        unit=" images",
        leave=False,
        file=sys.stderr if live else _Lines(),
        delay=1 if live else SECONDS_BETWEEN_LOGGED_BARS,
        mininterval=0.2 if live else SECONDS_BETWEEN_LOGGED_BARS,
        miniters=1,
        disable=not log.isEnabledFor(logging.INFO),
        **options,
    )
