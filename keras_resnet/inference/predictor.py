"""A model that answers for pictures: decode, frame, run the network, apply the task.

`predict`, `evaluate` and every export are thin over it.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_resnet import hardware
from keras_resnet.console import progress
from keras_resnet.data import views as view_functions
from keras_resnet.data.decoding.decoder import Decoder
from keras_resnet.data.decoding.pillow import Unreadable
from keras_resnet.data.images import Images, Pixels
from keras_resnet.data.loose import Loose, Viewer, gather
from keras_resnet.data.reading import is_framed, read_views, report_broken, require_channels
from keras_resnet.errors import InputError, require_choice, require_count
from keras_resnet.framing import Framing
from keras_resnet.inference import explaining
from keras_resnet.inference.familiarity import Familiarity
from keras_resnet.inference.folding import fold
from keras_resnet.inference.steps import Arithmetic, WithVariables
from keras_resnet.models.anatomy import Anatomy, run_model
from keras_resnet.models.overrides import computing_in, intercepting
from keras_resnet.tasks import Task

PRECISIONS = ("float32", "bfloat16")
PARALLEL_PARTS = 8
BATCH_PIXELS = 16 * 224**2
MAX_BATCH = 128
MOST_EMBEDDED = 45_000_000  # More weights in a graph cost gigabytes and many seconds, to save a seventh at batch 1.
LONG_PASS_PIXELS = 2000 * 224**2  # From here on, the faster graph earns the seconds that it takes to start.
EXPLAINED_SIDE = 768
FEW_TO_RUN_EAGERLY = 4
FEW_TO_TRACE = 32  # Decoding this many pictures op by op takes about as long as tracing the decoder.

Outputs = tuple[np.ndarray, np.ndarray]  # One image's answer and features.


class Predictor:
    """Made by `keras_resnet.load`. It holds the model's weights as they are when it first runs."""

    def __init__(self, anatomy: Anatomy, task: Task, framing: Framing, precision: str = "float32") -> None:
        require_choice("precision", precision, PRECISIONS)
        hardware.advise_on_onednn()
        self.anatomy, self.task, self.framing, self.precision = anatomy, task, framing, precision
        self.model, self.channels = anatomy.model, anatomy.channels
        self.input_spec = tf.TensorSpec([None, *framing.shape, self.channels], tf.uint8, "images")
        self.familiarity = Familiarity.from_note(anatomy.familiarity) if anatomy.familiarity else None
        self.program = fold(self.model, anatomy.head)
        self._variables = WithVariables(hardware.stalls_on_single_images())
        any_size = tf.TensorSpec([None, None, None, self.channels], tf.uint8)
        # Each gives (answers, features).
        self._at_once = self.graph(self._variables)
        self.forward = self.graph(Arithmetic()) if self.model.count_params() <= MOST_EMBEDDED else self._at_once
        self._forward_any_size = tf.function(lambda x: self.run(x, self._variables), [any_size], autograph=False)
        self._graph: Any = None
        self._is_settled = False
        self._viewers: dict[str, Viewer] = {}

    def __repr__(self) -> str:
        return f"<Predictor of {self.task.kind}, {len(self.task.names):,} {self.task.plural}; sees {self.framing}>"

    def predict(self, pictures: Any, *, views: str = "center", top: int | None = None) -> Any:
        """A dictionary for a path, bytes, a PIL image or an array in 0-255; a list for a list, a batch or a folder."""
        images, is_one = gather(pictures, self.channels, self.framing.pixel_range)
        predictions = list(self.stream(images, views, top))
        return predictions[0] if is_one else predictions

    def embed(self, pictures: Any) -> np.ndarray:
        """What the head is given for each picture, as (pictures, features)."""
        images, _ = gather(pictures, self.channels, self.framing.pixel_range)
        width = self._traced(max(len(images), FEW_TO_RUN_EAGERLY + 1)).structured_outputs[1].shape[-1]
        features = np.empty((len(images), width), np.float32)
        for row, (_, found) in self.readable(images, description="Computing features"):
            features[row] = found
        return features

    def explain(self, picture: Any, name: str | None = None) -> Image.Image:
        """The picture, glowing where the evidence for its answer lies, or for the class, tag or number `name`.

        A large one comes back smaller. `info["peak"]` is the strongest place, as (x, y).
        """
        images, is_one = gather(picture, self.channels, self.framing.pixel_range)
        if not is_one or not isinstance(images, Loose):
            raise InputError("explain takes one picture. Call it for each.")
        place = None if name is None else self.task.place_of(name)
        (view,), (whole,) = self.viewed(images), images.pictures
        if isinstance(view, Unreadable):
            raise InputError(f"The picture {images.names[0]} cannot be read: {view}. Repair it, or pass another.")
        if not isinstance(whole, np.ndarray):
            decoder = Decoder(EXPLAINED_SIDE, self.framing.pixel_range)
            whole = decoder.with_pillow(whole.read_bytes() if isinstance(whole, Path) else whole)
        (heat,) = self.evidence(np.stack(view), place)
        return explaining.overlay(whole, explaining.onto_picture(heat, whole.shape[:2], self.framing))

    def evidence(self, framed: np.ndarray, place: int | None = None) -> np.ndarray:
        """`explain`'s maps, in 0-1, for a few framed pictures."""
        arithmetic = self._variables if self.precision == "float32" else WithVariables(self._variables.may_stall)
        return explaining.evidence(self.anatomy, self.task, self.program, arithmetic, framed, place)

    def stream(
        self, images: Images | Loose, views: str = "center", top: int | None = None, skip_broken: bool = False
    ) -> Iterator[dict[str, Any]]:
        require_choice("views", views, view_functions.VIEWS)
        if top is not None:
            require_count("top", top)
        return (
            {"path": images.names[row], **self.task.prediction(answer, top), **self._flags(features)}
            for row, (answer, features) in self.readable(images, views, skip_broken)
        )

    def _flags(self, features: np.ndarray) -> dict[str, bool]:
        return {"unknown": bool(self.familiarity.is_unknown(features[np.newaxis])[0])} if self.familiarity else {}

    def readable(
        self, images: Images | Loose, views: str = "center", skip_broken: bool = False, description: str = "Predicting"
    ) -> Iterator[tuple[int, Outputs]]:
        """Each image's row and outputs. Unreadable ones do not hold up the rest: one error names them at the end."""
        viewed = self.viewed(images, views)
        forward = self._forward_any_size if views == "multiscale" else self._traced(len(images))
        results = (self._in_batches if views == "center" else self._averaged)(viewed, forward)
        broken = []
        for row, result in enumerate(
            progress(description, len(images), iterable=results) if len(images) > 1 else results
        ):
            if isinstance(result, Unreadable):
                broken.append((str(images.names[row]), result))
            else:
                yield row, result
        report_broken(broken, skip_broken)

    def settle(self) -> None:
        """Take the model's weights now, for any number of calls."""
        self._traced(math.inf)
        self._is_settled = True

    def named(self, answers: tf.Tensor, features: tf.Tensor) -> dict[str, tf.Tensor]:
        return {self.task.output: answers, "features": features}

    def served(self, answers: tf.Tensor, features: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of `serving_default`."""
        flags = {"unknown": self.familiarity.is_unknown(features)} if self.familiarity else {}
        return self.task.serve(answers) | flags

    def pixels(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """What an export's signature of this name should give."""
        return self.named(*self._at_once(images))

    def unfolded(self, images: tf.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The Keras model's own outputs and features, in float32."""
        seen: dict[int, tf.Tensor] = {}
        with computing_in(self.model, "float32"), intercepting([self.anatomy.head], _noting_inputs(seen)):
            outputs = run_model(self.model, images)
        return np.asarray(outputs), np.asarray(self._features(seen))

    def _traced(self, images: float) -> Any:
        """A graph for that many images. Called directly, it skips the matching of arguments, which takes a
        twentieth of a small network's time."""
        if self._graph is None and images <= FEW_TO_RUN_EAGERLY:
            return lambda batch: self.run(batch, self._variables)
        if self._graph is None:
            is_long = images * math.prod(self.framing.shape) >= LONG_PASS_PIXELS
            self._graph = (self.forward if is_long else self._at_once).get_concrete_function()
        return self._graph

    def viewed(self, images: Images | Loose, views: str = "center") -> Iterator[Sequence[Any] | Unreadable]:
        view, decoder = view_functions.viewing(views, self.framing, self.channels)
        if isinstance(images, Loose):
            if not all(isinstance(picture, np.ndarray) for picture in images.pictures):
                require_channels(3, self.channels)
            if views not in self._viewers:
                self._viewers[views] = Viewer(view, decoder, self._is_settled or len(images) > FEW_TO_TRACE)
            return self._viewers[views](images.pictures)
        require_channels(images.channels, self.channels)
        if views == "center" and isinstance(images, Pixels) and is_framed(images, self.framing, self.channels):
            return zip(images.pixels, strict=True)
        return read_views(images, view, decoder, shapes_vary=views != "center")

    def _in_batches(self, viewed: Iterator[Sequence[Any] | Unreadable], forward: Any) -> Iterator[Outputs | Unreadable]:
        batch_size = min(max(BATCH_PIXELS // math.prod(self.framing.shape), 1), MAX_BATCH)
        while batch := list(itertools.islice(viewed, batch_size)):
            pictures = [result[0] for result in batch if not isinstance(result, Unreadable)]
            columns = [output.numpy() for output in forward(tf.constant(np.stack(pictures)))] if pictures else []
            outputs = zip(*columns, strict=True)
            for result in batch:
                yield result if isinstance(result, Unreadable) else next(outputs)

    def _averaged(self, viewed: Iterator[Sequence[Any] | Unreadable], forward: Any) -> Iterator[Outputs | Unreadable]:
        for result in viewed:
            if isinstance(result, Unreadable):
                yield result
            else:
                answers, features = zip(*map(forward, map(tf.constant, result)), strict=True)
                yield np.concatenate(answers).mean(axis=0), np.concatenate(features).mean(axis=0)

    def graph(self, arithmetic: Arithmetic) -> Any:
        """`run`, traced for a batch of any length."""
        return tf.function(lambda images: self._in_parts(images, arithmetic), [self.input_spec], autograph=False)

    def _in_parts(self, images: tf.Tensor, arithmetic: Arithmetic) -> tuple[tf.Tensor, ...]:
        """On a CPU, parts of a batch fit its caches, and one runs while another waits for its last thread."""
        if tf.config.get_visible_devices("GPU"):
            return self.run(images, arithmetic)
        size = max(1, arithmetic.part_pixels // math.prod(self.framing.shape))
        parts = (tf.shape(images)[0] + size - 1) // size
        shapes: list[tf.TensorShape] = []  # Of one image's answers.

        def run(part: tf.Tensor, columns: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
            answers = self.run(images[part * size : (part + 1) * size], arithmetic)
            shapes[:] = (answer.shape[1:] for answer in answers)
            return part + 1, [column.write(part, answer) for column, answer in zip(columns, answers, strict=True)]

        blank = [tf.TensorArray(tf.float32, parts + 1, infer_shape=False) for _ in range(2)]
        _, columns = tf.while_loop(lambda part, _: part < parts, run, (0, blank), parallel_iterations=PARALLEL_PARTS)
        return tuple(  # A last part of no images gives an empty batch its shape.
            tf.ensure_shape(column.write(parts, tf.zeros([0, *shape])).concat(), [None, *shape])
            for column, shape in zip(columns, shapes, strict=True)
        )

    def run(self, images: tf.Tensor, arithmetic: Arithmetic) -> tuple[tf.Tensor, tf.Tensor]:
        """The answers and the features for framed pictures."""
        seen: dict[int, tf.Tensor] = {}
        with computing_in(self.model, self.precision), intercepting([self.anatomy.head], _noting_inputs(seen)):
            outputs = arithmetic.run_all(self.program, tf.cast(images, self.model.inputs[0].dtype))
        outputs = tf.ensure_shape(tf.cast(outputs, tf.float32), [None, self.anatomy.units])
        return self.task.answers(outputs, self.anatomy.ending), self._features(seen)

    def _features(self, seen: dict[int, tf.Tensor]) -> tf.Tensor:
        features = tf.cast(seen[id(self.anatomy.head)], tf.float32)
        places = list(range(1, features.shape.rank - 1))
        return tf.reduce_mean(features, places) if places else features


def _noting_inputs(seen: dict[int, tf.Tensor]) -> Callable[[keras.Layer, tf.Tensor, tf.Tensor], tf.Tensor]:
    def note(layer: keras.Layer, inputs: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
        seen[id(layer)] = inputs
        return output

    return note


def require_tensorflow_backend() -> None:
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            f"Only the builders work on Keras's {keras.backend.backend()} backend. Set KERAS_BACKEND=tensorflow."
        )
