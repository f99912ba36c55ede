"""The tf.data pipelines of a training run. A batch is a function of the seed and the step alone."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.data import augmentation, service, strong_augmentation, views
from keras_resnet.data.decoding import graph as decoding
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.examples import Examples
from keras_resnet.data.images import Images, Pixels
from keras_resnet.data.layer_augmentation import apply_layer
from keras_resnet.data.reading import is_framed
from keras_resnet.data.streams import PARALLEL_READS, as_written, ready
from keras_resnet.framing import Framing
from keras_resnet.tasks import Task

ORDER, DRAWS, LAYERS = range(3)  # Independent random streams.
PARALLEL_BATCHES = 4  # Keras's augmentation layers hold many float copies of a batch.
NEVER = 2**40

Batch = tuple[tf.Tensor, ...]  # Pictures, targets and, if the device has augmenting to do, its draws.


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
    service: str | None = None  # The address of a tf.data dispatcher.

    @property
    def local_batch_size(self) -> int:
        return self.batch_size // self.workers

    def training(self, examples: Examples, first_step: int = 0) -> tf.data.Dataset:
        """Endless batches. Each epoch is a new order, less the last incomplete batch."""
        if self.service:
            return ready(service.served(self.service, lambda step: self._numbered(examples, step), first_step))
        return self._numbered(examples, first_step).map(as_written(lambda _, batch: batch))

    def _numbered(self, examples: Examples, first_step: int) -> tf.data.Dataset:
        """(step, batch). Everything follows from a range of steps, so that a service can deal those out."""
        images = examples.quickest
        steps_per_epoch = len(images) // self.batch_size
        labels = _on_host(examples.targets)

        first_flips = _on_host(np.random.default_rng(self.seed).integers(0, 2, len(images)))

        def order_of(epoch: tf.Tensor) -> tf.Tensor:
            keys = tf.random.stateless_uniform([len(images)], self._seed(ORDER, epoch), dtype=tf.float64)
            order = tf.argsort(keys, stable=True)[: steps_per_epoch * self.batch_size]
            return tf.reshape(order, [steps_per_epoch, self.workers, -1])[:, self.worker]

        def with_rows(known: tuple[tf.Tensor, tf.Tensor], step: tf.Tensor) -> tuple[Any, Any]:
            epoch = step // steps_per_epoch
            order = tf.cond(tf.equal(epoch, known[0]), lambda: known[1], lambda: order_of(epoch))
            return (epoch, order), (step, tf.gather(order, step % steps_per_epoch))

        def with_draws(step: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
            shape = [self.workers, self.local_batch_size, augmentation.DRAWS]
            draws = tf.random.stateless_uniform(shape, self._seed(DRAWS, step))[self.worker]
            if self.augment == "shift":  # A flip in every other epoch wastes none of a short run.
                turn = tf.cast((tf.gather(first_flips, rows) + step // steps_per_epoch) % 2, tf.float32)
                draws = tf.where(tf.one_hot(augmentation.FLIP, augmentation.DRAWS, True, False), turn[:, None], draws)
            if not self.mirror:
                draws = tf.maximum(draws, tf.one_hot(augmentation.FLIP, augmentation.DRAWS))
            return tf.ensure_shape(rows, shape[1:2]), draws, tf.fill(shape[1:2], step)

        def finish(pictures: tf.Tensor, rows: tf.Tensor, draws: tf.Tensor, steps: tf.Tensor) -> tuple[tf.Tensor, Batch]:
            step = steps[0]
            if self.augment not in augmentation.WINDOWS:
                pictures = augmentation.shift_and_flip(self.augment, pictures, draws)
            if self.layer is not None:
                pictures = apply_layer(self.layer, pictures, self._seed(LAYERS, step * self.workers + self.worker))
            if self.augment != "modern":
                return step, (pictures, tf.gather(labels, rows))
            shape = [self.workers, self.local_batch_size, strong_augmentation.DRAWS]
            for_device = tf.random.stateless_uniform(shape, self._seed(DRAWS, NEVER + step))[self.worker]
            return step, (pictures, tf.gather(labels, rows), for_device)

        unknown = _on_host(np.int64(-1)), _on_host(np.zeros((steps_per_epoch, self.local_batch_size), np.int32))
        plan = tf.data.Dataset.range(first_step, NEVER).scan(unknown, as_written(with_rows)).map(as_written(with_draws))
        batches = self._load(images, plan, self.augment)
        return ready(batches.map(as_written(finish), None if self.layer is None else PARALLEL_BATCHES))

    def evaluation(self, images: Images) -> tf.data.Dataset:
        """Each picture once, in order. The last is repeated to make all workers' batches equal."""
        batches = -(-len(images) // self.batch_size)
        rows = np.arange(batches * self.batch_size).reshape(batches, self.workers, -1)[:, self.worker]
        plan = tf.data.Dataset.from_tensor_slices((np.minimum(rows, len(images) - 1), rows))
        return ready(self._load(images, plan, "none").map(as_written(lambda pictures, *_: pictures)))

    def _seed(self, stream: int, counter: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.constant(3 * self.seed + stream, tf.int64), counter])

    def _load(self, images: Images, plan: tf.data.Dataset, augment: str) -> tf.data.Dataset:
        """Put pictures in front of each (rows, draws, ...): random windows, or else framed pictures."""
        window = augmentation.WINDOWS.get(augment)
        if not window and isinstance(images, Pixels) and is_framed(images, self.framing, self.channels):
            gather = images.reader()
            return plan.map(as_written(lambda rows, *rest: (gather(rows), rows, *rest)))
        singles, read = images.each(plan)

        def decode(item: tf.Tensor, least_side: int) -> tf.Tensor:
            return item if isinstance(images, Pixels) else Decoder(least_side, self.framing.pixel_range).in_graph(item)

        def load(handle: tf.Tensor, row: tf.Tensor, draws: tf.Tensor, *rest: tf.Tensor) -> tuple[tf.Tensor, ...]:
            item = read(handle)
            if not window:
                whole = decode(item, self.framing.short_side)
                return views.framed(whole, self.framing, self.channels), row, draws, *rest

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
            return views.with_channels(picture, self.channels), row, draws, *rest

        pictures = singles.map(as_written(load), PARALLEL_READS)
        return pictures.batch(self.local_batch_size, drop_remainder=True)


def finish_on_device(task: Task, pictures: tf.Tensor, targets: tf.Tensor, draws: tf.Tensor | None = None) -> Batch:
    """The pictures and targets that the model gets from a batch, or from a part of one."""
    return (pictures, targets) if draws is None else strong_augmentation.augment(pictures, task.dense(targets), draws)


def copy_side(framing: Framing) -> int:
    """The largest short side that training scales a picture to."""
    return max(framing.shape) * augmentation.PAPER_SHORT_SIDES[1] // views.PAPER_SIZE


def _on_host(values: Any) -> tf.Tensor:
    with tf.device("CPU"):
        return tf.constant(values)
