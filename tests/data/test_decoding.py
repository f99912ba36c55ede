import struct
import zlib

import numpy as np
import png
import pytest
import tensorflow as tf
from PIL import Image

from keras_resnet.data import reading, views
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.decoding.pillow import Unreadable
from keras_resnet.data.examples import Examples
from keras_resnet.data.images import Encoded
from keras_resnet.data.inventory import Inventory, check
from keras_resnet.data.pipeline import Feed
from keras_resnet.data.reading import load_framed, read_framed
from keras_resnet.framing import Framing
from tests.helpers import classes, encode, noise, scene
from tests.picture_forms import NOT_IN_EXPORT, forms, turned

FORMS = forms()
FRAMING = Framing(32)
decode = tf.function(lambda data: Decoder(60).in_graph(data), input_signature=[tf.TensorSpec([], tf.string)])


def as_files(folder, contents):
    folder.mkdir()
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return Encoded.of_files(list(contents), [str(folder / name) for name in contents])


def distances(first, second):
    return np.abs(np.float32(first) - second).mean(axis=(-3, -2, -1))


@pytest.mark.parametrize("name", FORMS)
def test_the_graph_reads_a_form_rightly_or_refuses_it(name):
    data, clean = FORMS[name]
    if name.endswith(NOT_IN_EXPORT):
        with pytest.raises(tf.errors.InvalidArgumentError, match="not a JPEG, PNG, GIF or WebP"):
            decode(data)
    else:
        assert distances(Image.fromarray(decode(data).numpy()).resize(clean.size), np.asarray(clean)) < 3


@pytest.mark.parametrize("few", [0, 100])
def test_every_form_is_its_clean_twin_in_evaluation_and_in_training(tmp_path, monkeypatch, few):
    monkeypatch.setattr(reading, "FEW", few)
    odd = as_files(tmp_path / "odd", {name: data for name, (data, _) in FORMS.items()})
    clean = as_files(tmp_path / "clean", {name: encode(image, "PNG") for name, (_, image) in FORMS.items()})
    gaps = distances(*(load_framed(images, FRAMING, 3).pixels for images in (odd, clean)))
    assert {name: gap for name, gap in zip(FORMS, gaps, strict=True) if gap > 3} == {}

    feed = Feed(FRAMING, 3, classes(len(FORMS)), len(FORMS), "light-crop")
    checked = [
        check(Examples(images, np.arange(len(FORMS))), Inventory.empty(), Decoder(68), tmp_path).examples
        for images in (odd, clean)
    ]
    (first, labels), (second, _) = (next(iter(feed.training(images))) for images in checked)
    gaps = distances(first, second.numpy())
    assert {odd.names[label]: gap for label, gap in zip(labels.numpy(), gaps, strict=True) if gap > 4} == {}
    assert Image.open(checked[0].copies.paths[list(FORMS).index("large.jpg")]).size == (90, 68)


def test_pngsuite_against_pypng(real_data):
    paths = sorted(real_data("pngsuite").glob("*.png"))
    assert len(paths) > 150
    for path in paths:
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # Viewers show the stored values.
        width, height, rows, info = reader.asDirect()
        values = np.array([list(row) for row in rows], float).reshape(height, width, -1) / (2 ** info["bitdepth"] - 1)
        colour, opacity = (values[..., :-1], values[..., -1:]) if info["alpha"] else (values, 1)
        got = decode(path.read_bytes()).numpy()
        expected = 255 * (colour * opacity + 1 - opacity)
        if b"eXIf" not in path.read_bytes():
            assert np.abs(got - expected).max() <= 2, path.name


def png_claiming(width, height):
    data = encode(scene(), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_the_pixel_limit_is_checked_before_decoding():
    jpeg, gif = encode(scene(), "JPEG"), encode(scene(), "GIF")
    frame = jpeg.index(b"\xff\xc0") + 5
    webp = FORMS["lossy.webp"][0]
    for data in (
        png_claiming(20_000, 10_001),
        jpeg[:frame] + struct.pack(">HH", 20_000, 20_000) + jpeg[frame + 4 :],
        gif[:6] + struct.pack("<HH", 20_000, 20_000) + gif[10:],
        webp[:26] + struct.pack("<HH", 16_000, 16_000) + webp[30:],
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match="more than 200,000,000 pixels"):
            decode(data)


def test_a_108_megapixel_photo_is_read():
    assert decode(encode(Image.new("L", (12_000, 9_000), 90), "JPEG")).shape == (1125, 1500, 3)


@pytest.mark.parametrize("few", [0, 100])
def test_broken_files_are_reported_in_their_place(tmp_path, monkeypatch, few):
    monkeypatch.setattr(reading, "FEW", few)
    whole = encode(Image.fromarray(noise(99, 99, 3)), "JPEG")
    contents = {"empty.jpg": b"", "a.jpg": whole, "cut.jpg": whole[:2000], "b.bmp": encode(scene(), "BMP")}
    contents |= {"huge.png": png_claiming(20_000, 10_001), "page.jpg": b"<html>", "gone.jpg": whole}
    images = as_files(tmp_path / "files", contents)
    (tmp_path / "files/gone.jpg").unlink()
    reasons = [str(r) if isinstance(r, Unreadable) else "fine" for r in read_framed(images, FRAMING, 3)]
    expected = ["empty", "fine", "truncated", "fine", "200,000,000", "not an image", "No such file"]
    assert all(word in reason for word, reason in zip(expected, reasons, strict=True)), reasons


def test_damaged_exif_never_stops_a_photo_from_being_read():
    data, rng = turned(scene(), 6), np.random.default_rng(0)
    start = data.index(b"Exif\0\0") + 6
    for _ in range(60):
        damaged = bytearray(data)
        damaged[start + rng.integers(40)] = rng.integers(256)
        assert sorted(decode(bytes(damaged)).shape) == [3, 60, 80]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("size", "scaled", "corner"), [((90, 131), (36, 52), (2, 10)), ((25, 20), (45, 36), (6, 2))])
def test_the_centre_view_is_pillows_resize_and_crop(interpolation, size, scaled, corner):
    picture = noise(*size, 3) // 2 + 64
    resized = np.asarray(Image.fromarray(picture).resize(scaled[::-1], Image.Resampling[interpolation.upper()]))
    expected = resized[corner[0] : corner[0] + 32, corner[1] : corner[1] + 32]
    got = views.framed(tf.constant(picture), Framing(32, 0.875, interpolation), 3).numpy()
    assert np.abs(got - expected.astype(int)).max() <= 1


def test_ten_crops_and_scales():
    picture = noise(36, 50, 3)
    (crops,) = views.ten_crops(tf.constant(picture), FRAMING, 3)
    expected = [picture[top : top + 32, left : left + 32] for top, left in [(0, 0), (0, 18), (4, 0), (4, 18), (2, 9)]]
    np.testing.assert_array_equal(crops, [*expected, *map(np.fliplr, expected)])
    shapes = [tuple(batch.shape) for batch in views.scales(tf.constant(noise(10, 20, 3)), Framing(224), 3)]
    assert shapes == [(2, side, 2 * side, 3) for side in (224, 256, 384, 480, 640)]
