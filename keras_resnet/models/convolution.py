"""A convolution layer that picks the fastest way to train on TensorFlow's CPU kernels."""

from typing import Any

import keras


# Keras's weight files key layers by class name, so with this one they suit stock layers too.
@keras.saving.register_keras_serializable("keras_resnet")
class Conv2D(keras.layers.Conv2D):
    """The stock layer's function and gradients. At inference, and on other hardware, it is the stock layer."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        is_dense = self.groups == 1 and not self.use_bias
        if training and keras.backend.backend() == "tensorflow" and is_plain_convolution(self) and is_dense:
            from keras_resnet.models.cpu_convolutions import choose_convolution

            if convolve := choose_convolution(inputs, self.kernel.shape, self.strides, self.padding):
                return convolve(inputs, keras.ops.convert_to_tensor(self.kernel))
        return super().call(inputs)


def is_plain_convolution(layer: Any) -> bool:
    return (
        type(layer) in (Conv2D, keras.layers.Conv2D)
        and layer.activation is keras.activations.linear
        and layer.data_format == "channels_last"
        and layer.dilation_rate == (1, 1)
    )
