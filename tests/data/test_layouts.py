"""Data as people have it: folders, archives, tables and TensorFlow's own forms."""

import zipfile

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from keras_resnet import InputError, RunStopped, evaluate, train
from keras_resnet.data.reading import load_framed
from keras_resnet.data.sources.opening import open_data
from keras_resnet.framing import Framing
from keras_resnet.tasks import MultiLabel
from tests.data.public_layouts import CLASSES, LAYOUTS, PHOTOS, TEST, TRAIN, VAL, put, rows, write_records
from tests.helpers import TINY, after_step, largest_difference, read_json, saved_weights, tinted_arrays, write_classes

QUICK = {**TINY, "steps": 4, "batch_size": 4, "precision": "float32"}


def contents(data):
    """For the training and the held-out split: {a file's bytes: its class}."""
    found = [{p.images.read(row): data.task.names[p.targets[row]] for row in range(len(p))} for p in data.parts]
    assert list(map(len, found)) == list(map(len, data.parts))
    return [*found, {}][:2]


def expected(*parts):
    return [*({p.data: p.name for p in part} for part in parts), {}][:2]


def table(root, header, cells, photos=TRAIN):
    put(root, photos, lambda p: f"{p.id}.jpg")
    return rows(root / "t.csv", f"path,{header}", [(f"{p.id}.jpg", *cells(p)) for p in photos])


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_public_layout_is_read_or_names_the_flag_that_reads_it(tmp_path, name):
    write, parts, options = LAYOUTS[name]
    path = write(tmp_path) or tmp_path
    if options:
        with pytest.raises(InputError, match=f"--{next(iter(options))}"):
            open_data(path)
    data = open_data(path, **options)
    assert contents(data) == parts
    for_evaluation = open_data(path, held_out_only=True, classes=data.task.names, **options)
    assert contents(for_evaluation)[0] == (parts[1] or parts[0])


@pytest.mark.parametrize("seed", range(12))
def test_splits_under_any_usual_name_and_nesting(tmp_path, seed):
    rng = np.random.default_rng(seed)
    names = {
        "train": rng.choice(["Train", "TRAINING", "train2017", "trainSet", "food_train_images", "Training Data"]),
        "val": rng.choice(["VAL", "dev", "Validation Set", "hold-out", "testset", "Testing", "evaluation"]),
    }
    outer, inner = rng.choice(["", "data/", "a/b/"]), rng.choice(["", "images/", "{}/"])
    put(tmp_path, TRAIN + VAL, lambda p: f"{outer}{names[p.split]}/{inner.format(p.split)}{p.name}/{p.id}.jpg")
    assert contents(open_data(tmp_path)) == expected(TRAIN, VAL)
    assert contents(open_data(tmp_path, splits=("none",))) == expected(TRAIN + VAL)


def test_siblings_with_the_same_folders_are_asked_about(tmp_path):
    put(tmp_path, TRAIN + VAL, lambda p: f"{'2023' if p in TRAIN else 'later'}/{p.name}/{p.id}.jpg")
    with pytest.raises(InputError, match=r"--splits=2023,later .* --group=folder .* --label=folder"):
        open_data(tmp_path)
    assert contents(open_data(tmp_path, splits=("2023", "later"))) == expected(TRAIN, VAL)
    assert open_data(tmp_path, label=("folder",)).task.names == ("2023", "later")
    assert open_data(tmp_path, classes=("2023", "later")).task.names == ("2023", "later")
    with pytest.raises(InputError, match=r"no split 2024\. It has 2023, later"):
        open_data(tmp_path, splits=("2023", "2024"))


@pytest.mark.parametrize("name", ["IMG_{}", "{}", "scan{0}_{0}"])
def test_flat_splits_with_no_labels_are_never_classes(tmp_path, name):
    put(tmp_path, TRAIN + TEST, lambda p: f"{p.split}/{name.format(p.id)}.jpg")
    with pytest.raises(InputError, match="no images in class folders, and no table"):
        open_data(tmp_path)


