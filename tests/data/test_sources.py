import os
import unicodedata

import numpy as np
import pytest

from keras_resnet import InputError
from keras_resnet.data import inventory
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.reading import load_framed
from keras_resnet.data.sources.opening import open_data
from keras_resnet.data.splits import choose_held_out
from keras_resnet.framing import Framing
from tests.helpers import encode, noise, scene, tinted_arrays, write_classes

PICTURE = encode(scene(), "JPEG")


def write(folder, *names, content=PICTURE):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def listing(data, images):
    return {name: data.task.names[label] for name, label in zip(images.images.names, images.targets, strict=True)}


def test_clutter_is_neither_image_nor_class(tmp_path, messages):
    write(tmp_path, "cat/a.JPG", "cat/2020/may/b", "dog/c.txt", "cat/._a.JPG", "__MACOSX/cat/a.jpg", ".git/x.png")
    write(tmp_path, "cat/Thumbs.db", "dog/notes.txt", "docs/BMW.md", content=b"BMW notes")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    data = open_data(tmp_path)
    assert listing(data, data.train) == {"cat/2020/may/b": "cat", "cat/a.JPG": "cat", "dog/c.txt": "dog"}
    assert "notes.txt" in "".join(messages)


def test_classes_are_matched_by_name_and_val_is_preferred_to_test(tmp_path):
    decomposed = unicodedata.normalize("NFD", "zoé")
    write(tmp_path, "Train/ant/a.jpg", "Train/zoé/b.jpg", f"val/{decomposed}/c.jpg", "test/ant/d.jpg")
    data = open_data(tmp_path)
    assert (data.split, list(data.task.names), data.held_out.targets.tolist()) == ("val", ["ant", "zoé"], [1])


def test_photos_of_trains_are_a_class(tmp_path):
    assert open_data(write(tmp_path, "train/a.jpg", "test/b.jpg", "bus/c.jpg")).task.names == ("bus", "test", "train")


def test_a_name_that_is_not_utf8_is_read(tmp_path):
    data = open_data(write(tmp_path, os.fsdecode(b"caf\xe9/\xff.jpg")))
    assert list(data.task.names) == ["caf\\xe9"]
    assert load_framed(data.train.images, Framing(8), 3).pixels.any()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no images in class folders"),
        (["a.jpg"], "no images in class folders"),
        (["train/cat/a.jpg", "train/dog/a.jpg", "val/cats/b.jpg", "val/dog/b.jpg"], "training split lacks: cats"),
        (["train/steam/a.jpg", "train/diesel/a.jpg", "bus/b.jpg"], "a split or a class"),
    ],
)
def test_bad_folders(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        open_data(write(tmp_path, *files))


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nx/a.jpg,cat\n"b, c.jpg",chéri\n',
        'x/a.jpg,cat\n"b, c.jpg",chéri',
        "\ufeffMy photos\r\n\r\nId;Label ;File name;\r\n1; cat;x\\a.jpg;\r\n;;;\r\n2;chéri;b, c.jpg;\r\n",
        "path\tlabel\nx/a.jpg\tcat\npath\tlabel\nb, c.jpg\tchéri\n./x/a.jpg\tcat\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    write(tmp_path, "x/a.jpg", "b, c.jpg")
    data = open_data(write(tmp_path, "list.csv", content=text.encode()) / "list.csv")
    assert listing(data, data.train) == {"x/a.jpg": "cat", "b, c.jpg": "chéri"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\na.jpg,\nb.jpg,#N/A\n", "2 of 2 images have no label, first at .* line 2"),
        (b'path,label\na.jpg,"cat\nb.jpg,dog\n', "line 2 opens a quote"),
        (b'path,label\na.jpg,"cat\nb.jpg,"dog"\n', "line 2 opens a quote"),
        (b"path,label,split\na.jpg,cat,train\nb.jpg,dog,maybe\n", "line 3: split must be .*--splits"),
        (b"left,right,label\na.jpg,b.jpg,same\nb.jpg,a.jpg,other\n", "the images could be left, right"),
        (b"path,label\nx,cat\ny,dog\n", "No column of .* names images"),
        (b"path,label\na.jpg,cat\nb.jpg,Cat\n", "'cat' at .* line 2 and 'Cat' at .* line 3"),
        ("path,label\na.jpg,cat\nb.jpg,\uff43at\0.\n".encode(), "'cat' at .* line 2"),
        (b"path,label\na.jpg,1\nb.jpg,1.0\n", "'1' at .* line 2 and '1.0' at .* line 3"),
        (b"path,label\na.jpg,cat\na.jpg,dog\n", "lines 2 and 3 disagree"),
        (b"path,label\nc.jpg,cat\nd.jpg,dog\n", "line 2: c.jpg\n  line 3: d.jpg"),
        (b"path,label\na.jpg,cat, tabby\n", "line 2 has too many"),
        (b"path,label\na.jpg,ch\xe9ri\n", "CSV UTF-8"),
        (b"c.jpg,cat\na.jpg,cat\nb.jpg,dog\n", "line 1: c.jpg"),
        (b"x,y,z\na.jpg,cat,7\nb.jpg,dog,7\na.jpg,cat,9\n", "--label: y, z"),
    ],
)
def test_ambiguous_tables(tmp_path, content, message):
    write(write(tmp_path, "a.jpg", "b.jpg"), "list.csv", content=content)
    with pytest.raises(InputError, match=message):
        open_data(tmp_path / "list.csv")


