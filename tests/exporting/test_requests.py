"""The limits on a request, and the example client against a stand-in for TF Serving's REST API."""

import base64
import http.server
import json
import runpy
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_resnet
from tests.helpers import encode, randomize, scene, tiny_model

EXAMPLES = Path(__file__).parents[2] / "examples/serving"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return tf.saved_model.load(keras_resnet.export(randomize(tiny_model()), tmp_path_factory.mktemp("served")))


def claiming(image_format, side):
    """A file whose header states that size, and whose pixels could not be decoded."""
    data = encode(scene(8, 8), image_format)
    if image_format == "JPEG":
        at = data.index(b"\xff\xc0") + 5
        return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]
    at, size = {"PNG": (16, struct.pack(">II", side, side)), "GIF": (6, struct.pack("<HH", side, side))}.get(
        image_format, (26, struct.pack("<HH", side, side))
    )
    return data[:at] + size + data[at + len(size) :]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        *(([claiming(kind, 7100)], "Scale it down") for kind in ("PNG", "GIF", "WEBP")),
        ([claiming("JPEG", 14_200)], "Scale it down"),
        ([claiming("PNG", 7000)] * 21, "Send fewer"),
        ([b""] * 50_177, "at most 50,176 images"),
    ],
    ids=range(6),
)
def test_a_request_past_a_limit_is_refused_from_its_headers(served, files, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        served.signatures["serving_default"](tf.constant(files))


def test_large_files_get_the_same_answer_one_at_a_time(served):
    serve, large = served.signatures["serving_default"], encode(scene().resize((6000, 5000), Image.NEAREST), "JPEG")
    np.testing.assert_allclose(
        serve(tf.constant([large] * 8))["scores"][-1:], serve(tf.constant([large]))["scores"], atol=1e-6
    )
    assert serve(tf.constant([], tf.string))["scores"].shape == (0, 5)


def test_the_example_client(served, tmp_path):
    class Server(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            instances = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"]
            try:
                found = served.signatures["serving_default"](
                    tf.constant([base64.b64decode(i["b64"]) for i in instances])
                )
                rows = zip(*(value.numpy().tolist() for value in found.values()), strict=True)
                status, reply = 200, {"predictions": [dict(zip(found, row, strict=True)) for row in rows]}
            except tf.errors.OpError as error:
                status, reply = 400, {"error": error.message}
            self.send_response(status if self.path == "/v1/models/model:predict" else 404)
            self.end_headers()
            self.wfile.write(json.dumps(reply, default=bytes.decode).encode())

    ask, photo = runpy.run_path(EXAMPLES / "client.py")["ask"], encode(scene(), "PNG")
    (tmp_path / "good").write_bytes(photo)
    (tmp_path / "bad").write_text("no picture")
    with http.server.HTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1/models/model"
        bad, good = (ask(url, tmp_path / name) for name in ("bad", "good"))
        server.shutdown()
    assert "Convert the image" in bad["error"]
    assert (
        good["class_ids"] == served.signatures["serving_default"](tf.constant([photo]))["class_ids"].numpy()[0].tolist()
    )