def test_a_table_that_contradicts_the_folders_is_asked_about(tmp_path):
    put(tmp_path, TRAIN, lambda p: f"{'indoor' if p.id % 2 else 'outdoor'}/{p.id}.jpg")
    rows(tmp_path / "notes.csv", "file,class", [(p.id, p.name) for p in TRAIN])
    with pytest.raises(InputError, match=r"--label=class .* --label=folder"):
        open_data(tmp_path)
    assert contents(open_data(tmp_path, label=("class",))) == expected(TRAIN)
    assert open_data(tmp_path, label=("folder",)).task.names == ("indoor", "outdoor")


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("LICENSE.txt", "All images here are licensed under CC-BY.\n\n", "{} CC-BY by someone {}"),
        ("sources.txt", "Where the images are from\n", "{} taken from page {}; thanks"),
        ("credits.csv", "file,photographer\n", "{},someone {}"),
        ("captions.csv", "file,caption\n", "{},a picture on day {}"),
    ],
)
def test_notes_on_the_images_are_not_their_labels(tmp_path, name, head, line):
    files = sorted(write_classes(tmp_path, "ab", 8).glob("*/*"))
    lines = (line.format(file.relative_to(tmp_path), number % 12) for number, file in enumerate(files))
    (tmp_path / name).write_text(head + "\n".join(lines))
    assert open_data(tmp_path).task.names == ("a", "b")


def test_a_missing_training_image_is_not_taken_from_the_test_folder(tmp_path):
    LAYOUTS["kaggle_cifar_10_whose_splits_reuse_ids"][0](tmp_path)
    (tmp_path / "train/2.png").unlink()
    with pytest.raises(InputError, match="line 3: 2"):
        open_data(tmp_path)
    assert contents(open_data(tmp_path, skip_broken=True)) == expected([p for p in TRAIN if p.id != 2])


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("is_valid", ("0", "1")),
        ("set", ("Train", "TEST")),
        ("Usage", ("Training", "PublicTest")),
        ("x", ("train", "dev")),
        ("is_training_img", ("1", "0")),
        ("valid", ("no", "yes")),
    ],
)
def test_a_split_column_under_its_usual_names(tmp_path, column, values):
    path = table(tmp_path, f"animal,{column}", lambda p: (p.name, values[p in VAL]), TRAIN + VAL)
    assert contents(open_data(path)) == expected(TRAIN, VAL)
    assert contents(open_data(path, splits=("none",))) == expected(TRAIN + VAL)


def test_a_tag_called_train_is_no_split(tmp_path):
    data = open_data(table(tmp_path, "bus,train", lambda p: (p.id % 2, p.id % 3 % 2)))
    assert (data.task.kind, data.task.names, data.held_out) == ("multi_label", ("bus", "train"), None)


@pytest.mark.parametrize("mark", ["#N/A", "NaN", "nan", "", "NULL", "#VALUE!", "NA"])
@pytest.mark.parametrize(("cell", "names"), [(lambda p: p.name, CLASSES), (lambda p: p.id / 8, ("label",))])
def test_missing_labels_are_left_out_and_mentioned(tmp_path, messages, mark, cell, names):
    data = open_data(table(tmp_path, "label", lambda p: [mark if p.id == 2 else cell(p)]))
    assert (data.task.names, len(data.train)) == (names, len(TRAIN) - 1)
    assert "2.jpg" not in data.train.images.names
    assert any("missing label" in line and "line 3" in line for line in messages)


@pytest.mark.parametrize("cells", [("EU", "NA", "AS"), ("none", "dent", "crack")])
def test_words_that_only_look_missing_are_classes(tmp_path, cells):
    assert open_data(table(tmp_path, "label", lambda p: [cells[p.label]])).task.names == tuple(sorted(cells))


@pytest.mark.parametrize(("yes", "no"), [("x", ""), ("1", "-1"), ("Yes", "No"), ("1.0", "0.0")])
def test_flags_as_people_write_them(tmp_path, yes, no):
    data = open_data(table(tmp_path, "odd,big", lambda p: (yes if p.id % 2 else no, yes if p.id > 6 else no)))
    assert data.train.targets.tolist() == [[p.id % 2, p.id > 6] for p in TRAIN]


