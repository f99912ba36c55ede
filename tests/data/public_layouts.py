"""Well-known data sets in miniature, laid out as their downloads are. Only the arrangement is theirs."""

import csv
import hashlib
import io
import itertools
import json
import shutil
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from PIL import Image

from tests.helpers import encode, tinted

CLASSES = ("cat", "dog", "sea_lion")


class Photo(NamedTuple):
    id: int
    split: str
    label: int
    data: bytes

    @property
    def name(self):
        return CLASSES[self.label]

    @property
    def hash(self):
        return hashlib.sha256(self.data).hexdigest()[:12]


def _photos():
    ids = itertools.count(1)
    for split, count in (("train", 4), ("val", 2), ("test", 2)):
        for _, label in itertools.product(range(count), range(len(CLASSES))):
            number = next(ids)
            yield Photo(number, split, label, encode(Image.fromarray(tinted(label, number, 8)), "JPEG"))


PHOTOS = list(_photos())
TRAIN, VAL, TEST = ([p for p in PHOTOS if p.split == split] for split in ("train", "val", "test"))
LAYOUTS = {}


def layout(train=TRAIN, held_out=(), name=lambda p: p.name, **options):
    """Registers a function that writes a set and may give the path to name, with what must be read from it."""

    def register(function):
        LAYOUTS[function.__name__] = (
            function,
            [{p.data: name(p) for p in part} for part in (train, held_out)],
            options,
        )
        return function

    return register


def put(root, photos, path):
    for photo in photos:
        (root / path(photo)).parent.mkdir(parents=True, exist_ok=True)
        (root / path(photo)).write_bytes(photo.data)


