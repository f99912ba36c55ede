"""Batch normalisation on TensorFlow's fused kernel."""

from typing import Any

import keras


@keras.saving.register_keras_serializable("keras_resnet")
class FusedBatchNormalization(keras.layers.BatchNormalization):
    """The stock layer's function, from one kernel instead of a chain of element-wise ops.

    With `frozen=True` it is a fixed affine map, whatever `trainable` and `training` are set to.
    """

    def __init__(self, *, frozen: bool = False, **kwargs: Any) -> None:
        if frozen:
            kwargs["trainable"] = False
        super().__init__(**kwargs)
        self.frozen = frozen

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        keras.layers.Layer.trainable.fset(self, value and not self.frozen)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        training = bool(training) and self.trainable
        if mask is not None or not self._can_fuse(inputs, training):
            return super().call(inputs, training=training, mask=mask)

        import tensorflow as tf

        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs,
            self.gamma,
            self.beta,
            mean=None if training else self.moving_mean,
            variance=None if training else self.moving_variance,
            epsilon=self.epsilon,
            is_training=training,
        )
        if training:
            # The kernel reports the unbiased variance; Keras tracks the biased one.
            count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), "float32")
            variance *= tf.maximum(count - 1, 1) / count
            for moving, seen in ((self.moving_mean, mean), (self.moving_variance, variance)):
                moving.assign(moving * self.momentum + seen * (1 - self.momentum))
        return outputs

    def _can_fuse(self, inputs: Any, training: bool) -> bool:
        return (
            keras.backend.backend() == "tensorflow"
            and len(inputs.shape) == 4
            and self.axis in (-1, 3)
            and self.center
            and self.scale
            and self.variable_dtype == "float32"
            and not getattr(self, "renorm", False)
            and not (self.synchronized if training else _is_deterministic())
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "frozen": self.frozen}


def _is_deterministic() -> bool:
    """On a GPU, the fused kernel then has no gradient in inference mode."""
    from tensorflow.python.framework.config import is_op_determinism_enabled

    return is_op_determinism_enabled()