def test_arrays_in_their_usual_forms():
    images, labels = noise(4, 5, 5), np.array([2, 0, 1, 2])
    for form in (labels, labels[:, None], np.eye(3)[labels], np.array(list("cabc"))):
        data = open_data(((np.float32(images), form), (images[:1], form[:1])))
        np.testing.assert_array_equal(data.train.images.pixels[..., 0], images)
        assert (data.train.targets.tolist(), data.held_out.targets.tolist()) == ([2, 0, 1, 2], [2])
    for bad, message in [
        ((images / 255, labels), "0-255"),
        ((images, labels[:3]), "3 labels"),
        ((images, [0, np.nan, np.nan, np.nan]), r"3 of 4 images have no label, first at train\[1\]"),
    ]:
        with pytest.raises(InputError, match=message):
            open_data(bad)


def test_the_sample():
    data = open_data(None)
    assert (data.train.images.pixels.shape, len(data.held_out), data.task.names[9]) == (
        (5000, 28, 28, 1),
        1000,
        "Ankle boot",
    )


def test_tfds_records_are_read_by_position(tmp_path):
    import tensorflow_datasets as tfds

    from tests.data.tfds_sets import prepare_tfds

    images, labels = tinted_arrays(30)
    builder = prepare_tfds(
        "tints", tmp_path, ["r", "g", "b"], {"train": zip(images, labels, strict=True), "test": [(images[0], 0)] * 3}
    )
    expected = list(tfds.as_numpy(builder.as_dataset("train", read_config=tfds.ReadConfig(interleave_cycle_length=1))))
    for _ in range(2):  # The second time, from the saved index.
        data = open_data(f"tfds:{builder.data_dir}", cache=tmp_path / "cache")
        assert len(set(data.train.images.paths)) == 3
        backwards = load_framed(data.train.images.take(slice(None, None, -1)), Framing(8, 1.0), 3)
        np.testing.assert_array_equal(backwards.pixels[::-1], [example["image"] for example in expected])
        assert data.train.targets.tolist() == [example["label"] for example in expected]
    assert (data.split, list(data.task.names)) == ("test", ["r", "g", "b"])


@pytest.mark.parametrize("seed", range(20))
def test_held_out_is_stratified_seeded_and_keeps_twins_together(seed):
    rng = np.random.default_rng(seed)
    sizes = [1, 2, *rng.integers(3, 200, 4)]
    labels = np.repeat(np.arange(6), sizes)
    digests = rng.integers(0, 2**64, len(labels), np.uint64)
    rows = rng.permutation(np.concatenate([np.arange(len(labels)), rng.integers(0, len(labels), 50)]))
    held = choose_held_out(labels[rows], digests[rows], seed)
    assert not set(rows[held]) & set(rows[~held])
    counts = np.bincount(labels[np.unique(rows[held])], minlength=6)
    assert counts.tolist() == [0, 1, *(max(1, round(size / 5)) for size in sizes[2:])]
    np.testing.assert_array_equal(choose_held_out(labels, digests, seed)[rows], held)
    assert (choose_held_out(labels, digests, seed + 1)[rows] != held).any()


def test_a_second_check_decodes_only_what_changed(tmp_path, monkeypatch):
    folder = write_classes(tmp_path / "photos", ["a", "b"], 3)
    nothing = inventory.Inventory.load(tmp_path / "absent")
    inventory.check(open_data(folder).train, nothing, Decoder(32)).inventory.save(tmp_path / "seen.npz")
    known = inventory.Inventory.load(tmp_path / "seen.npz")
    decoded, inspect = [], inventory._inspect
    monkeypatch.setattr(
        inventory, "_inspect", lambda images, *rest: decoded.extend(images.names) or inspect(images, *rest)
    )
    os.utime(folder / "a/0.png", (1, 1))
    assert inventory.check(open_data(folder).train, known, Decoder(32)).inventory.fingerprint() == known.fingerprint()
    assert decoded == ["a/0.png"]
    write(folder, "a/1.png", "b/new.jpg")
    (folder / "b/2.png").unlink()
    now = inventory.check(open_data(folder).train, known, Decoder(32)).inventory
    assert now.changes_since(known) == "added b/new.jpg; removed b/2.png; changed a/1.png"
