"""The settings under which files are decoded, with TensorFlow or else with Pillow."""

import dataclasses

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_resnet.data.decoding import depth, graph, pillow
from keras_resnet.framing import PixelRange


@dataclasses.dataclass(frozen=True)
class Decoder:
    least_side: int  # A large picture may come out smaller, down to this short side.
    pixel_range: PixelRange | None = None

    def in_graph(self, data: tf.Tensor) -> tf.Tensor:
        pixel_range, least_side = self.pixel_range or depth.SIXTEEN_BITS, tf.constant(self.least_side)
        if tf.executing_eagerly():  # Tracing the branches for every format takes over a second.
            return graph.decode(tf.convert_to_tensor(data), least_side, pixel_range)
        return graph.decoder(pixel_range)(data, least_side)

    def with_pillow(self, picture: bytes | Image.Image) -> np.ndarray:
        return pillow.decode(picture, self.least_side, self.pixel_range)
