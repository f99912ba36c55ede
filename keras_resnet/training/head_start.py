"""First weights that spare a short run its slow start (Jordan 2024)."""

import keras
import numpy as np

from keras_resnet.models.anatomy import Anatomy
from keras_resnet.models.layers import ImageNormalization
from keras_resnet.models.walking import layers_of

LEAST_VARIANCE = 5e-4  # Fainter directions are mostly noise, and are not amplified further.
MOST_PATCHES = 1_000_000
RANDOM_SHARE = 6**-0.5  # Of He's size, for the filters that have no input to pass on.
HEAD_SHARE = 0.05


def give_head_start(anatomy: Anatomy, pictures: np.ndarray) -> None:
    """The first convolution whitens patches of these pictures, and the others start by passing their input on."""
    mean, std = layers_of(anatomy.model, ImageNormalization)[0].get_weights()
    stem, *others = layers_of(anatomy.model, keras.layers.Conv2D)
    stem.kernel.assign(whitening((pictures - mean) / std, stem.kernel.numpy()))
    for layer in others:
        kernel = RANDOM_SHARE * layer.kernel.numpy()
        passed = min(kernel.shape[2:])
        kernel[..., :passed] = 0
        kernel[kernel.shape[0] // 2, kernel.shape[1] // 2, range(passed), range(passed)] = 1
        layer.kernel.assign(kernel)
    anatomy.head.kernel.assign(HEAD_SHARE * anatomy.head.kernel)


def whitening(pictures: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """`kernel` with its first filters replaced: two for each principal direction, as an activation keeps one sign."""
    windows = np.lib.stride_tricks.sliding_window_view(pictures, kernel.shape[:3], axis=(1, 2, 3))
    step = max(1, np.prod(windows.shape[:3]) // MOST_PATCHES)
    patches = windows[::step].reshape(-1, np.prod(kernel.shape[:3])).astype(np.float64)
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / np.sqrt(variances + LEAST_VARIANCE))[:, ::-1][:, : kernel.shape[-1] // 2]
    both = np.hstack([filters, -filters]).reshape(*kernel.shape[:3], -1)
    return np.concatenate([both, kernel[..., both.shape[-1] :]], axis=-1)
