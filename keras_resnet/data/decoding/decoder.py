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
        decode = graph.decoder(self.pixel_range or depth.SIXTEEN_BITS)
        return decode(data, tf.constant(self.least_side))

    def with_pillow(self, picture: bytes | Image.Image) -> np.ndarray:
        return pillow.decode(picture, self.least_side, self.pixel_range)
