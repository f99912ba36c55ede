import io
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_resnet
from keras_resnet import InputError, load
from keras_resnet.data import loose
from tests.helpers import encode, noise, outputs, tinted, tinted_arrays
from tests.own_models import Scaled, small_net


@pytest.fixture(scope="module")
def predictor(run):
    return load(run)


def test_every_form_of_one_picture_gets_the_same_answer(predictor, tmp_path):
    pixels = tinted(1, 0, side=32)
    picture, opaque = Image.fromarray(pixels), np.dstack([pixels, np.full((32, 32), 255, np.uint8)])
    picture.save(tmp_path / "a.png")
    forms = [tmp_path / "a.png", str(tmp_path / "a.png"), encode(picture, "PNG"), encode(picture, "BMP"), picture]
    forms += [pixels, np.float32(pixels), tf.constant(pixels), opaque]
    expected = predictor.predict(io.BytesIO(forms[2]))
    assert expected["labels"][0] == "=green"
    for found in [*map(predictor.predict, forms), *predictor.predict(forms)]:
        assert found["labels"] == expected["labels"] and found["scores"] == pytest.approx(expected["scores"], abs=1e-5)
    assert [len(predictor.predict(many)) for many in (tmp_path, pixels[np.newaxis], [pixels, pixels[:9]], [])] == [
        1,
        1,
        2,
        0,
    ]
    assert len(list(keras_resnet.predict(opaque, model=predictor.model))) == 1


def test_many_pictures_take_another_way_to_the_same_answers(predictor, photos, monkeypatch):
    given = (photos, noise(5, 20, 30, 3))
    few = [predictor.embed(pictures) for pictures in given]
    monkeypatch.setattr(loose, "FEW", 2)
    for pictures, expected in zip(given, few, strict=True):
        np.testing.assert_allclose(predictor.embed(pictures), expected, atol=1e-5)


def test_embeddings_are_what_the_head_is_given(predictor):
    images, model = tinted_arrays(3, side=16)[0], predictor.model
    expected = outputs(keras.Model(model.input, model.get_layer("avg_pool").output), images)
    np.testing.assert_allclose(predictor.embed(list(images)), expected, atol=1e-4)
    assert predictor.embed(images[0]).shape == (1, 32)


def test_a_second_call_traces_nothing(predictor, monkeypatch):
    files = [encode(Image.fromarray(noise(20 + n, 30, 3)), "JPEG") for n in range(3)]
    predictor.predict([files[0], noise(9, 9, 3)])
    monkeypatch.setattr(tf.__internal__.FuncGraph, "__init__", None)
    assert len(predictor.predict([*files, noise(5, 7, 3)])) == 4


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x / 255, lambda x: x / 127.5 - 1, keras.applications.resnet.preprocess_input],
    ids=["0-1", "±1", "keras"],
)
def test_pixels_that_were_already_normalised_are_refused_everywhere(predictor, spoil, tmp_path):
    images, labels = tinted_arrays(6)
    images = np.asarray(spoil(np.float32(images)))
    for call in (
        lambda: predictor.predict(images[0]),
        lambda: predictor.predict(list(images)),
        lambda: keras_resnet.evaluate(model=predictor.model, data=(images, labels)),
        lambda: keras_resnet.train((images, labels), out=tmp_path),
    ):
        with pytest.raises(InputError, match="0-255"):
            call()


@pytest.mark.parametrize(
    ("given", "message"), [(b"oops", "not an image"), (noise(3, 16, 16), "channels first"), (5, "got int")]
)
def test_what_is_no_picture(predictor, given, message):
    with pytest.raises(InputError, match=message):
        predictor.predict(given)


@pytest.mark.parametrize("name", ["config.json", "model.keras"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b'{"format_version": 3}'])
def test_a_damaged_file_of_a_run_is_named(run, tmp_path, name, damage):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(InputError, match=name):
        load(copy)


def test_a_file_with_an_unregistered_layer_is_named(tmp_path):
    small_net(Scaled(), keras.layers.Dense(2, "softmax")).save(tmp_path / "mine.keras")
    with pytest.raises(InputError, match=r"mine\.keras.*load_model"):
        load(tmp_path / "mine.keras")
