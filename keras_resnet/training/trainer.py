"""The phases of a run: fit the head, train, average, calibrate. Every worker goes through them together."""

import contextlib
import dataclasses
import functools
import itertools
import math
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_resnet import storage
from keras_resnet.console import log
from keras_resnet.data import service
from keras_resnet.data.augmentation import WINDOWS
from keras_resnet.data.examples import DataSet, Examples
from keras_resnet.data.pipeline import Batch, Feed
from keras_resnet.data.reading import in_memory_if_small, load_framed, pixel_statistics
from keras_resnet.data.seen import Seen
from keras_resnet.errors import InputError, RunStopped
from keras_resnet.inference.predictor import Predictor
from keras_resnet.models.anatomy import Anatomy
from keras_resnet.models.layers import ImageNormalization
from keras_resnet.models.walking import layers_of
from keras_resnet.runs.checkpoints import checkpoints_in, read_checkpoint, save_checkpoint
from keras_resnet.runs.config import RunConfig
from keras_resnet.runs.folder import RunFolder
from keras_resnet.runs.progress import Progress
from keras_resnet.training import probe
from keras_resnet.training.audit import Audit, audit
from keras_resnet.training.callbacks import History, ProgressBar, TensorBoardLog, UsersCallbacks, logs_of
from keras_resnet.training.defaults import NATIVE_SIDE
from keras_resnet.training.features import FeatureStore
from keras_resnet.training.head_start import give_head_start
from keras_resnet.training.objective import Objective
from keras_resnet.training.passes import Passes
from keras_resnet.training.request import OWN_MODEL
from keras_resnet.training.signals import noting_signals
from keras_resnet.training.step import Learner
from keras_resnet.training.strategies import Execution

CHECKPOINT_SECONDS = 120
# Reading a value waits for the device. Workers must all do it at the same step, so they cannot go by the clock.
LOGGING_SECONDS, LOGGING_STEPS = 5, 20
MOST_EVALUATIONS = 200
MOST_EVALUATED_SHARE = 0.25  # Of the images trained on.
STATISTICS_BATCHES = 20
WHITENING_IMAGES = 1000


