"""The passes of a run that take no gradient: batch-norm statistics, and counting right answers."""

import itertools
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from keras_resnet.data.images import UNLABELLED
from keras_resnet.models.inspection import layers_of
from keras_resnet.models.overrides import overriding
from keras_resnet.training.execution import Execution
from keras_resnet.training.step import graph_function, sum_over_replicas


class Monitor:
    """Every worker must call each method at the same step."""

    def __init__(self, model: keras.Model, execution: Execution) -> None:
        self.model, self.execution = model, execution
        self.norms = [norm for norm in layers_of(model, keras.layers.BatchNormalization) if norm.trainable]
        self.statistics = [part.value for norm in self.norms for part in (norm.moving_mean, norm.moving_variance)]
        run, share, first = execution.strategy.run, execution.share, execution.first
        count = graph_function(self._count, xla=True) if execution.xla else self._count
        self._counts = graph_function(
            lambda *batch: first(run(lambda *part: sum_over_replicas([count(*part)]), tuple(map(share, batch))))
        )
        self._observe = graph_function(lambda images: run(self._forward, (share(images),)))
        self._summed_statistics = graph_function(
            lambda: first(run(lambda: sum_over_replicas(list(map(tf.identity, self.statistics)))))
        )

    def agree_on_statistics(self) -> None:
        """Each replica tracks its own part of the batches, so their statistics drift apart."""
        if self.statistics and self.execution.replicas > 1:
            self._assign(self._mean_statistics())

    def recompute_statistics(self, batches: Iterator[tuple[tf.Tensor, tf.Tensor]], count: int) -> None:
        """Replace the moving averages, which lag behind the weights, with a true average."""
        if not self.statistics or not count:
            return
        totals = [np.zeros(statistic.shape) for statistic in self.statistics]
        with overriding(self.norms, "momentum", 0.0):
            for images, _ in itertools.islice(batches, count):
                for part in tf.split(images, self.execution.accumulate):
                    self._observe(part)
                    for total, seen in zip(totals, self._mean_statistics(), strict=True):
                        total += seen
        self._assign([total / (count * self.execution.accumulate) for total in totals])

    def count_correct(self, batches: tf.data.Dataset) -> tuple[int, int]:
        """(right answers, examples), over all workers."""
        self.agree_on_statistics()
        correct, examples = sum(self._counts(*batch)[0].numpy().astype(int) for batch in batches)  # type: ignore[misc]
        return int(correct), int(examples)

    def _mean_statistics(self) -> list[np.ndarray]:
        return [total.numpy() / self.execution.replicas for total in self._summed_statistics()]

    def _assign(self, values: list[np.ndarray]) -> None:
        for statistic, value in zip(self.statistics, values, strict=True):
            statistic.assign(value.astype(np.float32))

    def _forward(self, images: tf.Tensor) -> None:
        self.model(tf.cast(images, tf.float32), training=True)

    def _count(self, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        answers = tf.argmax(self.model(tf.cast(images, tf.float32), training=False), axis=1, output_type=tf.int32)
        flags = tf.stack([tf.equal(answers, labels), tf.not_equal(labels, UNLABELLED)])
        return tf.reduce_sum(tf.cast(flags, tf.float32), axis=1)
