"""Stock Keras, and the machine's matmul peak. Training peers get their batches ready in memory."""

import contextlib
import time

import keras
import numpy as np
import tensorflow as tf
from keras import layers

BASIC_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


def random_batch(size, count):
    return np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8), np.arange(count) % 10


def build(depth, size):
    """keras.applications' network where it has one, and otherwise the paper's in stock layers."""
    if depth in (50, 101, 152):
        return getattr(keras.applications, f"ResNet{depth}")(weights=None, input_shape=(size, size, 3))

    def convolve(x, width, kernel=3, stride=1):
        return layers.BatchNormalization()(layers.Conv2D(width, kernel, stride, "same", use_bias=False)(x))

    images, small = keras.Input((size, size, 3)), depth not in BASIC_STAGES
    if small:
        x = layers.ReLU()(convolve(images, 16))
    else:
        x = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(convolve(images, 64, 7, 2)))
    for stage, count in enumerate(BASIC_STAGES.get(depth, [(depth - 2) // 6] * 3)):
        width = (16 if small else 64) << stage
        for block in range(count):
            stride = 2 if stage and not block else 1
            y = convolve(layers.ReLU()(convolve(x, width, stride=stride)), width)
            if stride == 2 and small:
                x = keras.ops.pad(x[:, ::2, ::2], [(0, 0)] * 3 + [(0, width // 2)])
            elif stride == 2:
                x = convolve(x, width, 1, 2)
            x = layers.ReLU()(layers.Add()([x, y]))
    head = layers.Dense(10 if small else 1000, "softmax", dtype="float32")
    return keras.Model(images, head(layers.GlobalAveragePooling2D()(x)))


def fit_forever(tick, model, size, batch):
    images, labels = random_batch(size, batch)
    model.compile(keras.optimizers.SGD(1e-3, 0.9), "sparse_categorical_crossentropy")
    batches = tf.data.Dataset.from_tensors((np.float32(images), labels)).repeat()
    pace = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: tick(batch))
    model.fit(batches, steps_per_epoch=10**7, verbose=0, callbacks=[pace])


def fit(tick, depth, size, batch, policy="float32", replicas=None):
    keras.mixed_precision.set_global_policy(policy)
    scope = contextlib.nullcontext()
    if replicas:
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * replicas)
        scope = tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(replicas)]).scope()
    elif len(tf.config.list_physical_devices("GPU")) > 1:
        scope = tf.distribute.MirroredStrategy().scope()
    with scope:
        fit_forever(tick, build(depth, size), size, batch)


def exported(tick, batch, scratch):
    build(50, 224).export(scratch, verbose=False)
    loaded, images = tf.saved_model.load(scratch), tf.constant(np.float32(random_batch(224, batch)[0]))
    while True:
        loaded.serve(images).numpy()
        tick(batch)


def input_pipeline(tick, batch, photos):
    crop, flip = layers.RandomCrop(224, 224), layers.RandomFlip("horizontal")
    batches = keras.utils.image_dataset_from_directory(photos, batch_size=batch, image_size=(256, 256)).repeat()
    for _ in batches.map(lambda x, y: (flip(crop(x)), y), tf.data.AUTOTUNE).prefetch(2):
        tick(batch)


def first_prediction(tick):
    started = time.perf_counter()
    keras.applications.ResNet101(weights=None).predict(np.zeros((1, 224, 224, 3)), verbose=0)
    tick.report(1 / (time.perf_counter() - started))


def matmul(tick, dtype, side=2048):
    matrix = tf.cast(tf.random.normal((side, side)), dtype)
    product = tf.function(lambda a: (a @ a)[0, 0])
    while True:
        product(matrix).numpy()
        tick(2 * side**3 / 1e9)
