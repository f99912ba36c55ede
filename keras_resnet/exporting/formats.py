"""What every format of export can do."""

import abc
import contextlib
import dataclasses
import importlib.util
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from keras_resnet.errors import InputError, first_line, require_choice
from keras_resnet.exporting.quantising import Quantised
from keras_resnet.inference.predictor import Predictor
from keras_resnet.storage import partial_path, replace

NOTES_KEY = "keras_resnet"

Served = Mapping[str, Callable[..., Mapping[str, Any]]]  # By signature: from named inputs to named outputs.


class Format(abc.ABC):
    """As written here, for one that is a single file."""

    name: ClassVar[str]
    suffix: ClassVar[str] = ""
    packages: ClassVar[tuple[str, ...]] = ()  # Which the extra of the format's name installs.

    def require_possible(self, out: Path, precision: str) -> None:
        require_choice(f"For {self.name}, precision", precision, ("float32", "int8"))
        if not all(map(importlib.util.find_spec, self.packages)):
            raise InputError(
                f"format={self.name} needs an extra. In the project's folder: pip install '.[{self.name}]'"
            )
        if out.is_dir() or (out.exists() and out.suffix != self.suffix):
            raise InputError(f"out={out} is a folder or another kind of file. Name a file like model{self.suffix}.")

    @contextlib.contextmanager
    def place_for_draft(self, out: Path) -> Iterator[Path]:
        draft = partial_path(out)
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)

    @abc.abstractmethod
    def write(self, draft: Path, predictor: Predictor, network: Quantised | None) -> None:
        """In int8, if there is a `network`."""

    @abc.abstractmethod
    def open(self, draft: Path) -> Served:
        """In the runtime that users will run it in."""

    def publish(self, draft: Path, out: Path) -> Path:
        return replace(draft, out)

    @contextlib.contextmanager
    def _converting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, MemoryError):
            raise
        except Exception as error:  # Converters and runtimes have no common type for an op that they lack.
            raise InputError(
                f"The model cannot be written as {self.name}: {first_line(error)} "
                "Replace the layer that needs this, or use format='saved_model'."
            ) from error


def notes_for(predictor: Predictor) -> dict[str, Any]:
    """What a client must know besides the graph."""
    framing = predictor.framing
    return {"task": predictor.task.notes(), "framing": {**dataclasses.asdict(framing), "shape": framing.shape}}
