import json
from xml.etree import ElementTree

import keras
import numpy as np
import pytest

from keras_resnet import InputError, analyze
from keras_resnet.reports.plots import log_ticks, round_ticks
from keras_resnet.studies.diagnostics import effective_rank
from tests.helpers import largest_difference, noise, outputs, randomize, tiny_model


def test_effective_rank_by_hand():
    assert effective_rank(np.eye(5)) == pytest.approx(5)
    assert effective_rank(np.diag([9.0, 1, 0])) == pytest.approx(0.75**-0.75 * 0.25**-0.25)
    assert effective_rank(np.zeros((3, 3))) == 0


def test_figures_equal_direct_computations_and_the_model_is_unchanged():
    keras.utils.set_random_seed(0)
    model = randomize(tiny_model(stem="cifar", stages=(3, 1), input_shape=(8, 8, 3)))
    model.get_layer("conv2_block2_2_bn").set_weights([np.zeros(4)] * 3 + [np.ones(4)])  # An identity block.
    images = np.uint8(noise(50, 8, 8, 3) * (noise(50, 1, 1, 3, seed=1) / 255))
    before = model.get_weights()
    result = analyze(model=model, data=(images, outputs(model, images).argmax(axis=1)))
    assert largest_difference(model.get_weights(), before) == 0

    response = outputs(keras.Model(model.input, model.get_layer("conv2_block3_1_bn").output), images).std()
    assert len(result["responses"]) == 9
    assert result["responses"][5] == {"layer": "conv2_block3_1_bn", "std": pytest.approx(response, rel=1e-4)}
    assert [row["layer"] for row in result["gradient_norms"] if row["norm"] == 0] == [
        "conv2_block2_1_conv",
        "conv2_block2_2_conv",
    ]
    answers = outputs(model, images).argmax(axis=1)
    model.get_layer("conv2_block3_2_bn").set_weights([np.zeros(4)] * 3 + [np.ones(4)])
    still_right = np.mean(outputs(model, images).argmax(axis=1) == answers)
    assert result["top1"] == 1 > still_right
    assert [row["top1"] for row in result["without_block"]] == [1, still_right]
    assert result["costs"][0] == {"stage": "conv1", "parameters": 27 * 4 + 8, "multiply_adds": 27 * 4 * 64}


def test_a_run_is_analysed_into_files_that_are_not_overwritten(run, tmp_path):
    result = analyze(run, out=tmp_path)
    assert json.loads((tmp_path / "analysis.json").read_text()) == result
    assert len(ElementTree.parse(tmp_path / "analysis.svg").findall(".//{*}polyline")) == 6
    with pytest.raises(InputError, match="exists"):
        analyze(run, out=tmp_path)


def test_ticks_are_few_and_cover_any_range():
    assert round_ticks(np.array([0.52, 0.84])) == pytest.approx([0.5, 0.6, 0.7, 0.8, 0.9])
    rng = np.random.default_rng(0)
    for _ in range(200):
        values = rng.normal(size=rng.integers(1, 4)) * 10.0 ** rng.integers(-8, 9)
        ticks = round_ticks(values)
        assert 2 <= len(ticks) <= 8 and ticks[0] <= values.min() and values.max() <= ticks[-1]


def test_logarithmic_ticks_are_few_and_cover_any_range():
    assert 10 ** log_ticks(np.log10([8, 62])) == pytest.approx([5, 10, 20, 50, 100])
    rng = np.random.default_rng(0)
    for _ in range(200):
        exponents = rng.normal(0, 3, rng.integers(1, 4)).round(rng.integers(3))
        ticks = log_ticks(exponents)
        assert 2 <= len(ticks) <= 10 and ticks[0] <= exponents.min() and exponents.max() <= ticks[-1]
