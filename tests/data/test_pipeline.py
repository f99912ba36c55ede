import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_resnet.data import augmentation
from keras_resnet.data.pipeline import Feed, finish_on_device
from keras_resnet.data.sources.opening import open_data
from keras_resnet.framing import Framing
from tests.helpers import classes, examples_of, noise, write_classes

IMAGES = examples_of(noise(26, 16, 16, 3))
FEED = Feed(Framing(16, 1.0), 3, classes(26), 8)


def take(dataset, count):
    return [np.stack(column) for column in zip(*dataset.take(count).as_numpy_iterator(), strict=True)]


def test_each_epoch_is_a_new_order_without_repeats():
    pictures, labels = take(FEED.training(IMAGES), 6)
    np.testing.assert_array_equal(pictures, IMAGES.images.pixels[labels])
    first, second = labels.reshape(2, 24)
    assert len(set(first)) == len(set(second)) == 24
    assert (
        first.tolist()
        != second.tolist()
        != take(dataclasses.replace(FEED, seed=1).training(IMAGES), 3)[1].ravel().tolist()
    )


@pytest.mark.parametrize(
    "options",
    [
        {"augment": "pad-crop"},
        {"augment": "shrink"},
        {"augment": "scale-jitter"},
        {"augment": "modern"},
        {"layer": keras.layers.RandomZoom(0.3)},
    ],
    ids=str,
)
def test_starting_late_gives_the_same_batches(options):
    feed = dataclasses.replace(FEED, **options)
    for whole, late in zip(take(feed.training(IMAGES), 8), take(feed.training(IMAGES, 4), 4), strict=True):
        np.testing.assert_array_equal(whole[4:], late)


def test_a_worker_reads_its_share_and_nothing_else(tmp_path):
    images = open_data(write_classes(tmp_path, ["a", "b"], 8)).train
    images = dataclasses.replace(images, targets=np.arange(16, dtype=np.int32))
    feed = dataclasses.replace(FEED, augment="resized-crop")
    pictures, rows = take(feed.training(images, 1), 1)
    for row in set(range(16)) - set(rows[0, 4:]):  # Skipped steps, and the other worker's half.
        (tmp_path / images.images.names[row]).unlink()
    share, _ = take(dataclasses.replace(feed, worker=1, workers=2).training(images, 1), 1)
    np.testing.assert_array_equal(share, pictures[:, 4:])


def test_pad_crop_draws_a_shift_and_a_flip_for_each_image():
    picture = noise(16, 16, 3)
    padded = np.pad(picture, [(4, 4), (4, 4), (0, 0)])
    possible = {
        padded[top : top + 16, left : left + 16][:, ::way].tobytes()
        for top in range(9)
        for left in range(9)
        for way in (1, -1)
    }
    same = examples_of(picture[None].repeat(3000, axis=0))
    (batch,), _ = take(dataclasses.replace(FEED, batch_size=3000, augment="pad-crop").training(same), 1)
    assert {image.tobytes() for image in batch} == possible


@pytest.mark.parametrize("name", augmentation.WINDOWS)
def test_windows_stay_inside_any_picture(name):
    rng = np.random.default_rng(0)
    for _ in range(60):
        size = np.int32(rng.choice([1, 2, 37, 500, 9000], 2))
        draws = np.float32(rng.choice([0, 1 - 2**-23, *rng.random(3)], augmentation.DRAWS))
        framing = Framing(32, width=int(rng.choice([32, 8, 200])), mode=rng.choice(["crop", "stretch"]))
        box = augmentation.place_window(
            augmentation.WINDOWS[name], tf.constant(size), tf.constant(draws), framing
        ).numpy()
        assert (box[:2] >= 0).all() and (box[2:] >= 1).all() and (box[:2] + box[2:] <= size).all()


def test_the_papers_scale_jitter_and_colour_noise():
    sides = [augmentation.scale_jitter(tf.constant([480.0, 900]), tf.fill([8], u))[0] for u in (0.0, 1.0)]
    assert np.array(sides) == pytest.approx([420, 224])  # What 224 pixels cover at short sides of 256 and 480.
    grey = examples_of(np.full((2000, 4, 4, 3), 128, np.uint8))
    (batch,), _ = take(Feed(Framing(4), 3, classes(2), 2000, "scale-jitter").training(grey), 1)
    assert (batch == batch[:, :1, :1]).all()
    assert batch[:, 0, 0, 1].std() == pytest.approx(255 * 0.1 * 0.2175 * 0.5808, rel=0.08)


def test_modern_batches_stay_in_bytes_until_the_device_mixes_them():
    batch = next(iter(dataclasses.replace(FEED, augment="modern").training(IMAGES)))
    assert batch[0].dtype == tf.uint8
    pictures, labels = map(np.asarray, finish_on_device(FEED.task, *batch))
    np.testing.assert_allclose(labels.sum(axis=-1), 1, atol=1e-5)
    assert ((labels > 0.05) & (labels < 0.95)).any()
    assert pictures.min() >= 0 and 200 < pictures.max() <= 255.01


def test_evaluation_has_each_example_once_and_in_order():
    shares = [dataclasses.replace(FEED, worker=w, workers=2).evaluation(IMAGES.images) for w in range(2)]
    pictures = np.concatenate([share for batch in zip(*shares, strict=True) for share in batch])
    np.testing.assert_array_equal(pictures, IMAGES.images.pixels[np.minimum(np.arange(32), 25)])


@pytest.mark.parametrize("augment", ["flip", "shrink", "pad-crop", "light-crop"])
@pytest.mark.parametrize("mirror", [True, False])
def test_any_shape_is_flipped_only_if_mirroring_is_on(augment, mirror):
    ramp = np.broadcast_to(np.uint8(10 + 6 * np.arange(40))[:, None], (64, 12, 40, 3))
    feed = Feed(Framing(12, 1.0, width=40, mode="stretch"), 3, classes(64), 64, augment, mirror)
    (batch,), _ = take(feed.training(examples_of(ramp)), 1)
    assert batch.shape == (64, 12, 40, 3)
    rises = batch[:, 6, 25, 0] > batch[:, 6, 15, 0]
    assert 0.25 < rises.mean() < 0.75 if mirror else rises.all()


def test_shrinking_keeps_the_pictures_edges():
    picture = np.full((200, 16, 40, 3), 50, np.uint8)
    picture[:, :, :2], picture[:, :, -2:], picture[:, :2, 2:-2], picture[:, -2:, 2:-2] = 100, 150, 200, 250
    feed = Feed(Framing(16, 1.0, width=40, mode="stretch"), 3, classes(200), 200, "shrink")
    (batch,), _ = take(feed.training(examples_of(picture)), 1)
    assert all({100, 150, 200, 250} <= set(image.ravel()) for image in batch)
    assert len({image.tobytes() for image in batch}) > 150
