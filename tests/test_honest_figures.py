"""No figure counts what the model has learnt from, and each says how far it can be trusted."""

import shutil

import keras
import numpy as np
import pytest
import scipy.stats
from PIL import Image

import keras_resnet
from keras_resnet import InputError, evaluate, train
from keras_resnet.cli.main import main
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.inventory import Inventory, check
from keras_resnet.data.likeness import families
from keras_resnet.data.sources.opening import open_data
from keras_resnet.data.splits import choose_held_out
from keras_resnet.tasks import Regression
from keras_resnet.tasks.intervals import share_interval
from tests.data.public_layouts import rows
from tests.helpers import TINY, noise, read_json, tinted_arrays, write_classes
from tests.test_stored import DATA, STORED, own

QUICK = {"steps": 2, "batch_size": 4, "precision": "float32"}
SAVED_AS = [(1, "png", {}), (0.75, "jpg", {"quality": 85}), (0.37, "jpg", {"quality": 60}), (2.1, "webp", {})]


def write_copies(folder, seed, forms=SAVED_AS):
    photo = Image.fromarray(noise(9, 12, 3, seed=seed)).resize((203, 150), Image.Resampling.BICUBIC)
    folder.mkdir(parents=True, exist_ok=True)
    for scale, suffix, options in forms:
        photo.resize((round(203 * scale), round(150 * scale))).save(folder / f"{seed}-{scale}.{suffix}", **options)


def families_of(data):
    return families(check(open_data(data).train, Inventory.empty(), Decoder(64)).examples.sketches)


def test_copies_are_one_family_and_strangers_are_not(tmp_path):
    for seed in range(40):
        write_copies(tmp_path / "a", seed, [*SAVED_AS, (5.3, "jpg", {"quality": 40}), (0.5, "bmp", {})])
    photos = [name.split("-")[0] for name in open_data(tmp_path).train.images.names]
    found = families_of(tmp_path)
    assert len(set(found)) == len(set(zip(photos, found, strict=True))) == 40


