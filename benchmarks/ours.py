"""keras_resnet's contenders, each through the interface that users have."""

import itertools
import time
from pathlib import Path
from unittest import mock

import keras_resnet  # isort: skip (first, so that it can turn oneDNN on)
import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from benchmarks import stock
from keras_resnet.architecture import named_family
from keras_resnet.data.pipeline import Feed
from keras_resnet.data.sources.opening import open_data
from keras_resnet.framing import Framing
from keras_resnet.runs.progress import Progress

ENDLESS = 10**7


def build(depth, size, **options):
    classes = 10 if size == 32 else 1000
    family = named_family(f"resnet{depth}") if depth else {}
    model = keras_resnet.ResNet(**family, input_shape=(size, size, 3), classes=classes, **options)
    for weight in model.weights:
        if weight.name == "beta":  # TensorFlow drops a bias of zeros, which no trained model has.
            weight.assign(np.full(weight.shape, 0.1))
    return model


def train(tick, depth, size, batch, photos, scratch, replicas=None):
    """The real `train`, with its input pipeline and defaults, paused between steps."""
    data, recipe = (stock.random_batch(size, 40 * batch), "cifar-paper") if size == 32 else (photos, "imagenet-paper")
    add_step = Progress.add_step

    def paced(progress):
        add_step(progress)
        tick(batch)

    with mock.patch.object(Progress, "add_step", paced):
        keras_resnet.train(
            data,
            f"resnet{depth}",
            recipe=recipe,
            out=Path(scratch, "run"),
            image_size=size,
            batch_size=batch,
            learning_rate=1e-3,
            steps=ENDLESS,
            strategy="mirrored",
            replicas=replicas,
            checkpoint_every=ENDLESS,
            eval_every=ENDLESS,
        )


def fit(tick, depth, size, batch, policy):
    keras.mixed_precision.set_global_policy(policy)
    stock.fit_forever(tick, build(depth, size), size, batch)


def _exported(scratch, precision="float32", variant="v1"):
    return tf.saved_model.load(keras_resnet.export(build(50, 224, variant=variant), scratch, precision=precision))


def pixels(tick, batch, scratch, **options):
    loaded, images = _exported(scratch, **options), tf.constant(stock.random_batch(224, batch)[0])
    while True:
        loaded.signatures["pixels"](images)["probabilities"].numpy()
        tick(batch)


def serving_default(tick, batch, photos, scratch):
    loaded = _exported(scratch)
    files = itertools.cycle(path.read_bytes() for path in sorted(Path(photos).glob("*/*.jpg")))
    while True:
        loaded.signatures["serving_default"](tf.constant(list(itertools.islice(files, batch))))["labels"].numpy()
        tick(batch)


def network(tick, name, batch):
    """A loaded predictor on framed pictures, with the strides of the released weights."""
    predictor = keras_resnet.load(build(None, 224, **{"variant": "v1.5", **named_family(name)}))
    images = np.random.default_rng(0).integers(0, 256, (batch, 224, 224, 3), np.uint8)
    while True:
        predictor.embed(images)
        tick(batch)


def predict(tick, batch, photos):
    for number, _ in enumerate(keras_resnet.predict([photos] * 50, model=build(50, 224))):
        if number % batch == 0:
            tick(batch)


def second_call(tick, depth, form, photos):
    """One photo at a time through a loaded predictor, or its network alone on one that is already framed."""
    predictor = keras_resnet.load(build(depth, 224, variant="v1.5"))
    read = {"path": Path, "bytes": Path.read_bytes, "array": lambda path: np.asarray(Image.open(path))}
    given = [read.get(form, Path)(path) for path in sorted(Path(photos).glob("*/*.jpg"))[::10]]
    framed = tf.constant(stock.random_batch(224, 1)[0])
    for photo in itertools.cycle(given):
        predictor.forward(framed)[0].numpy() if form == "network" else predictor.predict(photo)
        tick(1)


def evaluate(tick, batch, photos):
    readable = keras_resnet.Predictor.readable

    def paced(predictor, images, *rest):
        for row, result in readable(predictor, images.take(np.tile(range(len(images)), 50)), *rest):
            if row % batch == 0:
                tick(batch)
            if row < len(images):
                yield row, result

    names = open_data(photos).task.names
    with mock.patch.object(keras_resnet.Predictor, "readable", paced):
        names += tuple(f"_{number}" for number in range(len(names), 1000))
        keras_resnet.evaluate(model=build(50, 224), data=photos, class_names=names)


def input_pipeline(tick, batch, photos, augment="resized-crop", scratch=None):
    """With a `scratch` folder, from TFRecord shards of the photos."""
    data = open_data(photos)
    if scratch:
        for shard in range(4):
            with tf.io.TFRecordWriter(f"{scratch}/train-{shard:05}-of-00004") as writer:
                for row in range(shard, len(data.train), 4):
                    example = tf.train.Example()
                    example.features.feature["image/encoded"].bytes_list.value.append(data.train.images.read(row))
                    example.features.feature["image/class/label"].int64_list.value.append(data.train.targets[row])
                    writer.write(example.SerializeToString())
        data = open_data(scratch)
    for _ in Feed(Framing(224), 3, data.task, batch, augment).training(data.train):
        tick(batch)


def first_prediction(tick):
    started = time.perf_counter()
    keras_resnet.ResNet101(weights=None).predict(np.zeros((1, 224, 224, 3)), verbose=0)
    tick.report(1 / (time.perf_counter() - started))
