"""What a model means: read from its graph, its loss or its record, or else asked for."""

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from keras import layers, losses, ops

import keras_resnet
from keras_resnet import InputError, evaluate, export, load
from keras_resnet.models import anatomy
from tests.helpers import noise, outputs, randomize, tiny_model, write_classes
from tests.own_models import Scaled, SquashedDense, compiled, small_net

IMAGES = noise(3, 8, 8, 3)


def softmax(x):
    return scipy.special.softmax(x, axis=1)


def unchanged(x):
    return x


def as_two_classes(x):
    return np.hstack([1 - x, x])


def dense(units, activation=None):
    return layers.Dense(units, activation)


def chain(x, *steps):
    for step in steps:
        x = step(x)
    return x


def ensemble(x):
    return layers.Average()([dense(4, "softmax")(x), dense(4, "softmax")(x)])


def convolutional_head(x):
    return chain(x, layers.Reshape((1, 1, -1)), layers.Conv2D(4, 1), layers.Flatten(), layers.Softmax())


TAG_LOGITS = losses.BinaryCrossentropy(from_logits=True)
CLASS_LOGITS = losses.SparseCategoricalCrossentropy(from_logits=True)
SINGLE, TAGS, NUMBERS = "single_label", "multi_label", "regression"
# What follows the features, the compiled loss, the task, and the answers as a function of the model's outputs.
ENDINGS = [
    (lambda x: dense(4, "softmax")(x), None, SINGLE, unchanged),
    (lambda x: ops.softmax(dense(4)(x)), None, SINGLE, unchanged),
    (lambda x: chain(x, dense(4), layers.Softmax(), layers.Dropout(0.5)), None, SINGLE, unchanged),
    (lambda x: chain(x, dense(4), layers.Lambda(lambda z: tf.nn.softmax(z / 3), (4,))), None, SINGLE, unchanged),
    (lambda x: chain(x, dense(4), layers.BatchNormalization(), layers.Activation("softmax")), None, SINGLE, unchanged),
    (lambda x: ops.exp(dense(4, "log_softmax")(x)), None, SINGLE, unchanged),
    (lambda x: ops.log_softmax(dense(4)(x)), None, SINGLE, np.exp),
    (ensemble, None, SINGLE, unchanged),
    (convolutional_head, None, SINGLE, unchanged),
    (lambda x: dense(4)(x), CLASS_LOGITS, SINGLE, softmax),
    (lambda x: dense(1, "sigmoid")(x), None, SINGLE, as_two_classes),
    (lambda x: ops.sigmoid(dense(1)(x)), None, SINGLE, as_two_classes),
    (lambda x: dense(1)(x), TAG_LOGITS, SINGLE, lambda x: as_two_classes(scipy.special.expit(x))),
    (lambda x: dense(4, "sigmoid")(x), None, TAGS, unchanged),
    (lambda x: chain(x, dense(4), layers.Lambda(ops.sigmoid)), None, TAGS, unchanged),
    (lambda x: 1 / (1 + ops.exp(-dense(4)(x))), None, TAGS, unchanged),
    (lambda x: dense(4, "hard_sigmoid")(x), "binary_crossentropy", TAGS, unchanged),
    (lambda x: SquashedDense(4)(x), None, TAGS, unchanged),
    (lambda x: dense(4)(x), TAG_LOGITS, TAGS, scipy.special.expit),
    (lambda x: dense(1)(x), "mse", NUMBERS, unchanged),
    (lambda x: dense(2, "softplus")(x), losses.Huber(), NUMBERS, unchanged),
    (lambda x: 100 * dense(1, "sigmoid")(x), ["mae"], NUMBERS, unchanged),
    (lambda x: dense(3, "sigmoid")(x), "mse", NUMBERS, unchanged),
    (lambda x: dense(1)(x), None, None, None),
    (lambda x: dense(4)(x), lambda true, given: given - true, None, None),
]