def rows(path, header, lines, delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([*([header.split(",")] if header else []), *lines])
    path.write_text(text.getvalue())
    return path


def one_hot(photo):
    return [int(photo.label == label) for label in range(len(CLASSES))]


def number(photo):
    return str(photo.label)


def write_records(path, records, options=None):
    def feature(value):
        values = value if isinstance(value, list) else [value]
        if values and isinstance(values[0], bytes):
            return {"bytes_list": {"value": values}}
        return {"float_list" if values and isinstance(values[0], float) else "int64_list": {"value": values}}

    with tf.io.TFRecordWriter(str(path), options) as writer:
        for record in records:
            features = {"feature": {key: feature(value) for key, value in record.items()}}
            writer.write(tf.train.Example(features=features).SerializeToString())


@layout(held_out=TEST)
def kaggle_cat_and_dog(root):
    put(root, TRAIN, lambda p: f"training_set/training_set/{p.name}/{p.name}.{p.id}.jpg")
    put(root, TEST, lambda p: f"test_set/test_set/{p.name}/{p.name}.{p.id}.jpg")


@layout()
def kaggle_dogs_vs_cats(root):
    put(root, TRAIN, lambda p: f"train/{p.name}.{p.id}.jpg")
    put(root, TEST, lambda p: f"test1/{p.id}.jpg")
    rows(root / "sampleSubmission.csv", "id,label", [(p.id, 0) for p in TEST])


@layout()
def kaggle_dogs_vs_cats_as_zips_in_a_zip(root):
    kaggle_dogs_vs_cats(root / "inner")
    for name in ("train", "test1"):
        shutil.make_archive(root / "inner" / name, "zip", root / "inner", name)
        shutil.rmtree(root / "inner" / name)
    return shutil.make_archive(root / "dogs-vs-cats", "zip", root / "inner")


@layout(held_out=VAL)
def roboflow_multiclass(root):
    for folder, photos in (("train", TRAIN), ("valid", VAL), ("test", TEST)):
        put(root / folder, photos, lambda p: f"{p.id}_jpg.rf.{p.hash}.jpg")
        lines = [f"{p.id}_jpg.rf.{p.hash}.jpg, {', '.join(map(str, one_hot(p)))}" for p in photos]
        (root / folder / "_classes.csv").write_text("\n".join([f"filename, {', '.join(CLASSES)}", *lines]))
    (root / "README.roboflow.txt").write_text('It includes 24 images.\n* "Resize" to 640x640\n')


@layout()
def dog_breed_identification(root):
    put(root, TRAIN + TEST, lambda p: f"{p.split}/{p.hash}.jpg")
    rows(root / "labels.csv", "id,breed", [(p.hash, p.name) for p in TRAIN])
    rows(root / "sample_submission.csv", "id," + ",".join(CLASSES), [(p.hash, 0.33, 0.33, 0.33) for p in TEST])


@layout()
def dog_breed_identification_by_its_table(root):
    dog_breed_identification(root)
    return root / "labels.csv"


@layout(held_out=VAL)
def tiny_imagenet(root):
    root /= "tiny-imagenet-200"
    put(root, TRAIN, lambda p: f"train/{p.name}/images/{p.name}_{p.id}.JPEG")
    put(root, VAL + TEST, lambda p: f"{p.split}/images/{p.split}_{p.id}.JPEG")
    for name in CLASSES:
        boxes = [(f"{name}_{p.id}.JPEG", p.id % 3, 2, 63, 50 + p.id) for p in TRAIN if p.name == name]
        rows(root / f"train/{name}/{name}_boxes.txt", "", boxes, "\t")
    rows(root / "val/val_annotations.txt", "", [(f"val_{p.id}.JPEG", p.name, 0, p.id, 44, 62) for p in VAL], "\t")
    rows(root / "wnids.txt", "", [[name] for name in CLASSES])
    rows(root / "words.txt", "", [(name, "an animal, a beast") for name in CLASSES], "\t")


@layout(name=number)
def caffe_list(root):
    put(root, TRAIN, lambda p: f"a b/{p.id}.jpg")
    (root / "train.txt").write_text("".join(f"a b/{p.id}.jpg {p.label}\n" for p in TRAIN))
    return root / "train.txt"


@layout(held_out=VAL, name=number)
def caffe_lists_in_a_folder(root):
    put(root, TRAIN + VAL, lambda p: f"images/{p.id}.jpg")
    for split, photos in (("train", TRAIN), ("val", VAL)):
        rows(root / f"{split}.txt", "", [(f"{p.id}.jpg", p.label) for p in photos], " ")


@layout(held_out=VAL)
def birds_525_by_its_table(root):
    folders = {"train": "train", "val": "valid", "test": "test"}
    put(root, PHOTOS, lambda p: f"{folders[p.split]}/{p.name}/{p.id}.jpg")
    lines = [
        (p.label, f"{folders[p.split]}/{p.name}/{p.id}.jpg", p.name, folders[p.split], p.name[::-1]) for p in PHOTOS
    ]
    return rows(root / "birds.csv", "class id,filepaths,labels,data set,scientific name", lines)


@layout(held_out=VAL)
def imagenette(root):
    put(root / "imagenette2", TRAIN + VAL, lambda p: f"{p.split}/{p.name}/{p.id}.JPEG")
    lines = [(f"{p.split}/{p.name}/{p.id}.JPEG", p.name, CLASSES[p.id % 2], p.split == "val") for p in TRAIN + VAL]
    rows(root / "imagenette2/noisy_imagenette.csv", "path,noisy_labels_0,noisy_labels_50,is_valid", lines)


@layout(held_out=VAL)
def fastai_table_with_is_valid(root):
    put(root, TRAIN + VAL, lambda p: f"train/{p.id:06}.jpg")
    return rows(
        root / "train.csv", "fname,labels,is_valid", [(f"{p.id:06}.jpg", p.name, p in VAL) for p in TRAIN + VAL]
    )


@layout(held_out=TEST)
def intel_scenes(root):
    put(root, TRAIN + TEST, lambda p: f"seg_{p.split}/seg_{p.split}/{p.name}/{p.id}.jpg")
    put(root, VAL, lambda p: f"seg_pred/seg_pred/{p.id}.jpg")


@layout(held_out=VAL)
def chest_xray_zip_with_its_nested_copy(root):
    for top in ("chest_xray", "chest_xray/chest_xray", "chest_xray/__MACOSX/chest_xray"):
        put(root / "x" / top, PHOTOS, lambda p: f"{p.split}/{p.name}/person{p.id}.jpeg")
    return shutil.make_archive(root / "archive", "zip", root / "x")


@layout(held_out=TEST, name=number)
def gtsrb(root):
    def path(p):
        return f"Train/{p.label}/{p.label:05}_{p.id:05}.png" if p in TRAIN else f"Test/{p.id:05}.png"

    put(root, TRAIN + TEST, path)
    put(root, VAL[:3], lambda p: f"Meta/{p.label}.png")
    for name, photos in (("Train", TRAIN), ("Test", TEST)):
        rows(
            root / f"{name}.csv", "Width,Roi.X1,ClassId,Path", [(30 + p.id, p.id % 2, p.label, path(p)) for p in photos]
        )
    rows(root / "Meta.csv", "Path,ClassId,ShapeId", [(f"Meta/{label}.png", label, 1) for label in range(3)])


@layout(held_out=TEST)
def food_101(root):
    put(root / "food-101", TRAIN + TEST, lambda p: f"images/{p.name}/{p.id}.jpg")
    for split, photos in (("train", TRAIN), ("test", TEST)):
        rows(root / f"food-101/meta/{split}.txt", "", [[f"{p.name}/{p.id}"] for p in photos])
    rows(root / "food-101/meta/classes.txt", "", [[name] for name in CLASSES])


@layout(held_out=TEST)
def mit_indoor(root):
    put(root, PHOTOS, lambda p: f"Images/{p.name}/room{p.id}.jpg")
    for name, photos in (("TrainImages", TRAIN), ("TestImages", TEST)):
        rows(root / f"{name}.txt", "", [[f"{p.name}/room{p.id}.jpg"] for p in photos])


@layout(held_out=TEST, name=number)
def oxford_pets(root):
    put(root, TRAIN + TEST, lambda p: f"images/{p.name}_{p.id}.jpg")
    put(
        root, [p._replace(data=VAL[0].data) for p in TRAIN + TEST], lambda p: f"annotations/trimaps/{p.name}_{p.id}.png"
    )
    for name, photos in (("trainval", TRAIN), ("test", TEST)):
        rows(
            root / f"annotations/{name}.txt",
            "",
            [(f"{p.name}_{p.id}", p.label, 1 + p.label // 2, p.label % 2) for p in photos],
            " ",
        )


LAYOUTS["oxford_pets"][2]["label"] = ("2",)


@layout(label=("dx",))
def ham10000(root):
    put(root, TRAIN, lambda p: f"HAM10000_images_part_{1 + p.id % 2}/ISIC_{p.id:07}.jpg")
    lines = [(f"HAM_{p.id % 6}", f"ISIC_{p.id:07}", p.name, 20 + p.id % 5 * 5.0, "fm"[p.id % 4 == 0]) for p in TRAIN]
    rows(root / "HAM10000_metadata.csv", "lesion_id,image_id,dx,age,sex", lines)


@layout()
def plant_pathology_2020(root):
    put(root, TRAIN + TEST, lambda p: f"images/{p.split.title()}_{p.id}.jpg")
    rows(root / "train.csv", "image_id," + ",".join(CLASSES), [(f"Train_{p.id}", *one_hot(p)) for p in TRAIN])
    rows(root / "test.csv", "image_id", [[f"Test_{p.id}"] for p in TEST])


@layout(name=number)
def aptos_2019(root):
    put(root, TRAIN + TEST, lambda p: f"{p.split}_images/{p.hash}.png")
    rows(root / "train.csv", "id_code,diagnosis", [(p.hash, p.label) for p in TRAIN])
    rows(root / "test.csv", "id_code", [[p.hash] for p in TEST])


@layout()
def kaggle_cifar_10_whose_splits_reuse_ids(root):
    put(root, TRAIN, lambda p: f"train/{p.id}.png")
    put(root, TEST, lambda p: f"test/{TEST.index(p) + 1}.png")
    rows(root / "trainLabels.csv", "id,label", [(p.id, p.name) for p in TRAIN])


@layout()
def state_farm(root):
    put(root, TRAIN, lambda p: f"imgs/train/{p.name}/img_{p.id}.jpg")
    put(root, TEST, lambda p: f"imgs/test/img_{p.id}.jpg")
    rows(
        root / "driver_imgs_list.csv",
        "subject,classname,img",
        [(f"p{p.id % 4}", p.name, f"img_{p.id}.jpg") for p in TRAIN],
    )


@layout(held_out=TEST)
def fruits_360(root):
    put(root / "fruits-360", TRAIN + TEST, lambda p: f"{'Training' if p in TRAIN else 'Test'}/{p.name}/{p.id}_100.jpg")
    put(root / "fruits-360", VAL, lambda p: f"test-multiple_fruits/apples{p.id}.jpg")


@layout()
def stanford_dogs(root):
    put(root, TRAIN, lambda p: f"images/Images/{p.name}/{p.id}.jpg")
    put(root, [p._replace(data=b"<annotation/>") for p in TRAIN], lambda p: f"annotations/Annotation/{p.name}/{p.id}")


@layout(held_out=VAL)
def eurosat_with_split_tables(root):
    put(root, PHOTOS, lambda p: f"{p.name}/{p.name}_{p.id}.jpg")
    for name, photos in (("train", TRAIN), ("validation", VAL), ("test", TEST)):
        lines = [(p.id, f"{p.name}/{p.name}_{p.id}.jpg", p.label, p.name) for p in photos]
        rows(root / f"{name}.csv", ",Filename,Label,ClassName", lines)


@layout(held_out=TEST)
def splits_inside_classes(root):
    put(root, TRAIN + TEST, lambda p: f"{p.name}/{p.split.upper()}/{p.id}.jpg")


@layout(held_out=TEST)
def hub_image_folder(root):
    for split, photos in (("train", TRAIN), ("test", TEST)):
        put(root / split, photos, lambda p: f"{p.id % len(TEST if p in TEST else TRAIN):04}.png")
        rows(
            root / split / "metadata.csv", "file_name,label", [(f"{p.id % len(photos):04}.png", p.name) for p in photos]
        )


@layout(held_out=VAL)
def hub_parquet(root):
    features = {"image": {"_type": "Image"}, "labels": {"names": CLASSES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    shards = {"train-00000-of-00002": TRAIN[:5], "train-00001-of-00002": TRAIN[5:]}
    shards |= {"validation-00000-of-00001": VAL, "test-00000-of-00001": [p._replace(label=-1) for p in TEST]}
    (root / "data").mkdir()
    for name, photos in shards.items():
        cells = [
            {"image_file_path": f"/home/{p.id}.jpg", "image": {"bytes": p.data, "path": None}, "labels": p.label}
            for p in photos
        ]
        pq.write_table(pa.Table.from_pylist(cells, metadata=metadata), root / f"data/{name}.parquet")


@layout(held_out=VAL)
def imagenet_tfrecords(root):
    for name, photos in (
        ("train-00000-of-00002", TRAIN[:7]),
        ("train-00001-of-00002", TRAIN[7:]),
        ("validation-00000-of-00001", VAL),
    ):
        records = [
            {
                "image/encoded": p.data,
                "image/class/label": p.label + 1,
                "image/class/synset": p.name.encode(),
                "image/height": 8,
            }
            for p in photos
        ]
        write_records(root / name, records)


@layout(held_out=VAL, name=number)
def petals_to_the_metal(root):
    for split, photos in (("train", TRAIN), ("val", VAL), ("test", TEST)):
        (root / split).mkdir()
        records = [
            {"image": p.data, "id": p.hash.encode(), **({} if p in TEST else {"class": p.label})} for p in photos
        ]
        write_records(root / split / "00-192x192-798.tfrec", records, "GZIP" if split == "val" else None)


@layout(splits=("color",))
def plant_village(root):
    put(root, TRAIN, lambda p: f"color/{p.name}/{p.id}.jpg")
    put(root, VAL, lambda p: f"grayscale/{p.name}/{p.id}.jpg")


@layout(group="folder")
def breast_histopathology(root):
    put(root, TRAIN, lambda p: f"{8860 + p.id % 4}/{p.name}/{p.id}.png")


@layout(held_out=VAL, splits=("train1", "val1"))
def describable_textures(root):
    put(root, PHOTOS, lambda p: f"dtd/images/{p.name}/{p.id}.jpg")
    for name, photos in {"train1": TRAIN, "val1": VAL, "train2": VAL + TEST, "val2": TRAIN}.items():
        rows(root / f"dtd/labels/{name}.txt", "", [[f"{p.name}/{p.id}.jpg"] for p in photos])
