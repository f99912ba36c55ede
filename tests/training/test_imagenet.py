"""The ImageNet path, on a generated set with its 1,000 classes, its layout and its odd files."""

import io
import json
import tarfile

import pytest

from keras_resnet import train
from keras_resnet.weights.imagenet import synsets
from tests.helpers import encode, scene

pytestmark = pytest.mark.slow
WORDNET_IDS = [synset for synset, _ in synsets()]
VALIDATION = {f"ILSVRC2012_val_{number:08}.JPEG": encode(scene(seed=2000 + number), "JPEG") for number in range(1, 12)}
ODD_FILES = {
    "n02105855_2933": lambda picture: encode(picture, "PNG"),
    "n01739381_1309": lambda picture: encode(picture.convert("CMYK"), "JPEG"),
    "n01440764_2": lambda picture: encode(picture.convert("L"), "JPEG"),
    "n01443537_2": lambda picture: encode(picture.resize((4000, 3000)), "JPEG"),
    "n01484850_2": lambda picture: encode(picture.resize((20, 17)), "JPEG"),
}


def training_files(synset):
    picture = scene(seed=WORDNET_IDS.index(synset))
    files = {f"{synset}_1.JPEG": encode(picture, "JPEG")}
    return files | {f"{name}.JPEG": make(picture) for name, make in ODD_FILES.items() if name.startswith(synset)}


def tar_of(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


def as_folder(root, classes):
    for split, files_by_class in (("train", classes), ("val", {WORDNET_IDS[7]: VALIDATION})):
        for synset, files in files_by_class.items():
            (root / split / synset).mkdir(parents=True)
            for name, data in files.items():
                (root / split / synset / name).write_bytes(data)
    return root


def as_tfds(root, classes):
    """The archives that TFDS's own imagenet2012 builder asks its users to download."""
    manual = root / "downloads/manual"
    manual.mkdir(parents=True)
    inner = {f"{synset}.tar": tar_of(files) for synset, files in classes.items()}
    (manual / "ILSVRC2012_img_train.tar").write_bytes(tar_of(inner))
    (manual / "ILSVRC2012_img_val.tar").write_bytes(tar_of(VALIDATION))
    return "tfds:imagenet2012"


@pytest.mark.parametrize("store", [as_folder, as_tfds])
def test_an_epoch_of_the_papers_recipe(store, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    classes = {synset: training_files(synset) for synset in WORDNET_IDS}
    data = store(tmp_path / "data", classes)
    # 1,005 images in batches of 15 leave none out.
    options = {"recipe": "imagenet-paper", "epochs": 1, "batch_size": 15, "image_size": 64}
    result = train(data, "resnet18", stages=(1, 1), out=tmp_path / "run", **options)
    assert (result["steps"], result["examples"]) == (67, len(VALIDATION))
    assert 0 < result["input_wait"] < 1
    assert json.loads((tmp_path / "run/config.json").read_text())["data"]["class_names"] == WORDNET_IDS