def test_look_alikes_are_not_copies():
    pictures = noise(60, 24, 24, 3) // 16
    pictures[:30, :12] += 200
    pictures[30:, :, :12] += 200
    assert np.bincount(families_of((pictures, np.arange(60) // 30))).max() <= 3


def test_random_labels_on_copies_score_at_chance(tmp_path):
    for seed, label in enumerate(np.random.default_rng(0).integers(0, 2, 60)):
        write_copies(tmp_path / f"photos/{label}", seed)
    layers = [keras.layers.Rescaling(1 / 128, -1), keras.layers.Flatten(), keras.layers.Dense(2)]
    memoriser = keras.Sequential([keras.Input((12, 12, 3)), *layers])
    result = train(tmp_path / "photos", memoriser, augment="none", steps=150, batch_size=32, out=tmp_path / "run")
    assert result["train_top1"] > 0.95 and result["top1_interval"][0] < 0.5 < result["top1_interval"][1]
    held_out = [name.split("-")[0] for name in read_json(tmp_path / "run/held_out.json")]
    assert len(held_out) == 4 * len(set(held_out)) == 48
    assert np.ptp(result["top1_interval"]) > 0.45  # Twelve photos, and not 48.


def test_copies_across_the_users_split_are_reported(tmp_path, capsys):
    for seed in range(24):
        write_copies(tmp_path / f"data/{'train' if seed < 18 else 'val'}/{seed % 2}", seed, SAVED_AS[:1])
    for seed in range(4):
        write_copies(tmp_path / f"data/val/{seed % 2}", seed, SAVED_AS[1:2])
    write_copies(tmp_path / "data/val/1", 5, SAVED_AS[:1])  # The very file, which is never counted.
    result = train(tmp_path / "data", out=tmp_path / "run", **TINY, **QUICK)
    assert (result["examples"], result["copies"], result["without_copies"]["examples"]) == (10, 4, 6)
    assert evaluate(tmp_path / "run")["without_copies"] == result["without_copies"]
    main(["evaluate", f"--run={tmp_path / 'run'}"])
    for text in (capsys.readouterr().out, (tmp_path / "run/report.html").read_text("utf-8")):
        assert (
            "4 of these are copies" in text
            and f"Without them: top-1 {result['without_copies']['top1']:.4f} (95%" in text
        )


def test_training_images_are_known_by_content(run, photos, tmp_path):
    (tmp_path / "link").symlink_to(photos)
    copy, resaved = shutil.copytree(photos, tmp_path / "copy"), shutil.copytree(photos, tmp_path / "resaved")
    for path in list(resaved.rglob("*.png")):
        Image.open(path).resize((48, 48)).save(path.with_stem(f"new{path.stem}"))
        path.unlink()
    keras_resnet.ResNet(weights=run).save_weights(tmp_path / "m.weights.h5")
    shutil.copy(run / "model.keras", tmp_path / "m.keras")
    for model, data in [
        ({"run": run}, tmp_path / "link"),
        ({"run": run}, resaved),
        ({"weights": run}, photos),
        ({"model": tmp_path / "m.keras"}, copy),
        ({"weights": tmp_path / "m.weights.h5"}, copy),
    ]:
        assert evaluate(data=data, **model)["examples"] == 9, model
    for name in read_json(run / "held_out.json"):
        (copy / name).unlink()
    with pytest.raises(InputError, match=r"trained on all of these.*--include_trained"):
        evaluate(run, copy)
    assert evaluate(run, copy, include_trained=True)["examples"] == 36


def test_what_an_ancestor_trained_on_is_never_held_out(run, photos, tmp_path):
    names = sorted(path.name for path in photos.iterdir())
    grown = shutil.copytree(photos, tmp_path / "grown")
    for name in names:
        write_classes(grown / name, ["new"], 5, seed=10_000 * (1 + names.index(name)))
    trained = {str(path.relative_to(photos)) for path in photos.rglob("*.png")} - set(read_json(run / "held_out.json"))
    train(grown, weights=run, seed=1, out=tmp_path / "child", **QUICK)
    held_out = read_json(tmp_path / "child/held_out.json")
    assert len(held_out) == 12 and trained.isdisjoint(held_out)
    # With another head and other data, a grandchild still remembers.
    other = write_classes(tmp_path / "other", names, 3, seed=50_000)
    body = keras_resnet.ResNet(weights=tmp_path / "child", include_top=False, pooling="avg")
    model = keras.Sequential([keras.Input((16, 16, 3)), body, keras.layers.Dense(3, "softmax")])
    train(other, model, out=tmp_path / "grandchild", **QUICK)
    assert evaluate(tmp_path / "grandchild", grown)["examples"] == 12


def test_own_models_and_runs_of_earlier_releases_remember(tmp_path):
    both = tuple(map(np.concatenate, zip(*DATA, strict=True)))
    model = own()
    train(DATA, model, out=tmp_path / "own", **QUICK)
    for source in (
        {"model": model},
        {"run": tmp_path / "own"},
        {"run": STORED / "0.2.0"},
        {"weights": STORED / "0.1.0"},
    ):
        assert evaluate(data=both, **source)["examples"] == 9, source
    train(both, weights=STORED / "0.2.0", out=tmp_path / "child", **QUICK)
    assert min(int(name[6:-1]) for name in read_json(tmp_path / "child/held_out.json")) >= 24


def test_groups_stay_on_one_side(tmp_path, messages):
    for row, picture in enumerate(tinted_arrays(60)[0]):
        Image.fromarray(picture).save(tmp_path / f"{row}.png")
    lines = [(f"{row}.png", row % 3, row // 6, row % 5, "train" if row % 4 else "val") for row in range(60)]
    plain = rows(tmp_path / "a.csv", "path,label,patient_id,site", [line[:4] for line in lines])
    split = rows(tmp_path / "b.csv", "path,label,patient_id,site,split", lines)
    with pytest.raises(InputError, match=r"15 images .* share their group .* --splits=none"):
        train(split, group="site", out=tmp_path / "refused")
    for name, data, options, column in [
        ("auto", plain, {}, 2),
        ("stated", split, {"group": "site", "splits": "none"}, 3),
    ]:
        train(data, out=tmp_path / name, **options, **TINY, **QUICK)
        held_out = read_json(tmp_path / name / "held_out.json")
        sides = [{line[column] for line in lines if (line[0] in held_out) == side} for side in (True, False)]
        assert len(held_out) == evaluate(tmp_path / name)["examples"] == 12 and sides[0].isdisjoint(sides[1])
    assert any("same patient_id stay on one side" in line for line in messages)


@pytest.mark.parametrize("seed", range(20))
def test_a_split_keeps_families_whole_and_every_class_trained(seed):
    rng = np.random.default_rng(seed)
    labels, family = rng.geometric(0.4, 200), rng.integers(0, rng.integers(3, 100), 200)
    barred, digests = rng.random(200) < 0.02, rng.integers(0, 2**64, 200, np.uint64)
    held = choose_held_out(labels, digests, seed, family, barred)
    assert set(family[held]).isdisjoint(family[~held | barred]) and set(labels[~held]) == set(labels)
    order = rng.permutation(200)
    np.testing.assert_array_equal(
        choose_held_out(labels[order], digests[order], seed, family[order], barred[order]), held[order]
    )


@pytest.mark.parametrize("right", [0, 150, 199, 200])
def test_the_interval_is_wilsons(right):
    expected = scipy.stats.binomtest(right, 200).proportion_ci(method="wilson")
    hits = np.arange(200) < right
    np.testing.assert_allclose(share_interval(hits, np.arange(200)), expected, atol=1e-3)
    np.testing.assert_allclose(share_interval(np.repeat(hits, 4), np.arange(800) // 4), expected, atol=1e-3)


def test_intervals_cover_the_truth_95_times_in_100():
    rng, family, covered = np.random.default_rng(0), np.arange(240) // 4, []
    for _ in range(300):
        hits = rng.random(240) < rng.beta(1.6, 0.4, 60)[family]
        errors = (rng.normal(size=60)[family] + rng.normal(size=240))[:, np.newaxis] / 2**0.5
        share, mae = share_interval(hits, family), Regression(("x",)).intervals(errors, 0 * errors, family)["mae"]
        covered.append([share[0] < 0.8 < share[1], mae[0] < (2 / np.pi) ** 0.5 < mae[1]])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)
