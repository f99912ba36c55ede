"""The training loop: steps, evaluations, checkpoints, and stopping safely."""

import contextlib
import dataclasses
import functools
import math
import shlex
import signal
import threading
import time
from collections.abc import Iterator

import tensorflow as tf

from keras_resnet import console
from keras_resnet.data.images import Images
from keras_resnet.data.pipeline import Feed
from keras_resnet.errors import InputError, RunStopped
from keras_resnet.framing import Framing
from keras_resnet.runs import RunFolder
from keras_resnet.training.checkpoints import save_checkpoint
from keras_resnet.training.monitoring import Monitor
from keras_resnet.training.progress import Progress, TensorBoardLog
from keras_resnet.training.step import Learner

CHECKPOINT_SECONDS = 120
MOST_EVALUATIONS = 200
MOST_EVALUATED_SHARE = 0.25  # Of the images trained on.
STATISTICS_BATCHES = 20


@dataclasses.dataclass
class Loop:
    run: RunFolder
    learner: Learner
    feed: Feed
    train: Images
    held_out: Images | None
    progress: Progress
    depth: int
    checkpoint_every: int | None = None
    eval_every: int | None = None

    def __post_init__(self) -> None:
        self.execution = self.learner.execution
        self.monitor = Monitor(self.learner.model, self.execution)
        self.tensorboard = TensorBoardLog(self.run.tensorboard)
        self.total_steps = self.learner.recipe.total_steps(len(self.train))
        self.steps_per_epoch = len(self.train) // self.feed.batch_size

    def finish_training(self, framing: Framing) -> None:
        """Take the remaining steps, and leave the model ready for inference with `framing`."""
        if not self.total_steps:
            return
        try:
            with _noting_signals() as signals:
                self._take_steps(iter(self.feed.training(self.train, self.progress.step)), signals)
        except FloatingPointError as error:
            raise RunStopped(
                f"The loss or the weights stopped being finite at step {self.progress.step:,}. The last good "
                f"checkpoint is in {self.run.checkpoints}. Resume with --precision=float32, or start a new "
                "run with a lower --learning_rate."
            ) from error
        self.learner.blend_with_start()
        # The weights expect the statistics of augmented pictures: plain ones cost CIFAR-10 four points.
        # Only after a change of size do those no longer apply.
        feed = self.feed
        if feed.framing != framing:
            feed = dataclasses.replace(feed, framing=framing, augment="none", layer=None)
        batches = iter(feed.training(self.train, self.total_steps))
        self.monitor.recompute_statistics(batches, min(STATISTICS_BATCHES, self.total_steps, self.steps_per_epoch))

    def _take_steps(self, batches: Iterator[tuple[tf.Tensor, tf.Tensor]], signals: list[int]) -> None:
        progress, batch_size = self.progress, self.feed.batch_size
        eval_every = self.eval_every or self._epochs_between_evaluations() * self.steps_per_epoch
        first_step, saved_at = progress.step, time.monotonic()
        with console.progress("Training", self.total_steps * batch_size, initial=first_step * batch_size) as bar:
            while progress.step < self.total_steps:
                started = time.monotonic()
                images, labels = _next(batches)
                waited = time.monotonic() - started
                overdue = not self.checkpoint_every and started - saved_at > CHECKPOINT_SECONDS
                votes = tf.constant([bool(signals), overdue], tf.float32)
                rate = tf.constant(self._rate(progress.step), tf.float32)
                loss, top1, stop, save = self.learner.step(images, labels, rate, votes).numpy().tolist()
                progress.add_step(loss, top1, self.steps_per_epoch)
                if not math.isfinite(loss):
                    raise FloatingPointError
                if progress.step > first_step + 1:  # The first step is spent compiling.
                    progress.timed_images += batch_size
                    progress.seconds += time.monotonic() - started
                    progress.input_seconds += waited
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                bar.update(batch_size)

                last = progress.step == self.total_steps
                if progress.step % eval_every == 0 and not last:
                    self._evaluate()
                if stop or save or last or (self.checkpoint_every and progress.step % self.checkpoint_every == 0):
                    self.monitor.agree_on_statistics()
                    self.execution.on_chief(lambda: save_checkpoint(self.run.checkpoints, self.learner.state, progress))
                    saved_at = time.monotonic()
                if stop or (signals and last and self.execution.workers == 1):
                    raise RunStopped(
                        f"Stopped and saved at step {progress.step:,}. To resume, give the same command "
                        f"with --out={shlex.quote(str(self.run.path))}",
                        exit_status=128 + (signals[0] if signals else signal.SIGTERM),
                    )

    def _epochs_between_evaluations(self) -> int:
        for_few_rows = self.total_steps / self.steps_per_epoch / MOST_EVALUATIONS
        for_little_time = len(self.held_out or self.train) / len(self.train) / MOST_EVALUATED_SHARE
        return math.ceil(max(for_few_rows, for_little_time))

    def _rate(self, step: int) -> float:
        return self.learner.recipe.rate(step, self.total_steps, self.depth)

    @functools.cached_property
    def _held_out_batches(self) -> tf.data.Dataset:
        # Batches are as large as the parts of a training batch, which are known to fit in memory.
        feed = dataclasses.replace(self.feed, batch_size=self.feed.batch_size // self.execution.accumulate)
        return feed.evaluation(self.held_out or self.train)

    def _evaluate(self) -> None:
        correct, examples = self.monitor.count_correct(self._held_out_batches)
        self.execution.on_chief(lambda: self.record(correct / examples))

    def record(self, top1: float) -> None:
        """Add a row to the history, and show it."""
        step = self.progress.step
        row = self.progress.add_row(self.steps_per_epoch, self._rate(step - 1) if step else None, top1)
        self.progress.write_history(self.run.history)
        self.tensorboard.add(row)
        if step:
            console.log.info(
                f"epoch {row['epoch']:.4g}, step {step:,}/{self.total_steps:,}: loss {row['train_loss']:.3f}, "
                f"train top-1 {row['train_top1']:.3f}, {'held-out' if self.held_out else 'unaugmented'} "
                f"top-1 {top1:.3f}"
            )


def _next(batches: Iterator[tuple[tf.Tensor, tf.Tensor]]) -> tuple[tf.Tensor, tf.Tensor]:
    try:
        return next(batches)
    except (
        tf.errors.NotFoundError,
        tf.errors.InvalidArgumentError,
        tf.errors.PermissionDeniedError,
    ) as error:
        raise InputError(
            f"Reading a batch failed: {error.message.splitlines()[0]} If files changed during the run, "
            "give the same command again: it names them, and resumes once they are back."
        ) from error


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Collect SIGTERM and Ctrl-C instead of dying of them. A second Ctrl-C is not held back."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
