"""An export as TF Serving runs it: in a v1 Session, without keras_resnet."""

import itertools
import os
import sys
from pathlib import Path

import numpy as np

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
sys.modules["jax"] = None  # TensorFlow would import it, and no server has it.

import tensorflow as tf  # noqa: E402


def _serve(tick, export, signature, batches):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        found = tf.compat.v1.saved_model.load(session, ["serve"], str(Path(export, "1"))).signature_def[signature]
        (feed,), fetches = found.inputs.values(), [output.name for output in found.outputs.values()]
        for batch in batches:
            session.run(fetches, {feed.name: batch})
            tick(len(batch))


def pixels(tick, batch, export, shape=(224, 224)):
    images = np.random.default_rng(0).integers(0, 256, (batch, *shape, 3), np.uint8)
    _serve(tick, export, "pixels", itertools.repeat(images))


def serving_default(tick, batch, export, photos):
    files = itertools.cycle(path.read_bytes() for path in sorted(Path(photos).glob("*/*.jpg")))
    _serve(tick, export, "serving_default", (list(itertools.islice(files, batch)) for _ in itertools.count()))
