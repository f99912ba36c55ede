"""Pictures of more than 8 bits, and pictures that transparency would hide."""

import io

import numpy as np
import png
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

from keras_resnet import InputError, evaluate, load, train
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.decoding.depth import suitable_range
from tests.helpers import TINY, encode, read_json, scene, tinted_arrays

PICTURE = np.asarray(scene())
GREY = PICTURE[..., :1]


def tiff(values, **options):
    data = io.BytesIO()
    tifffile.imwrite(data, values.squeeze(), **options)
    return data.getvalue()


def deep_png(values):
    data = io.BytesIO()
    writer = png.Writer(*values.shape[1::-1], greyscale=values.shape[-1] == 1, bitdepth=16)
    writer.write(data, values.reshape(len(values), -1).tolist())
    return data.getvalue()


def bits(picture, count):
    return np.uint16(picture) << (count - 8)


@pytest.mark.parametrize(
    ("data", "pixel_range", "twin"),
    [
        (deep_png(bits(GREY, 10)), (0, 1023), GREY),
        (deep_png(bits(PICTURE, 12)), (0, 4095), PICTURE),
        (tiff(bits(GREY, 12), byteorder=">"), (0, 4095), GREY),
        (tiff(bits(PICTURE, 12), compression="lzw"), (0, 4095), PICTURE),
        (tiff(np.moveaxis(bits(PICTURE, 14), -1, 0), photometric="rgb", planarconfig="separate"), (0, 16383), PICTURE),
        (tiff(np.rot90(bits(GREY, 16)), extratags=[(274, "H", 1, 6)]), None, GREY),
        (tiff(65535 - bits(GREY, 16), photometric="miniswhite"), None, GREY),
        (tiff(255 - GREY, photometric="miniswhite"), None, GREY),
        (tiff(np.int16(GREY) * 8 - 1024), (-1024, 1024), GREY),
        (tiff(np.float32(PICTURE) / 255), (0, 1), PICTURE),
        (encode(Image.fromarray(np.float32(GREY[..., 0]) / 16 + 20), "TIFF"), (20, 36), GREY),
        (encode(scene(), "PNG"), (0, 1023), PICTURE),
    ],
    ids=lambda value: f"{len(value)}" if isinstance(value, bytes) else "",
)
def test_a_deep_picture_is_its_8_bit_twin(data, pixel_range, twin):
    decoder = Decoder(60, pixel_range)
    found = decoder.in_graph(data).numpy() if data.startswith(b"\x89PNG") else decoder.with_pillow(data)
    np.testing.assert_array_equal(found, np.broadcast_to(twin, PICTURE.shape))


@pytest.mark.parametrize(
    ("extents", "expected"),
    [
        ([(3, 700), (90, 1010)], (0, 1023)),
        ([(100, 3000)] * 200 + [(0, 65535)], (0, 4095)),
        ([(27000, 29000), (28000, 30000)], (27000, 30000)),
        ([(0.1, 0.9), (np.nan, np.nan)], (0, 1)),
        ([(np.nan, np.nan)], None),
    ],
)
def test_the_range(extents, expected):
    assert suitable_range(np.array(extents)) == expected


@pytest.mark.parametrize("form", ["png", "tif", "arrays"])
def test_one_range_is_stored_and_applied_everywhere(tmp_path, form):
    images, labels = tinted_arrays(18)
    deep = data = bits(images, 12)
    if form != "arrays":
        data = [tmp_path / f"{row}.{form}" for row in range(len(deep))]
        for path, picture in zip(data, deep, strict=True):
            path.write_bytes(deep_png(picture) if form == "png" else tiff(np.float32(picture)))
    options = {**TINY, "steps": 25, "batch_size": 6, "precision": "float32", "out": tmp_path / "run"}
    assert train((data, labels), **options)["top1"] == 1
    assert read_json(tmp_path / "run/config.json")["framing"]["pixel_range"] == [0, 4095]
    assert train((data, labels), **options)["steps"] == 25
    assert evaluate(tmp_path / "run", (data, labels))["examples"] == 3

    predictor = load(tmp_path / "run/model.keras")
    expected = predictor.predict(images[0])["scores"]
    for picture in (data[0], deep[0], deep_png(deep[0])):
        np.testing.assert_allclose(predictor.predict(picture)["scores"], expected, atol=1e-6)
    serve = tf.saved_model.load(tmp_path / "run/export/1").signatures["serving_default"]
    np.testing.assert_allclose(serve(image_bytes=[deep_png(deep[0])])["scores"][0], expected, atol=1e-5)


def test_floats_are_refused_by_a_model_with_no_range(run):
    with pytest.raises(InputError, match="no range for its float32 values"):
        load(run).predict(tiff(np.float32(GREY)))


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "GIF", "TIFF"])
@pytest.mark.parametrize(("ink", "ground"), [(255, 0), (235, 0), (0, 255), (128, 255)])
def test_an_icon_on_transparency_is_visible(kind, ink, ground):
    icon = np.zeros((20, 20, 4), np.uint8)
    icon[5:15, 8:12] = ink, ink, ink, 255
    data, decoder = encode(Image.fromarray(icon), kind, lossless=True), Decoder(20)
    for found in [decoder.with_pillow(data), *([] if kind == "TIFF" else [decoder.in_graph(data)])]:
        np.testing.assert_array_equal(found, np.where(icon[..., 3:], icon[..., :3], ground))
