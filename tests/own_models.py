"""Users' own models, with no ResNet of ours inside."""

import keras
from keras import layers


def small_net(*ending, side=8, first=None, seed=0):
    keras.utils.set_random_seed(seed)
    body = [layers.Conv2D(8, 3, padding="same"), layers.BatchNormalization(momentum=0.8), layers.ReLU()]
    start = [keras.Input((side, side, 3)), first or layers.Rescaling(1 / 255)]
    return keras.Sequential([*start, *body, layers.GlobalAveragePooling2D(), *ending])


def compiled(model, loss):
    model.compile("sgd", loss)
    return model


class Scaled(layers.Layer):
    """Unregistered, with a weight and a layer inside."""

    def build(self, shape):
        self.factor = self.add_weight(shape=(), initializer="random_uniform")
        self.norm = layers.LayerNormalization()
        self.norm.build(shape)

    def call(self, x):
        return self.norm(x) * (1 + self.factor)


class SquashedDense(layers.Dense):
    def call(self, x):
        return keras.ops.sigmoid(super().call(x))
