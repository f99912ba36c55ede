"""One process's part in a run, from prepared data to the finished folder."""

import contextlib
import dataclasses
import shutil
from typing import Any

import keras
import numpy as np

from keras_resnet.analysis.evaluation import measure
from keras_resnet.analysis.report import render_report
from keras_resnet.console import log
from keras_resnet.data.augmentation import WINDOWS
from keras_resnet.data.images import Images
from keras_resnet.data.pipeline import Feed
from keras_resnet.data.reading import load_centers
from keras_resnet.files import replacing, write_json, write_text
from keras_resnet.models.inspection import layers_of
from keras_resnet.models.layers import ImageNormalization
from keras_resnet.models.overrides import computing_in, overriding
from keras_resnet.runs import RunFolder
from keras_resnet.serving.classifier import FoldedClassifier
from keras_resnet.serving.export import versions_in, write_version
from keras_resnet.training import probe
from keras_resnet.training.checkpoints import checkpoints_in, restore_checkpoint, save_checkpoint
from keras_resnet.training.execution import Execution
from keras_resnet.training.loop import Loop
from keras_resnet.training.planning import Request
from keras_resnet.training.preparation import Prepared
from keras_resnet.training.progress import Progress
from keras_resnet.training.step import Learner
from keras_resnet.training.subject import NamedModel, frozen_layers, seeded

IN_MEMORY_BYTES = 2**29  # Small pictures are decoded once, if they fit in this.
IN_MEMORY_SIDE = 64
STATISTICS_PIXELS = 2**26  # About how many pixels the mean and deviation are taken from.


@dataclasses.dataclass
class Job:
    request: Request
    prepared: Prepared
    run: RunFolder
    execution: Execution
    checkpoint_every: int | None
    eval_every: int | None

    def complete(self) -> keras.Model:
        prepared, execution, plan = self.prepared, self.execution, self.prepared.plan
        recipe, classes = plan.recipe, len(prepared.class_names)
        train = self._fastest(prepared.train.images, recipe.augment not in WINDOWS)
        held_out = self._fastest(prepared.held_out.images, True) if prepared.held_out else None
        with execution.strategy.scope(), seeded(self.request.seed):
            model = plan.subject.build(recipe, plan.framing, plan.channels, prepared.class_names)
        feed = Feed(
            plan.training_framing,
            plan.channels,
            classes,
            recipe.batch_size,
            recipe.augment,
            self.request.augment_layer,
            self.request.seed,
            execution.worker,
            execution.workers,
        )
        with contextlib.ExitStack() as training:
            training.enter_context(overriding(frozen_layers(model, recipe), "trainable", False))
            training.enter_context(computing_in(model, execution.precision))
            norms = layers_of(model, keras.layers.BatchNormalization)
            training.enter_context(overriding(norms, "synchronized", execution.sync_bn))
            with execution.strategy.scope():
                weights = probe.class_weights(train.labels, classes, recipe.balance_classes)
                learner = Learner(model, recipe, execution, weights)
            # Starting is resuming from step 0, which also gives every worker the same state.
            execution.on_chief(lambda: self._initialize(learner, train))
            progress = restore_checkpoint(self.run.checkpoints, learner.state)
            if resumed_from := progress.step:
                log.info(f"Resuming from step {resumed_from:,}.")
            loop = Loop(
                self.run,
                learner,
                feed,
                train,
                held_out,
                progress,
                plan.subject.depth,
                self.checkpoint_every,
                self.eval_every,
            )
            loop.finish_training(plan.framing)
        execution.on_chief(lambda: self._write_results(model, loop, resumed_from))
        return model

    def _fastest(self, images: Images, uses_centers: bool) -> Images:
        plan = self.prepared.plan
        size = plan.framing.size
        fits = size <= IN_MEMORY_SIDE and len(images) * size**2 * plan.channels <= IN_MEMORY_BYTES
        alone = self.execution.workers == 1  # Each of several workers reads only its share.
        return load_centers(images, plan.framing, plan.channels) if uses_centers and fits and alone else images

    def _initialize(self, learner: Learner, train: Images) -> None:
        if checkpoints_in(self.run.checkpoints):
            return
        plan, model = self.prepared.plan, learner.model
        only_head = plan.recipe.steps == 0
        if isinstance(plan.subject, NamedModel) and not plan.subject.pretrained:
            self._standardize(model, train)
        if only_head or (plan.recipe.probe and not plan.subject.knows(self.prepared.class_names)):
            fit = probe.FINAL if only_head or plan.recipe.freeze_bn else probe.HEAD_START
            probe.fit_head(model, train, plan.recipe.balance_classes, self.execution.precision, fit)
        save_checkpoint(self.run.checkpoints, learner.state, Progress())

    def _standardize(self, model: keras.Model, train: Images) -> None:
        """Set the model to subtract the training set's mean, and divide by its deviation."""
        plan = self.prepared.plan
        count = max(1, STATISTICS_PIXELS // plan.framing.size**2)
        rows = np.sort(np.random.default_rng(0).permutation(len(train))[:count])
        pixels = load_centers(train.take(rows), plan.framing, plan.channels).pixels
        levels = np.arange(256)
        histograms = [
            sum(np.bincount(part[..., channel].ravel(), minlength=256) for part in np.array_split(pixels, 64))
            for channel in range(plan.channels)
        ]
        shares = np.array(histograms) / pixels[..., 0].size
        mean = shares @ levels
        deviation = np.sqrt(np.maximum(shares @ levels**2 - mean**2, 1))
        layers_of(model, ImageNormalization)[0].set_weights([mean, deviation])

    def _write_results(self, model: keras.Model, loop: Loop, resumed_from: int) -> None:
        """Each file appears whole, and result.json last, so this can be cut off and done again."""
        run, prepared = self.run, self.prepared
        with computing_in(model, "float32"), replacing(run.model) as partial:
            model.save(partial)
        classifier = FoldedClassifier(model, class_names=prepared.class_names)
        # From the original files in float32: the figure that `evaluate` and the export give.
        evaluation = measure(classifier, (prepared.held_out or prepared.train).originals)
        summary = evaluation.summary()
        loop.record(summary["top1"])
        result: dict[str, Any] = {
            **summary,
            "split": prepared.config["data"]["split"],
            **loop.progress.figures(),
            "resumed_from_step": resumed_from,
        }
        if not versions_in(run.export):
            write_version(classifier, run.export)
        title = f"{prepared.config['model']['name']}, {run.path.resolve().name}"
        write_text(run.report, render_report(title, prepared.config, result, loop.progress.history, evaluation))
        write_json(run.result, result)
        shutil.rmtree(run.cache, ignore_errors=True)
