"""The tf.data pipelines of a training run. A batch is a function of the seed and the step alone."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.data import augmentation, views
from keras_resnet.data.decoding import graph as decoding
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.examples import Examples
from keras_resnet.data.images import Images, Pixels
from keras_resnet.data.layer_augmentation import LayerAugmentation
from keras_resnet.data.reading import is_framed
from keras_resnet.data.streams import PARALLEL_READS, as_written, ready
from keras_resnet.framing import Framing
from keras_resnet.tasks import Task

ORDER, DRAWS, LAYERS = range(3)  # Independent random streams.
PARALLEL_BATCHES = 4  # Keras's augmentation layers hold many float copies of a batch.
NEVER = 2**40


@dataclasses.dataclass(frozen=True)
class Feed:
    """How batches are made. Of each global batch, a worker reads only its own rows."""

    framing: Framing
    channels: int
    task: Task
    batch_size: int
    augment: str = "none"
    mirror: bool = True
    layer: Callable[..., Any] | None = None
    seed: int = 0
    worker: int = 0
    workers: int = 1

    @property
    def local_batch_size(self) -> int:
        return self.batch_size // self.workers

    def training(self, examples: Examples, first_step: int = 0) -> tf.data.Dataset:
        """Endless (pictures, targets). Each epoch is a new order, less the last incomplete batch."""
        images = examples.quickest
        steps_per_epoch = len(images) // self.batch_size
        labels = _on_host(examples.targets)

        first_flips = _on_host(np.random.default_rng(self.seed).integers(0, 2, len(images)))

        def epoch_rows(epoch: tf.Tensor) -> tf.data.Dataset:
            keys = tf.random.stateless_uniform([len(images)], self._seed(ORDER, epoch), dtype=tf.float64)
            order = tf.argsort(keys, stable=True)[: steps_per_epoch * self.batch_size]
            rows = tf.reshape(order, [steps_per_epoch, self.workers, -1])[:, self.worker]
            steps = epoch * steps_per_epoch + tf.range(steps_per_epoch, dtype=tf.int64)
            done = tf.maximum(first_step - steps[0], 0)
            return tf.data.Dataset.from_tensor_slices((steps[done:], rows[done:]))

        def with_draws(step: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
            shape = [self.workers, self.local_batch_size, augmentation.DRAWS]
            draws = tf.random.stateless_uniform(shape, self._seed(DRAWS, step))[self.worker]
            if (
                self.augment == "shift"
            ):  # Each picture is flipped in every other epoch, which wastes none of a short run.
                turn = tf.cast((tf.gather(first_flips, rows) + step // steps_per_epoch) % 2, tf.float32)
                draws = tf.where(tf.one_hot(augmentation.FLIP, augmentation.DRAWS, True, False), turn[:, None], draws)
            if not self.mirror:
                draws = tf.maximum(draws, tf.one_hot(augmentation.FLIP, augmentation.DRAWS))
            return tf.ensure_shape(rows, shape[1:2]), draws

        layers = LayerAugmentation(self.augment, self.layer, self.task)

        def finish(step: tf.Tensor, batch: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, tf.Tensor]:
            pictures, rows, draws = batch
            if self.augment not in augmentation.WINDOWS:
                pictures = augmentation.shift_and_flip(self.augment, pictures, draws)
            return layers(pictures, tf.gather(labels, rows), self._seed(LAYERS, step * self.workers + self.worker))

        epochs = tf.data.Dataset.range(first_step // steps_per_epoch, NEVER)
        plan = epochs.flat_map(as_written(epoch_rows)).map(as_written(with_draws))
        batches = self._load(images, plan, self.augment).enumerate(first_step)
        return ready(batches.map(as_written(finish), PARALLEL_BATCHES if layers.layers else None))

    def evaluation(self, images: Images) -> tf.data.Dataset:
        """Each picture once, in order. The last is repeated to make all workers' batches equal."""
        batches = -(-len(images) // self.batch_size)
        rows = np.arange(batches * self.batch_size).reshape(batches, self.workers, -1)[:, self.worker]
        plan = tf.data.Dataset.from_tensor_slices((np.minimum(rows, len(images) - 1), rows))
        return ready(self._load(images, plan, "none").map(as_written(lambda pictures, *_: pictures)))

    def _seed(self, stream: int, counter: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.constant(3 * self.seed + stream, tf.int64), counter])

    def _load(self, images: Images, plan: tf.data.Dataset, augment: str) -> tf.data.Dataset:
        """Put pictures in front of each (rows, draws): random windows, or else framed pictures."""
        window = augmentation.WINDOWS.get(augment)
        if not window and isinstance(images, Pixels) and is_framed(images, self.framing, self.channels):
            gather = images.reader()
            return plan.map(as_written(lambda rows, draws: (gather(rows), rows, draws)))
        singles, read = images.each(plan)

        def decode(item: tf.Tensor, least_side: int) -> tf.Tensor:
            return item if isinstance(images, Pixels) else Decoder(least_side, self.framing.pixel_range).in_graph(item)

        def load(handle: tf.Tensor, row: tf.Tensor, draws: tf.Tensor) -> tuple[tf.Tensor, ...]:
            item = read(handle)
            if not window:
                return (
                    views.framed(decode(item, self.framing.short_side), self.framing, self.channels),
                    row,
                    draws,
                )

            def cut() -> tf.Tensor:
                picture = decode(item, copy_side(self.framing))
                box = augmentation.place_window(window, tf.shape(picture)[:2], draws, self.framing)
                crop = picture[box[0] : box[0] + box[2], box[1] : box[1] + box[3]]
                return tf.ensure_shape(crop, [None, None, picture.shape[-1]])

            def decode_only_the_window() -> tf.Tensor:
                # The check has replaced every JPEG that is not upright.
                box = augmentation.place_window(window, decoding.jpeg_size(item), draws, self.framing)
                return tf.io.decode_and_crop_jpeg(item, box, channels=3, dct_method=decoding.JPEG_TRANSFORM)

            crop = cut() if isinstance(images, Pixels) else tf.cond(tf.io.is_jpeg(item), decode_only_the_window, cut)
            picture = augmentation.finish_window(augment, crop, self.framing, draws)
            return views.with_channels(picture, self.channels), row, draws

        pictures = singles.map(as_written(load), PARALLEL_READS)
        return pictures.batch(self.local_batch_size, drop_remainder=True)


def copy_side(framing: Framing) -> int:
    """The largest short side that training scales a picture to."""
    return max(framing.shape) * augmentation.PAPER_SHORT_SIDES[1] // views.PAPER_SIZE


def _on_host(values: np.ndarray) -> tf.Tensor:
    with tf.device("CPU"):
        return tf.constant(values)
