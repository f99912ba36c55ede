import html.parser
import json

import keras
import numpy as np
import pytest
from PIL import Image

from keras_resnet import InputError, evaluate, load, predict
from keras_resnet.data.examples import Examples
from keras_resnet.data.images import Pixels
from keras_resnet.inference.evaluation import Evaluation
from keras_resnet.reports.report import render_report
from keras_resnet.tasks import MultiLabel, Regression, SingleLabel
from keras_resnet.weights.imagenet import names_if_imagenet
from tests.helpers import encode, examples_of, noise, outputs, randomize, tinted, tiny_model
from tests.picture_forms import forms


def test_figures_by_hand():
    examples = examples_of(noise(4, 2, 2, 3), np.array([0, 0, 0, 1]))
    evaluation = Evaluation(SingleLabel(tuple("abc")), examples, np.array([[1, 0, 1], [1, 1, 0], [1, 1, 2], [1, 1, 0]]))
    summary = {"top1": 0.5, "top5": 0.75, "mean_class_top1": pytest.approx(2 / 3), "correct": 2, "examples": 4}
    assert {name: evaluation.summary()[name] for name in summary} == summary
    figures = [(row["recall"], row["precision"]) for row in evaluation.breakdown()]
    assert figures == [(1 / 3, 1), (1, 1 / 3), (None, None)]


def test_a_run_is_measured_on_what_it_held_out(run, photos):
    result = json.loads((run / "result.json").read_text())
    for data in (None, photos):
        found = evaluate(run, data)
        assert (found["top1"], found["examples"], found["split"]) == (result["top1"], 9, "val")


@pytest.mark.parametrize("views", ["center", "mirror", "10crop", "multiscale"])
def test_classes_are_matched_by_name(run, tmp_path, views):
    (tmp_path / "blué").mkdir()
    for number, tint in enumerate([2, 2, 2, 0]):
        Image.fromarray(tinted(tint, number)).save(tmp_path / f"blué/{number}.png")
    result = evaluate(run, tmp_path, views=views)
    assert (result["top1"], [row["examples"] for row in result["per_class"]]) == (0.75, [0, 0, 4])


def test_imagenet_classes_go_by_name_id_or_number():
    def _class_numbers(labels, names):
        return SingleLabel(tuple(names)).translate(SingleLabel(tuple(labels)), np.arange(len(labels)))

    names = names_if_imagenet(1000)
    for labels in (["goldfish", "tench"], ["n01443537", "n01440764"], ["1", "0"]):
        assert _class_numbers(labels, names).tolist() == [1, 0]
    for labels, message in [(["crane"], "two classes called crane"), (["tench", "yeti"], "yeti")]:
        with pytest.raises(InputError, match=message):
            _class_numbers(labels, names)


def test_multiscale_averages_whole_pictures_and_their_mirrors():
    model, picture = randomize(tiny_model(input_shape=(28, 28, 3))), Image.fromarray(noise(40, 80, 3))
    scaled = [np.asarray(picture.resize((2 * side, side), Image.Resampling.BILINEAR)) for side in (28, 32, 48, 60, 80)]
    expected = np.mean([outputs(model, [image, np.fliplr(image)]) for image in scaled], axis=(0, 1))
    (found,) = predict(np.asarray(picture), model=model, views="multiscale", top=7)
    np.testing.assert_allclose(found["scores"], expected[found["class_ids"]], atol=2e-3)


def test_each_form_predicts_like_its_twin_and_broken_files_are_named_last(tmp_path):
    for number, (name, (data, clean)) in enumerate(forms().items()):
        (tmp_path / f"{number:02}").mkdir()
        (tmp_path / f"{number:02}" / name).write_bytes(data)
        (tmp_path / f"{number:02}" / "~clean.png").write_bytes(encode(clean, "PNG"))
    (tmp_path / "00/broken.jpg").write_bytes(b"oops")
    keras.utils.set_random_seed(0)
    found = []
    with pytest.raises(InputError, match=r"broken\.jpg"):
        found.extend(predict(tmp_path, model=randomize(tiny_model())))
    assert len(found) == 2 * len(forms())
    for odd, clean in zip(found[::2], found[1::2], strict=True):
        assert odd["labels"][0] == clean["labels"][0], odd["path"]
        np.testing.assert_allclose(odd["scores"], clean["scores"], atol=0.01, err_msg=odd["path"])


@pytest.mark.parametrize(("kind", "count"), [(SingleLabel, 2), (SingleLabel, 1000), (MultiLabel, 30), (Regression, 2)])
def test_the_report_is_self_contained_and_names_stay_text(kind, count):
    hostile, rng = '"><script>alert(1)</script>', np.random.default_rng(0)
    task = kind(tuple(f"{hostile}{n}" for n in range(count)))
    targets = {SingleLabel: np.arange(2000) % count, MultiLabel: rng.random((2000, count)) < 0.1}
    images = Pixels(np.array([hostile] * 2000, object), noise(2000, 4, 4, 1))
    examples = Examples(images, targets.get(kind, rng.random((2000, count))))
    evaluation = Evaluation(task, examples, task.condense(rng.random((2000, count))))
    row = {"step": 1, "epoch": 1, "learning_rate": 0.1, "train_loss": 1, f"train_{task.running_figure}": 0.5}
    result = {**evaluation.summary(), "split": "val", "steps": 1}
    config = {"data": {"location": hostile}, "framing": {"size": 16}}
    predictor = load(tiny_model(input_shape=(16, 16, 1), classes=count, classifier_activation=None), task=kind.kind)
    page = render_report(
        hostile, config, result, [row | {task.figure: 0.5}], evaluation, examples, predictor, evaluation
    )
    assert task.in_words(result) in page
    tags, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert not {tag for tag, _ in tags} & {"script", "link"}
    sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) >= 43 and all(source.startswith("data:image/") for source in sources)
    assert len(page) < 2_000_000
