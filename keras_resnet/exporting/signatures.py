"""The two signatures of an export."""

from typing import Any

import tensorflow as tf

from keras_resnet.data import views
from keras_resnet.inference.predictor import Predictor

DEFAULT = "serving_default"
PIXELS = "pixels"
PARALLEL_DECODES = 8


def signatures(predictor: Predictor) -> dict[str, Any]:
    framing, channels = predictor.framing, predictor.channels
    view, decoder = views.viewing("center", framing, channels)

    def pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        answers, features = predictor.forward(images)
        return {predictor.task.output: answers, "features": features}

    def from_files(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.device("CPU"):
            images = tf.map_fn(
                lambda data: view(decoder.in_graph(data))[0],
                image_bytes,
                fn_output_signature=tf.TensorSpec(predictor.input_spec.shape[1:], tf.uint8),
                parallel_iterations=PARALLEL_DECODES,
            )
        return predictor.task.serve(predictor.forward(images)[0])

    specs: dict[str, Any] = {PIXELS: (pixels, predictor.input_spec)}
    if channels in (1, 3):  # Image files hold no other kind of picture.
        specs[DEFAULT] = (from_files, tf.TensorSpec([None], tf.string, "image_bytes"))
    return {
        name: tf.function(function, autograph=False).get_concrete_function(spec)
        for name, (function, spec) in specs.items()
    }
