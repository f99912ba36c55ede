"""What must happen before TensorFlow is imported."""

import contextlib
import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from keras_resnet import hardware

COMMAND = "keras-resnet"
LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
STDERR = 2
# TensorFlow and Keras import these if they can, which takes seconds. No command needs what they do with them.
OPTIONAL = ("IPython", "jax", "matplotlib", "pandas", "scipy.signal", "sklearn")


@contextlib.contextmanager
def importing_tensorflow() -> Iterator[None]:
    """Turn oneDNN on where it wins. The command also hides TensorFlow's notices; a user's program keeps them."""
    is_first = "tensorflow" not in sys.modules
    if is_first and hardware.onednn_wins():
        os.environ.setdefault(hardware.ONEDNN, "1")
    with contextlib.ExitStack() as stack:
        if is_first and _is_command():
            if os.environ.setdefault("KERAS_BACKEND", "tensorflow") == "tensorflow":
                stack.enter_context(_hurry())
            if LOG_LEVEL not in os.environ and sys.stderr is not None:
                stack.enter_context(_silence())
        yield


def _is_command() -> bool:
    """Python imports the package before it reaches the command's own module, so only the arguments can tell."""
    program = sys.argv[0] if sys.argv else ""
    return Path(program).stem == COMMAND or (program == "-m" and sys.orig_argv[-len(sys.argv)] == __package__)


@contextlib.contextmanager
def _hurry() -> Iterator[None]:
    """Modules live as long as the process, so the cycle collector need never look at them."""
    hidden = [name for name in OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Hold back standard error, unless the block fails."""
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
