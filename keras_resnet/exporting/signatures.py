"""The signatures of an export."""

from typing import Any

import tensorflow as tf

from keras_resnet.data import views
from keras_resnet.data.decoding import graph
from keras_resnet.exporting import limits
from keras_resnet.inference.predictor import Predictor
from keras_resnet.inference.steps import Arithmetic

DEFAULT = "serving_default"
PIXELS = "pixels"


def portable(predictor: Predictor, arithmetic: Arithmetic) -> Any:
    """The `pixels` signature without loops or assertions, for converters."""

    def pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return predictor.named(*predictor.run(images, arithmetic))

    return tf.function(pixels, [predictor.input_spec], autograph=False)


def signatures(predictor: Predictor, forward: Any) -> dict[str, Any]:
    framing, channels = predictor.framing, predictor.channels
    view, decoder = views.viewing("center", framing, channels)

    def pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.control_dependencies([limits.require_batch(images, framing.shape)]):
            images = tf.identity(images)
        return predictor.named(*forward(images))

    def decode(files: tf.Tensor, at_once: int) -> tf.Tensor:
        framed = tf.TensorSpec(predictor.input_spec.shape[1:], tf.uint8)
        return tf.map_fn(
            lambda data: view(decoder.in_graph(data))[0], files, fn_output_signature=framed, parallel_iterations=at_once
        )

    def from_files(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.device("CPU"):
            with tf.control_dependencies([limits.require_batch(image_bytes, framing.shape)]):
                costs = tf.map_fn(graph.cost, tf.identity(image_bytes), fn_output_signature=tf.float32)
            with tf.control_dependencies(limits.require_affordable(costs)):
                files = tf.identity(image_bytes)
            images = tf.cond(
                limits.fit_side_by_side(costs), lambda: decode(files, limits.PARALLEL_DECODES), lambda: decode(files, 1)
            )
        return predictor.served(*forward(images))

    specs: dict[str, Any] = {PIXELS: (pixels, predictor.input_spec)}
    if channels in (1, 3):  # Image files hold no other kind of picture.
        specs[DEFAULT] = (from_files, tf.TensorSpec([None], tf.string, "image_bytes"))
    return {
        name: tf.function(function, autograph=False).get_concrete_function(spec)
        for name, (function, spec) in specs.items()
    }
