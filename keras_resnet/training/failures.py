"""Saying why a run has failed, on the worker where it did and on the others."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator

import keras
import tensorflow as tf

from keras_resnet import hardware
from keras_resnet.errors import InputError, RunStopped, first_line
from keras_resnet.models.anatomy import run_model
from keras_resnet.models.overrides import intercepting
from keras_resnet.models.walking import layers_of
from keras_resnet.runs.folder import RunFolder
from keras_resnet.storage import PARTIAL_PREFIX
from keras_resnet.training.strategies import Execution
from keras_resnet.training.trainer import Trainer

RESUME = "The last checkpoint is intact, and the same command resumes from it."
NOTE_PREFIX = f"{PARTIAL_PREFIX}failure-"  # The next start clears these away.
BYTES_PER_WEIGHT = 20  # With its gradient, their sum and the optimizer's state.
LOST = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.DeadlineExceededError)


@dataclasses.dataclass
class Failures:
    """It is told of the run and the trainer as they come to exist."""

    execution: Execution
    run: RunFolder | None = None
    trainer: Trainer | None = None

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except RunStopped:
            raise
        except Exception as error:
            if self.execution.workers > 1 and _is_lost_contact(error):
                cause = self._notes() or f"Lost contact with another worker ({type(error).__name__})."
                raise RunStopped(f"{cause} Start all workers again. {RESUME}") from error
            words = self._in_words(error)
            self._leave_note(words or (str(error) if isinstance(error, InputError) else first_line(error)))
            if words:
                raise RunStopped(f"{words} {RESUME}") from error
            raise
        finally:
            self.trainer = None

    def _in_words(self, error: Exception) -> str | None:
        if isinstance(error, OSError):
            return f"A file could not be read or written: {error}. Free space or fix access."
        if not isinstance(error, tf.errors.ResourceExhaustedError):
            return None
        parts = self.trainer and fitting_accumulate(self.trainer, hardware.gpu_memory())
        remedy = f"Pass --accumulate={parts}, which should fit." if parts else "Choose a smaller model or --image_size."
        return f"The device ran out of memory. {remedy}"

    def _leave_note(self, words: str) -> None:
        """The others learn only that this process has gone, and then look in the folder."""
        if self.execution.workers > 1 and self.run and self.run.config.exists():
            path = self.run.path / f"{NOTE_PREFIX}{self.execution.worker}"
            with contextlib.suppress(OSError):
                path.write_text(f"Worker {self.execution.worker} failed: {words}", "utf-8", "backslashreplace")

    def _notes(self) -> str:
        return " ".join(path.read_text("utf-8") for path in self.run.path.glob(f"{NOTE_PREFIX}*")) if self.run else ""


def _is_lost_contact(error: Exception) -> bool:
    """A collective op passes on whichever status ended it."""
    if not isinstance(error, tf.errors.OpError) or isinstance(error, tf.errors.ResourceExhaustedError):
        return False
    return isinstance(error, LOST) or bool(re.search(r"(?i)collective ?(op|reduce|gather)|grpc", error.message))


def fitting_accumulate(trainer: Trainer, memory: int | None) -> int | None:
    """The fewest parts, and more than now, that divide the batch and whose feature maps fit in `memory` bytes."""
    model, execution = trainer.model, trainer.execution
    pictures = tf.TensorSpec([2, *trainer.config.framing.shape, trainer.anatomy.channels])
    share = trainer.config.recipe.batch_size // execution.replicas
    per_image = _values_kept(model, pictures) * (4 if execution.precision == "float32" else 2)
    room = (memory or math.inf) - BYTES_PER_WEIGHT * model.count_params()
    options = [parts for parts in range(execution.accumulate + 1, share + 1) if share % parts == 0]
    return next((parts for parts in options if share // parts * per_image <= room), options[-1] if options else None)


def _values_kept(model: keras.Model, pictures: tf.TensorSpec) -> int:
    """For one image: twice the convolutions' outputs for normalisation and activation, and as much for slack."""
    sizes = []

    def note(layer: keras.Layer, inputs: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
        sizes.append(output.shape[1:].num_elements() or 0)
        return output

    with intercepting(layers_of(model, (keras.layers.Conv2D, keras.layers.DepthwiseConv2D)), note):
        tf.function(lambda images: run_model(model, images), autograph=False).get_concrete_function(pictures)
    return 4 * sum(sizes)