@dataclasses.dataclass
class Trainer:
    config: RunConfig
    data: DataSet
    seen: Seen  # The images that the model will have been trained on.
    anatomy: Anatomy
    objective: Objective
    run: RunFolder
    execution: Execution
    callbacks: UsersCallbacks
    augment_layer: Callable[..., Any] | None = None
    checkpoint_every: int | None = None
    eval_every: int | None = None
    data_service: str | None = None

    def __post_init__(self) -> None:
        config, recipe = self.config, self.config.recipe
        self.task, self.model, self.progress, self.resumed_from = config.task, self.anatomy.model, Progress(), 0
        self.total_steps = recipe.total_steps(len(self.data.train))
        self.steps_per_epoch = len(self.data.train) // recipe.batch_size
        if not self.total_steps and not self.anatomy.can_probe(self.task):
            raise InputError("A probe needs a trainable Dense head with a bias, and at most its activation after it.")
        if not self.total_steps and (self.callbacks or self.objective.own_loss):
            raise InputError(
                f"The recipe {recipe.name} takes no steps, so it has no use for callbacks or a loss. "
                "Pass recipe='finetune-few'."
            )
        self.is_named = config.model["name"] != OWN_MODEL
        framing = config.framing
        # Only where the model can take a smaller size, and readjust afterwards.
        self.can_shrink = self.is_named and not recipe.freeze_bn and math.prod(framing.shape) > NATIVE_SIDE**2
        self.feed = Feed(
            framing.scaled(recipe.train_scale if self.can_shrink else 1),
            self.anatomy.channels,
            self.task,
            recipe.batch_size,
            recipe.augment,
            bool(recipe.mirror),
            self.augment_layer,
            config.seed,
            self.execution.worker,
            self.execution.workers,
            self.data_service,
        )
        if self.data_service:
            service.require_usable(self.data_service, self.data.train.quickest)
        self._unread: list[tf.Tensor] = []  # Steps' results, still on the device.

    def fit(self) -> None:
        """Leave the model trained, with its task and framing on record."""
        is_alone = not self.total_steps and self.execution.workers == 1  # No checkpoint then has anything to hand on.
        is_new = is_alone or not checkpoints_in(self.run.checkpoints)
        self.execution.on_chief(self._fit_head if is_new else lambda: None)
        self.anatomy.record(self.task, self.config.framing, trained_on := self.seen.note())
        if not is_alone:
            with self.execution.distributing(self.model):
                self._learn(is_new)
        self.audit = self._calibrate()
        self.task, familiarity = self.audit.task, self.audit.familiarity
        self.anatomy.record(self.task, self.config.framing, trained_on, familiarity.note() if familiarity else None)

    def predictor(self, precision: str = "float32") -> Predictor:
        return Predictor(self.anatomy, self.task, self.config.framing, precision)

    def record(self, figure: float | None) -> None:
        """Add a row to the history, and show it."""
        step = self.progress.step
        self.progress.add_row(self.task, self.steps_per_epoch, self._rate(step - 1) if step else None, figure)
        self._reporters.on_epoch_end(len(self.progress.history) - 1)

    # The phases

    def _fit_head(self) -> None:
        recipe, anatomy, head = self.config.recipe, self.anatomy, self.anatomy.head
        if self.is_named and not anatomy.pretrained:
            statistics = pixel_statistics(self._train_examples.quickest, self.config.framing, anatomy.channels)
            layers_of(self.model, ImageNormalization)[0].set_weights(statistics)
        if recipe.head_start and not anatomy.pretrained:
            sample = self._train_examples.sample(WHITENING_IMAGES).quickest
            give_head_start(anatomy, load_framed(sample, self.config.framing, anatomy.channels).pixels)
        recorded = anatomy.recorded_task
        is_stale = anatomy.has_new_head or (recorded is not None and recorded.names != self.task.names)
        if not self.total_steps or (recipe.probe and is_stale and anatomy.can_probe(self.task)):
            predictor, is_final = self.predictor(self.execution.inference_precision), not self.total_steps
            probe.fit_head(
                predictor, self._store, self._train_examples, self.objective.weights, is_final or recipe.freeze_bn
            )
        elif anatomy.has_new_head and anatomy.can_probe(self.task) and (units := self.task.standard_units()):
            offset, scale = units
            head.set_weights([head.kernel.numpy() * scale, offset])

    def _learn(self, is_new: bool) -> None:
        self.learner = Learner(self.anatomy, self.objective, self.config.recipe, self.execution)
        self.passes = Passes(self.learner)
        # Starting is resuming from step 0, which also gives every worker the same state.
        self.execution.on_chief(self._save if is_new else lambda: None)
        arrays, self.progress = read_checkpoint(self.run.checkpoints, list(self.learner.state))
        self.learner.restore(arrays)
        if self.progress.step:
            self.resumed_from = self.progress.step
            log.info(f"Resuming from step {self.resumed_from:,}.")
        if self.total_steps:
            self._train(arrays)
            self._average()

    def _train(self, arrays: dict[str, np.ndarray]) -> None:
        progress, callbacks = self.progress, self.callbacks
        self.model.stop_training = False
        callbacks.set_model(self.model)
        callbacks.set_params({"epochs": -(-self.total_steps // self._period), "steps": self._period, "verbose": 0})
        callbacks.begin(progress, arrays)
        arrays.clear()
        bar = ProgressBar(self.total_steps, progress.step, self.feed.batch_size)
        try:
            with noting_signals() as signals, contextlib.closing(bar):
                self._take_steps(self._batches(progress.step), signals, bar)
        except FloatingPointError as error:
            raise RunStopped(
                f"The loss or the weights stopped being finite by step {progress.step:,}. The last good "
                f"checkpoint is in {self.run.checkpoints}. Resume with --precision=float32, or start a new "
                "run with a lower --learning_rate."
            ) from error
        callbacks.on_train_end({})

    def _average(self) -> None:
        """Of the weights with their start, and of batch normalisation's statistics."""
        feed, is_chosen = self.feed, self.callbacks.restores_weights
        if is_chosen:
            log.info("A callback chose these weights by a held-out figure, which therefore flatters them a little.")
        else:
            self.learner.blend_with_start()
        # The weights expect the statistics of augmented pictures: plain ones cost CIFAR-10 four points.
        # Only after a change of size do those no longer apply.
        if feed.framing != self.config.framing:
            feed = dataclasses.replace(feed, framing=self.config.framing, augment="none", layer=None)
        elif is_chosen:
            return
        batches = self.execution.prefetched(feed.training(self._train_examples, self.total_steps))
        self.passes.recompute_statistics(batches, min(STATISTICS_BATCHES, self.total_steps, self.steps_per_epoch))

    def _calibrate(self) -> Audit:
        obstacle = None if self.config.calibrates else "the run was begun by an earlier release"
        if self.callbacks.restores_weights:
            obstacle = "a callback chose the weights, so they are left as they were"
        predictor = self.predictor(self.execution.inference_precision if not self.total_steps else "float32")
        return audit(predictor, self._store, self.data, self.objective.weights, not self.total_steps, obstacle)

    # The loop

    def _batches(self, step: int) -> Iterator[list[Batch]]:
        def scale(step: int) -> float:
            return self.config.recipe.scale(step, self.total_steps) if self.can_shrink else 1

        for share, steps in itertools.groupby(range(step, self.total_steps), scale):
            feed = dataclasses.replace(self.feed, framing=self.feed.framing.scaled(share))
            count = sum(1 for _ in steps)
            yield from itertools.islice(self.execution.prefetched(feed.training(self._train_examples, step)), count)
            step += count

    def _take_steps(self, batches: Iterator[list[Batch]], signals: list[int], bar: ProgressBar) -> None:
        progress, callbacks, first_step = self.progress, self.callbacks, self.progress.step
        saved_at = read_at = time.monotonic()
        while progress.step < self.total_steps and not progress.stopped_early:
            epoch, batch = divmod(progress.step, self._period)
            if batch == 0 or progress.step == first_step:
                callbacks.on_epoch_begin(epoch)
            callbacks.on_train_batch_begin(batch)
            started = time.monotonic()
            votes = [bool(signals), not self.checkpoint_every and started - saved_at > CHECKPOINT_SECONDS]
            waited = self._take_step(batches, votes)

            ends_epoch = progress.step % self._period == 0 or progress.step == self.total_steps
            is_due = bool(self.checkpoint_every and progress.step % self.checkpoint_every == 0)
            is_logged = progress.step % LOGGING_STEPS == 0
            if self.execution.workers == 1:
                is_logged = any(votes) or time.monotonic() - read_at > LOGGING_SECONDS
            stop, save, logs = 0.0, 0.0, {}
            if ends_epoch or is_due or is_logged or callbacks.watches_steps:
                (stop, save), read_at = self._read_back(), time.monotonic()
                logs = logs_of("", {"loss": progress.losses[-1], self.task.running_figure: progress.recent_figures[-1]})
            if progress.step > first_step + 1:  # A start's first step is spent compiling.
                progress.add_time(self.feed.batch_size, time.monotonic() - started, waited)
            bar.on_train_batch_end(batch, logs)
            callbacks.on_train_batch_end(batch, logs)

            if ends_epoch or (logs and self._is_told_to_stop()):
                self._end_epoch(epoch)
            last = progress.step == self.total_steps or progress.stopped_early
            if stop or save or last or is_due:
                self.passes.agree_on_statistics()
                self.execution.on_chief(self._save)
                saved_at = time.monotonic()
            if stop or (signals and last and self.execution.workers == 1):
                quote = subprocess.list2cmdline if storage.IS_WINDOWS else shlex.join
                raise RunStopped(
                    f"Stopped and saved at step {progress.step:,}. To resume, give the same command "
                    f"with --out={quote([str(self.run.path)])}",
                    exit_status=128 + (signals[0] if signals else signal.SIGTERM),
                )

    def _take_step(self, batches: Iterator[list[Batch]], votes: list[bool]) -> float:
        """Set a step going, and give the seconds that its batch was waited for."""
        started = time.monotonic()
        parts = _next(batches)
        waited = time.monotonic() - started
        with tf.device("CPU"):  # Made on a GPU, a constant would wait for it.
            settings = tf.constant(self._rate(self.progress.step), tf.float32), tf.constant(votes, tf.float32)
        self._unread.append(self.learner.step(parts, *settings))
        self.progress.add_step()
        return waited

    def _read_back(self) -> list[float]:
        """Note the figures of the steps since the last call. Gives the newest step's votes, over all workers."""
        rows, self._unread = tf.stack(self._unread).numpy().tolist(), []
        for loss, figure, *_ in rows:
            if not math.isfinite(loss):
                raise FloatingPointError
            self.progress.add_figures(loss, figure, self.steps_per_epoch)
        return rows[-1][2:]

    def _end_epoch(self, epoch: int) -> None:
        """The last row of the history is not written here, but from the finished model."""
        progress, callbacks = self.progress, self.callbacks
        is_last = progress.step == self.total_steps
        if is_last and not callbacks:
            return
        callbacks.on_test_begin()
        figures = self.passes.evaluate(self._held_out_batches, (self.data.held_out or self.data.train).targets)
        loss, running = progress.means()
        logs = logs_of(
            "", {"loss": loss, self.task.running_figure: running, "learning_rate": self._rate(progress.step - 1)}
        )
        callbacks.on_test_end(logs_of("", figures))
        callbacks.on_epoch_end(epoch, logs | logs_of("val_", figures))
        progress.stopped_early = not is_last and self._is_told_to_stop()
        if not is_last and not progress.stopped_early:
            self.execution.on_chief(lambda: self.record(figures[self.task.figure]))
            progress.losses, progress.figure_since_row = [], 0.0  # On the other workers too.

    def _is_told_to_stop(self) -> bool:
        return bool(self.callbacks) and self.execution.anyone(self.model.stop_training)

    def _save(self) -> None:
        arrays = self.learner.arrays() | self.callbacks.remember(self.progress)
        save_checkpoint(self.run.checkpoints, arrays, self.progress)

    def _rate(self, step: int) -> float:
        architecture = self._architecture
        return self.config.recipe.rate(step, self.total_steps, architecture.depth if architecture else 0)

    @property
    def _store(self) -> FeatureStore:
        return FeatureStore.of(self.run, self.config)

    @functools.cached_property
    def _architecture(self) -> Any:
        return self.anatomy.architecture

    @functools.cached_property
    def _period(self) -> int:
        """Steps between evaluations. Callbacks know each such stretch as an epoch."""
        train = self.data.train
        for_few_rows = self.total_steps / self.steps_per_epoch / MOST_EVALUATIONS
        for_little_time = len(self.data.held_out or train) / len(train) / MOST_EVALUATED_SHARE
        epochs = 1 if self.callbacks else math.ceil(max(for_few_rows, for_little_time))
        return self.eval_every or epochs * self.steps_per_epoch

    @functools.cached_property
    def _reporters(self) -> keras.callbacks.CallbackList:
        measured_on = "held-out" if self.data.held_out else "unaugmented"
        history = History(self.run.history, self.progress, self.task, self.total_steps, measured_on)
        return keras.callbacks.CallbackList([history, TensorBoardLog(self.run.tensorboard, self.progress)])

    @functools.cached_property
    def _train_examples(self) -> Examples:
        return self.data.train if self.feed.augment in WINDOWS or self.data_service else self._quickest(self.data.train)

    @functools.cached_property
    def _held_out_batches(self) -> tf.data.Dataset:
        # Batches are as large as the parts of a training batch, which are known to fit in memory.
        feed = dataclasses.replace(self.feed, batch_size=self.feed.batch_size // self.execution.accumulate)
        return feed.evaluation(self._quickest(self.data.held_out or self.data.train).quickest)

    def _quickest(self, examples: Examples) -> Examples:
        if self.execution.workers > 1:  # Each reads only its share.
            return examples
        copies = in_memory_if_small(examples.quickest, self.config.framing, self.anatomy.channels)
        return dataclasses.replace(examples, copies=copies)


def _next(batches: Iterator[list[Batch]]) -> list[Batch]:
    try:
        return next(batches)
    except (tf.errors.NotFoundError, tf.errors.InvalidArgumentError, tf.errors.PermissionDeniedError) as error:
        raise InputError(
            f"Reading a batch failed: {error.message.splitlines()[0]} If files changed during the run, "
            "give the same command again: it names them, and resumes once they are back."
        ) from error
