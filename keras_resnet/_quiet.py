"""Keeps TensorFlow's start-up notices out of the output."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator

LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
STDERR = 2


@contextlib.contextmanager
def quiet_startup() -> Iterator[None]:
    """Silence the import of TensorFlow, unless it fails or the user has chosen a log level."""
    if LOG_LEVEL in os.environ or "tensorflow" in sys.modules or sys.stderr is None:
        yield
        return
    os.environ[LOG_LEVEL] = "3"
    # Some notices are written from C++ before the level is read, so only the descriptor stops them.
    sys.stderr.flush()
    original = os.dup(STDERR)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), STDERR)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, STDERR)
            os.close(original)