def test_a_row_for_each_tag(tmp_path):
    put(tmp_path, TRAIN[:2], lambda p: f"{p.id}.jpg")
    path = rows(tmp_path / "t.csv", "path,label", [("1.jpg", "a"), ("2.jpg", "b"), ("1.jpg", "b")])
    assert open_data(path, MultiLabel).train.targets.tolist() == [[1, 1], [0, 1]]


def test_paths_from_another_machine_and_ids_that_a_spreadsheet_shortened(tmp_path):
    put(tmp_path, TRAIN, lambda p: f"photos/{p.id:03}.jpg")
    for spelling in (r"C:\Users\me\photos\{:03}.JPG", "/kaggle/input/x/{:03}.jpg", "{}", "{}.0"):
        lines = [(row, spelling.format(p.id), p.name) for row, p in enumerate(TRAIN)]
        assert contents(open_data(rows(tmp_path / "t.csv", ",picture,kind", lines))) == expected(TRAIN)


def test_many_bad_rows_give_a_short_error(tmp_path):
    path = rows(tmp_path / "t.csv", "path,label", [(f"{number}.jpg", "a") for number in range(100_000)])
    with pytest.raises(InputError, match=r"(?s)line 2: 0\.jpg.*and 99,995 more") as caught:
        open_data(path)
    assert len(str(caught.value)) < 500


def test_array_labels_from_one():
    images, labels = tinted_arrays(6)
    assert open_data((images, labels + 1)).task.names == ("1", "2", "3")


def test_parquet_with_paths_tags_and_numbers(tmp_path):
    put(tmp_path, TRAIN, lambda p: f"{p.id}.jpg")
    cells = [
        {"file": f"{p.id}.jpg", "tags": ["a", "b"][: p.label], "kg": p.id / 4 if p.id > 1 else None} for p in TRAIN
    ]
    pq.write_table(pa.Table.from_pylist(cells), tmp_path / "t.parquet")
    assert open_data(tmp_path / "t.parquet").train.targets.tolist() == [[p.label > 0, p.label > 1] for p in TRAIN]
    assert open_data(tmp_path, label=("kg",)).train.targets.tolist() == [[p.id / 4] for p in TRAIN[1:]]


def test_damaged_and_incomplete_downloads_are_named(tmp_path):
    LAYOUTS["imagenet_tfrecords"][0](tmp_path)
    shard = tmp_path / "train-00001-of-00002"
    shard.write_bytes(shard.read_bytes()[:-30])
    with pytest.raises(InputError, match="train-00001-of-00002 is damaged"):
        open_data(tmp_path)
    shard.unlink()
    with pytest.raises(InputError, match="Only 1 of the 2 shards"):
        open_data(tmp_path)
    assert contents(open_data(tmp_path / "*-of-*")) == expected(TRAIN[:7], VAL)
    for name in ("a.zip", "a.parquet"):
        (tmp_path / name).write_bytes(b"<html>")
        with pytest.raises(InputError, match=f"{name} .*Download it again"):
            open_data(tmp_path / name)


def test_a_zip_writes_nothing_outside_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for photo in TRAIN:
            archive.writestr(f"../../{photo.name}\\{photo.id}.jpg", photo.data)
    assert contents(open_data(tmp_path / "a.zip", cache=tmp_path / "run/cache")) == expected(TRAIN)
    assert {path.name for path in tmp_path.iterdir()} == {"a.zip", "run"}


def test_records_with_numbers_or_tags(tmp_path):
    records = [{"image/encoded": p.data, "image/class/label": [3, 7][: p.label], "kg": p.id / 10} for p in TRAIN]
    write_records(tmp_path / "a.tfrecord", records)
    assert open_data(tmp_path / "a.tfrecord").train.targets.tolist() == [[p.label > 0, p.label > 1] for p in TRAIN]
    found = open_data(tmp_path / "a.tfrecord", label=("kg",)).train.targets
    np.testing.assert_allclose(found[:, 0], [p.id / 10 for p in TRAIN])


