"""The passes of a run that take no gradient: batch-norm statistics, and evaluation."""

import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from keras_resnet.data.pipeline import Batch, finish_on_device
from keras_resnet.models.anatomy import run_model
from keras_resnet.models.overrides import overriding
from keras_resnet.training.step import Learner, graph_function, sum_over_replicas


class Passes:
    """Every worker must call each method at the same step."""

    def __init__(self, learner: Learner) -> None:
        self.model, self.objective, self.execution = learner.model, learner.objective, learner.execution
        self.norms = [norm for norm in learner.norms if norm.trainable and norm not in learner.frozen]
        self.statistics = [part.value for norm in self.norms for part in (norm.moving_mean, norm.moving_variance)]
        run, first = self.execution.strategy.run, self.execution.first
        infer = learner.compiled(self._infer)
        gathered = learner.on_replicas(lambda images: tf.distribute.get_replica_context().all_gather(infer(images), 0))
        self._outputs = graph_function(lambda images: gathered(self.execution.share(images)))
        self._observe = learner.on_replicas(self._forward)
        self._summed_statistics = graph_function(
            lambda: first(run(lambda: sum_over_replicas(list(map(tf.identity, self.statistics)))))
        )

    def agree_on_statistics(self) -> None:
        """Each replica tracks its own part of the batches, so their statistics drift apart."""
        if self.statistics and self.execution.replicas > 1:
            self._assign(self._mean_statistics())

    def recompute_statistics(self, batches: Iterator[list[Batch]], count: int) -> None:
        """Replace the moving averages, which lag behind the weights, with a true average."""
        if not self.statistics or not count:
            return
        totals = [np.zeros(statistic.shape) for statistic in self.statistics]
        with overriding(self.norms, "momentum", 0.0):
            for parts in itertools.islice(batches, count):
                for part in parts:
                    self._observe(part)
                    for total, seen in zip(totals, self._mean_statistics(), strict=True):
                        total += seen
        self._assign([total / (count * self.execution.accumulate) for total in totals])

    def evaluate(self, batches: tf.data.Dataset, targets: np.ndarray) -> dict[str, float | None]:
        """The loss and the task's headline figures, over all workers."""
        self.agree_on_statistics()
        task, parts, loss, done = self.objective.task, [], 0.0, 0
        for images in batches:
            outputs = self.execution.first(self._outputs(images))[: len(targets) - done]
            loss += float(np.sum(self.objective.losses(targets[done : done + len(outputs)], outputs)))
            parts.append(task.condense(task.answers(outputs, self.objective.anatomy.ending).numpy()))
            done += len(outputs)
        figures = task.measure(np.concatenate(parts), targets)
        return {"loss": loss / done, **{name: figures[name] for name in task.headline}}

    def _mean_statistics(self) -> list[np.ndarray]:
        return [total.numpy() / self.execution.replicas for total in self._summed_statistics()]

    def _assign(self, values: list[np.ndarray]) -> None:
        for statistic, value in zip(self.statistics, values, strict=True):
            statistic.assign(value.astype(np.float32))

    def _forward(self, part: Batch) -> None:
        run_model(self.model, finish_on_device(self.objective.task, *part)[0], training=True)

    def _infer(self, images: tf.Tensor) -> tf.Tensor:
        return run_model(self.model, images)
