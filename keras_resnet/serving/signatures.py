"""The two signatures of an export."""

from typing import Any

import tensorflow as tf

from keras_resnet.data import decoding, views
from keras_resnet.serving.classifier import FoldedClassifier

DEFAULT = "serving_default"
PIXELS = "pixels"
PARALLEL_DECODES = 8


def signatures(classifier: FoldedClassifier) -> dict[str, Any]:
    framing, channels = classifier.framing, classifier.channels

    def pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities, features = classifier.forward(images)
        return {"probabilities": probabilities, "features": features}

    def classify(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.device("CPU"):
            images = tf.map_fn(
                lambda data: views.center(decoding.decode(data, framing.short_side), framing, channels),
                image_bytes,
                fn_output_signature=tf.TensorSpec(classifier.input_spec.shape[1:], tf.uint8),
                parallel_iterations=PARALLEL_DECODES,
            )
        scores, class_ids = tf.math.top_k(classifier.forward(images)[0], classifier.top)
        return {
            "labels": tf.gather(classifier.class_names, class_ids),
            "class_ids": class_ids,
            "scores": scores,
        }

    specs: dict[str, Any] = {PIXELS: (pixels, classifier.input_spec)}
    if channels in (1, 3):  # Image files hold no other kind of picture.
        specs[DEFAULT] = (classify, tf.TensorSpec([None], tf.string, "image_bytes"))
    return {
        name: tf.function(function, autograph=False).get_concrete_function(spec)
        for name, (function, spec) in specs.items()
    }
