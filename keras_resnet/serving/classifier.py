"""A Keras model as a classifier of pictures: what evaluation, prediction and the export all run."""

import dataclasses
import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from keras_resnet.errors import InputError, require_choice, require_count
from keras_resnet.models import inspection
from keras_resnet.models.overrides import computing_in, intercepting
from keras_resnet.serving.folding import run_folded

PRECISIONS = ("float32", "bfloat16")
MAX_IMAGE_SIZE = 4096
TOP = 5
PART_PIXELS = 4 * 224**2
PARALLEL_PARTS = 8


class FoldedClassifier:
    """Holds the model's weights as they are when it first runs."""

    def __init__(
        self,
        model: keras.Model,
        precision: str = "float32",
        class_names: Sequence[str] | None = None,
        image_size: int | None = None,
    ) -> None:
        require_tensorflow_backend()
        require_choice("precision", precision, PRECISIONS)
        self.model = model
        self.precision = precision
        self.framing = inspection.framing_of(model)
        if image_size is not None:
            require_image_size(image_size)
            self.framing = dataclasses.replace(self.framing, size=image_size, width=None)
        self.channels = inspection.input_shape_of(model)[-1]
        self.head = inspection.head_of(model)
        if len(model.outputs[0].shape) != 2:
            raise InputError(
                f"The model puts out shape {model.outputs[0].shape}, not (images, classes). Pool before its head."
            )
        classes = max(2, model.outputs[0].shape[-1])
        if class_names is None:
            class_names = inspection.class_names_of(model) or [str(label) for label in range(classes)]
        if isinstance(class_names, str) or len(class_names) != classes:
            raise InputError(f"class_names needs a name for each of {classes} classes; got {len(class_names)}.")
        self.class_names = [str(name) for name in class_names]
        self.top = min(TOP, classes)
        self.input_spec = tf.TensorSpec([None, *self.framing.shape, self.channels], tf.uint8, "images")
        any_size = tf.TensorSpec([None, None, None, self.channels], tf.uint8)
        # Each gives (probabilities, features).
        self.forward = tf.function(self._forward_in_parts, input_signature=[self.input_spec], autograph=False)
        self.forward_any_size = tf.function(self._forward, input_signature=[any_size], autograph=False)

    def _forward_in_parts(self, images: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """On a CPU, parts of a batch fit its caches, and one runs while another waits for its last thread."""
        if tf.config.get_visible_devices("GPU"):
            return self._forward(images)
        size = max(1, PART_PIXELS // math.prod(self.framing.shape))
        parts = (tf.shape(images)[0] + size - 1) // size
        shapes: list[tf.TensorShape] = []  # Of one image's answers.

        def run(part: tf.Tensor, columns: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
            answers = self._forward(images[part * size : (part + 1) * size])
            shapes[:] = (answer.shape[1:] for answer in answers)
            return part + 1, [column.write(part, answer) for column, answer in zip(columns, answers, strict=True)]

        blank = [tf.TensorArray(tf.float32, parts + 1, infer_shape=False) for _ in range(2)]
        _, columns = tf.while_loop(lambda part, _: part < parts, run, (0, blank), parallel_iterations=PARALLEL_PARTS)
        return tuple(  # A last part of no images gives an empty batch its shape.
            tf.ensure_shape(column.write(parts, tf.zeros([0, *shape])).concat(), [None, *shape])
            for column, shape in zip(columns, shapes, strict=True)
        )

    def _forward(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        seen: dict[int, tf.Tensor] = {}
        with computing_in(self.model, self.precision):
            (scores,) = run_folded(self.model, [tf.cast(images, tf.float32)], seen)
        return self.probabilities(scores), tf.cast(seen[id(self.head)], tf.float32)

    def unfolded(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """What `forward` must equal, from Keras's own layers in float32."""
        features = []

        def record(_: keras.Layer, inputs: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
            features.append(inputs)
            return output

        with computing_in(self.model, "float32"), intercepting([self.head], record):
            scores = self.model(tf.cast(images, tf.float32), training=False)
        return self.probabilities(scores), features[-1]

    def probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        """From the model's own output, whatever its last activation is."""
        activation = inspection.output_activation(self.model)
        if scores.shape[-1] == 1:
            positive = scores if activation == "sigmoid" else tf.sigmoid(scores)
            return tf.concat([1 - positive, positive], axis=-1)
        return scores if activation in ("softmax", "sigmoid") else tf.nn.softmax(scores)


def require_image_size(size: int) -> None:
    require_count("image_size", size)
    if size > MAX_IMAGE_SIZE:
        raise InputError(f"image_size must be at most {MAX_IMAGE_SIZE}; got {size}.")


def require_tensorflow_backend() -> None:
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            f"Only the builders work on Keras's {keras.backend.backend()} backend. Set KERAS_BACKEND=tensorflow."
        )
