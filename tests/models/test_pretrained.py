"""The released weights against timm's own numbers."""

import csv

import numpy as np
import pytest
import tensorflow as tf

import keras_resnet
from tests.helpers import outputs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["resnet18.a1_in1k", "resnet34.a1_in1k", "resnet50.a1_in1k", "resnet50.tv_in1k"])
def released(request, real_data):
    real_data("reference-logits.npz")
    builder = getattr(keras_resnet, f"ResNet{request.param[6:8]}")
    weights = "imagenet" if "a1" in request.param else f"hf://timm/{request.param}"
    try:
        return request.param, builder(weights=weights, classifier_activation=None)
    except keras_resnet.InputError as error:
        if "Could not download" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize("size", ["224x224", "181x251"])
def test_logits(released, real_data, size):
    name, model = released
    reference = np.load(real_data("reference-logits.npz"))
    difference = np.abs(outputs(model, reference[f"image_{size}"][np.newaxis]) - reference[f"{name}_{size}"]).max()
    print(f"{name} {size}: largest logit difference {difference:.1e}")
    assert difference < 1e-3


def test_top1_from_file_bytes(released, real_data, tmp_path):
    name, model = released
    sample = real_data("imagenet-sample")
    rows = list(csv.DictReader((sample / "labels.csv").read_text().splitlines()))
    files, expected = [sample / row["file"] for row in rows], np.array([int(row[name]) for row in rows])
    answers = {"predict": [row["class_ids"][0] for row in keras_resnet.predict(files, model=model)]}
    for precision in ("float32", "bfloat16") if "50" in name else ("float32",):
        loaded = tf.saved_model.load(keras_resnet.export(model, tmp_path, precision=precision))
        batches = np.split(np.array([file.read_bytes() for file in files], object), 20)
        serve = loaded.signatures["serving_default"]
        answers[precision] = np.concatenate([serve(tf.constant(batch))["class_ids"][:, 0] for batch in batches])
    agreement = {path: float(np.mean(found == expected)) for path, found in answers.items()}
    print(name, agreement)
    assert min(agreement.values()) >= 0.98