def adapted():
    layer = layers.Normalization()
    layer.adapt(np.float32(IMAGES // 2))
    return layer


PREPROCESSING = [
    adapted,
    lambda: layers.Rescaling(1 / 127.5, -1),
    lambda: layers.Resizing(12, 10),
    lambda: layers.RandomRotation(0.3),
    lambda: layers.RandomFlip(),
    lambda: layers.CenterCrop(6, 6),
    lambda: layers.Lambda(lambda x: x[..., ::-1] - tf.constant([100.0, 110, 120])),
    lambda: lambda x: x / 255.0,
]


def generate(seed):
    rng = np.random.default_rng(seed)
    keras.utils.set_random_seed(seed)
    ending, loss, task, expected = ENDINGS[seed % len(ENDINGS)]

    def perhaps_nested(function, x):
        inner = keras.Input(x.shape[1:])
        return keras.Model(inner, function(inner))(x) if rng.random() < 0.4 else function(x)

    images = keras.Input((8, 8, 3))
    steps = [PREPROCESSING[number]() for number in rng.choice(len(PREPROCESSING), rng.integers(1, 3), replace=False)]
    x = perhaps_nested(lambda x: chain(x, *steps), images)
    bodies = [
        lambda x: tiny_model(stages=(1,), widths=(4,), stem="cifar", include_top=False, input_shape=x.shape[1:])(x),
        lambda x: keras.Sequential([layers.Conv2D(5, 3), layers.BatchNormalization(), layers.Activation("gelu")])(x),
        lambda x: chain(x, layers.SeparableConv2D(5, 3), Scaled()),
    ]
    x = chain(bodies[rng.integers(3)](x), layers.GlobalMaxPooling2D(), layers.LayerNormalization())
    x = perhaps_nested(ending, x)
    model = randomize(keras.Model(images, [x] if rng.random() < 0.2 else x), seed)
    return compiled(model, loss) if loss else model, task, expected


@pytest.mark.parametrize("seed", range(len(ENDINGS)))
def test_the_export_of_any_own_model_equals_it_or_is_refused(seed, tmp_path):
    model, task, expected = generate(seed)
    if task is None:
        with pytest.raises(InputError, match="task="):
            export(model, tmp_path)
        assert not list(tmp_path.iterdir())
        return
    loaded = tf.saved_model.load(export(model, tmp_path))
    found = loaded.signatures["pixels"](tf.constant(IMAGES))["values" if task == NUMBERS else "probabilities"]
    own = np.asarray(keras.tree.flatten(model(np.float32(IMAGES), training=False))[0])
    np.testing.assert_allclose(found, expected(own), rtol=1e-3, atol=1e-4)
    assert f'"kind": "{task}"' in (tmp_path / "1/assets.extra/model.json").read_text()


@pytest.mark.parametrize(("ending", "task"), [(1, SINGLE), (14, TAGS)])
def test_the_check_does_not_rest_on_our_reading_of_the_model(ending, task, tmp_path, monkeypatch):
    monkeypatch.setattr(anatomy, "_find_ending", lambda *_: ("linear", True))
    model = small_net()
    with pytest.raises(InputError, match="differ from the Keras model"):
        export(keras.Model(model.inputs[0], ENDINGS[ending][0](model.outputs[0])), tmp_path, task=task)


@pytest.mark.parametrize(("task", "expected"), [(SINGLE, softmax), (TAGS, scipy.special.expit), (NUMBERS, unchanged)])
def test_a_stated_task_settles_plain_outputs(task, expected):
    model = randomize(small_net(dense(3)))
    np.testing.assert_allclose(load(model, task=task).forward(IMAGES)[0], expected(outputs(model, IMAGES)), atol=1e-5)


def test_a_file_brings_its_compiled_loss(tmp_path):
    compiled(small_net(dense(1)), "mse").save(tmp_path / "m.keras")
    assert load(tmp_path / "m.keras").task.kind == NUMBERS


def test_folders_named_by_numbers_are_matched_as_numbers(tmp_path):
    head = dense(12)
    model = small_net(head)
    head.set_weights([np.zeros((8, 12)), np.eye(12)[10]])
    found = evaluate(model=model, data=write_classes(tmp_path, list(map(str, range(12))), 1))
    assert [row["class"] for row in found["per_class"] if row["correct"]] == ["10"]


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: small_net(dense(3, "softmax")), {"task": TAGS}, "ends in softmax"),
        (lambda: small_net(dense(1, "softmax")), {}, "constant"),
        (lambda: small_net(dense(3, "softmax"), side=None), {}, "image_size"),
        (lambda: tiny_model(include_top=False, pooling="avg"), {}, "include_top=True"),
        (lambda: keras.Sequential([keras.Input((3, 64, 64)), layers.Flatten(), dense(2)]), {}, "channels_first"),
    ],
)
@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_models_that_cannot_be_read(build, options, message):
    with pytest.raises(InputError, match=message):
        load(build(), **options)


def test_channels_first_is_refused_by_the_builders():
    keras.config.set_image_data_format("channels_first")
    try:
        for shape in ((3, 64, 64), (4, 64, 64), (3, None, None)):
            with pytest.raises(InputError, match="channels_first"):
                keras_resnet.ResNet18(weights=None, input_shape=shape)
        assert tiny_model().output_shape == (None, 7)
    finally:
        keras.config.set_image_data_format("channels_last")