def test_paths_and_labels(tmp_path):
    put(tmp_path, PHOTOS, lambda p: f"{p.id}.jpg")
    pairs = [([tmp_path / f"{p.id}.jpg" for p in part], [p.name for p in part]) for part in (TRAIN, VAL)]
    assert contents(open_data(pairs[0])) == expected(TRAIN)
    assert contents(open_data(tuple(pairs))) == expected(TRAIN, VAL)
    assert contents(open_data(tuple(zip(*zip(*pairs[0], strict=True), strict=True)))) == expected(TRAIN)


@pytest.mark.parametrize("options", [{}, {"batch_size": None}, {"label_mode": "categorical"}, {"color_mode": "rgba"}])
def test_keras_folder_datasets_give_the_folders_pictures(tmp_path, options):
    folder = open_data(write_classes(tmp_path, CLASSES, 3))
    data = open_data(keras.utils.image_dataset_from_directory(tmp_path, image_size=(16, 16), **options).prefetch(1))

    def pictures(found):
        pixels = load_framed(found.train.images, Framing(16, 1.0), 3).pixels
        return {p.tobytes(): found.task.names[label] for p, label in zip(pixels, found.train.targets, strict=True)}

    assert pictures(data) == pictures(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.repeat(), "repeats for ever"),
        (lambda data: data.map(lambda x, y: (x / 255, y)), "0-255"),
        (lambda data: data.map(lambda x, y: (tf.cast(x, tf.float32) - 120, y)), "0-255"),
        (lambda data: data.map(lambda x, y: x), r"\(image, target\)"),
        (lambda data: data.take(0), "is empty"),
    ],
)
def test_bad_datasets(change, message):
    with pytest.raises(InputError, match=message):
        open_data(change(tf.data.Dataset.from_tensor_slices(tinted_arrays(6))))


def interrupt():
    raise RunStopped("stop")


@pytest.mark.parametrize("is_random", [False, True])
def test_a_shuffled_dataset_resumes_exactly(tmp_path, monkeypatch, messages, is_random):
    data = tf.data.Dataset.from_tensor_slices(tinted_arrays(15)).shuffle(15).batch(4)
    if is_random:
        data = data.map(lambda x, y: (x + tf.cast(tf.random.uniform(tf.shape(x), 0, 3), tf.uint8), y))
    else:
        train(data, out=tmp_path / "whole", **QUICK)
    with monkeypatch.context() as patch, pytest.raises(RunStopped):
        after_step(patch, 3, interrupt)
        train(data, out=tmp_path / "run", checkpoint_every=2, **QUICK)
    assert train(data, out=tmp_path / "run", **QUICK)["resumed_from_step"] == 2
    assert any("other pictures each time" in line for line in messages) == is_random
    assert is_random or largest_difference(saved_weights(tmp_path / "run"), saved_weights(tmp_path / "whole")) == 0


def test_a_zip_trains_and_is_shown_before_the_first_step(tmp_path, messages):
    path = LAYOUTS["kaggle_dogs_vs_cats_as_zips_in_a_zip"][0](tmp_path)
    result = train(path, out=tmp_path / "run", **QUICK)
    before = "\n".join(messages).split("epoch 1")[0]
    assert "cat (3 / 1), dog (3 / 1), sea_lion (3 / 1)" in before and "single_label" in before
    assert "Left out, splits with no labels: test1" in before and "stretched to 8x8" in before
    assert evaluate(tmp_path / "run")["top1"] == result["top1"]
    assert not (tmp_path / "run/cache").exists()


def test_runs_are_never_data(tmp_path, monkeypatch):
    monkeypatch.chdir(write_classes(tmp_path, CLASSES, 3))
    for left in ("runs/first/cache/a.png", "runs/first/.lock", "runs/second/inventory.npz", "runs/second/cache/b"):
        put(tmp_path, TRAIN[:1], lambda _, left=left: left)
    out = train(".", **QUICK)["out"]
    assert read_json(tmp_path / out / "config.json")["data"]["class_names"] == list(CLASSES)
