"""RandAugment (Cubuk et al. 2020), then MixUp or CutMix, for a whole batch at once on any Keras backend.

All chance comes in as uniform draws, and every picture has its own. Nothing branches, so an accelerator compiles it:
each round is one warp, one lookup table and one blend, which leave a picture alone unless it has drawn them.
"""

from typing import Any

import numpy as np
import scipy.special
from keras import ops

OPERATIONS = """identity rotate shear_x shear_y translate_x translate_y autocontrast equalize posterize solarize
brightness contrast colour sharpness""".split()
ROUNDS = 2
DRAWS = 2 * ROUNDS + 4  # Each round's operation and strength; then the way to mix, its share, and a place.
MOST_STRENGTH = 0.6  # Of the paper's scale, so that the mean is its usual 9 of 30.
# At a strength of 1:
ANGLE, SHEAR, SHIFT, ENHANCEMENT, LOST_BITS = np.pi / 6, 0.3, 0.45, 0.9, 4
GREY = 128
LUMA = (0.299, 0.587, 0.114)
HISTOGRAM_SIDE = 56  # Of larger pictures, only every few pixels are counted.
MIXUP_SHARES = scipy.special.betaincinv(0.2, 0.2, (np.arange(256) + 0.5) / 256).astype(np.float32)  # Beta's quantiles.


def augment(pictures: Any, targets: Any, draws: Any) -> tuple[Any, Any]:
    """Pictures are in 0-255, and `targets` are rows of floats. Both come back as float32."""
    pictures = ops.cast(pictures, "float32")
    for turn in range(ROUNDS):
        chosen = ops.cast(draws[:, 2 * turn] * len(OPERATIONS), "int32")
        pictures = transform(pictures, chosen, MOST_STRENGTH * (2 * draws[:, 2 * turn + 1] - 1))
    return mix(pictures, targets, draws[:, 2 * ROUNDS :])


def transform(pictures: Any, chosen: Any, strengths: Any) -> Any:
    """For each picture, `chosen` is a place in OPERATIONS, and its strength is from -1 to 1."""
    has = {name: ops.reshape(chosen == place, (-1, 1, 1)) for place, name in enumerate(OPERATIONS)}
    amounts = {name: ops.where(flags, ops.reshape(strengths, (-1, 1, 1)), 0.0) for name, flags in has.items()}
    levels = _warp(ops.cast(_whole(pictures), "uint8"), amounts)
    return _whole(_blend(_look_up(levels, has, amounts), amounts))


def mix(pictures: Any, targets: Any, draws: Any) -> tuple[Any, Any]:
    """Each with its neighbour, so that it does not matter how a batch is divided into even parts."""
    count, height, width = pictures.shape[:3]
    partners = np.minimum(np.arange(count) ^ 1, count - 1)
    way, share, top, left = (ops.reshape(draws[:, column], (-1, 1, 1)) for column in range(4))
    reach = ops.sqrt(share) / 2
    rows, columns = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in (height, width))
    patch = ops.logical_and(ops.abs(rows[:, None] - top) < reach, ops.abs(columns - left) < reach)
    even = ops.take(MIXUP_SHARES, ops.cast(share * len(MIXUP_SHARES), "int32"))
    shares = ops.where(way < 0.5, even, ops.cast(patch, "float32"))
    return (
        pictures + shares[..., None] * (ops.take(pictures, partners, axis=0) - pictures),
        targets + ops.mean(shares, axis=(1, 2))[:, None] * (ops.take(targets, partners, axis=0) - targets),
    )


def _whole(pictures: Any) -> Any:
    return ops.clip(ops.round(pictures), 0, 255)


def _warp(levels: Any, amounts: dict[str, Any]) -> Any:
    """About the centre, from the nearest pixel, on grey."""
    count, height, width, channels = levels.shape
    y, x = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in (height, width))
    y = y[:, None]
    cos, sin = ops.cos(ANGLE * amounts["rotate"]), ops.sin(ANGLE * amounts["rotate"])
    left, top = width * (0.5 + SHIFT * amounts["translate_x"]), height * (0.5 + SHIFT * amounts["translate_y"])
    columns = ops.cast(ops.floor(cos * x + ((SHEAR * amounts["shear_x"] - sin) * y + left)), "int32")
    rows = ops.cast(ops.floor((SHEAR * amounts["shear_y"] + sin) * x + (cos * y + top)), "int32")
    near_rows, near_columns = ops.clip(rows, 0, height - 1), ops.clip(columns, 0, width - 1)
    places = (np.arange(count, dtype=np.int32)[:, None, None] * height + near_rows) * width + near_columns
    is_inside = ops.logical_and(rows == near_rows, columns == near_columns)
    return ops.where(is_inside[..., None], ops.take(ops.reshape(levels, (-1, channels)), places, axis=0), GREY)


def _look_up(levels: Any, has: dict[str, Any], amounts: dict[str, Any]) -> Any:
    """The operations that map each of a channel's 256 levels to another."""
    count, height, width, channels = levels.shape
    entries = ops.cast(levels, "int32") + 256 * np.arange(count * channels, dtype=np.int32).reshape(count, 1, 1, -1)
    every = max(1, min(height, width) // HISTOGRAM_SIDE)
    sample = ops.reshape(entries[:, ::every, ::every], (-1,))
    counts = ops.segment_sum(ops.ones_like(sample), sample, 256 * count * channels)
    counts, table = ops.reshape(ops.cast(counts, "float32"), (count, channels, 256)), np.arange(256, dtype=np.float32)

    low = ops.min(ops.where(counts > 0, table, 255.0), axis=2, keepdims=True)
    high = ops.max(ops.where(counts > 0, table, 0.0), axis=2, keepdims=True)
    darker = ops.cumsum(counts, axis=2) - counts
    below_top = ops.max(ops.where(counts > 0, darker, 0.0), axis=2, keepdims=True)
    means = ops.sum(counts * table, axis=2) / ops.sum(counts, axis=2)
    mean = ops.sum(means * _luma(channels), axis=1)[:, None, None]
    step = ops.round(ops.power(2.0, ops.round(LOST_BITS * ops.abs(amounts["posterize"]))))

    found = ops.floor((table + 0.5) / step) * step
    found = ops.where(table >= 256 * (1 - ops.abs(amounts["solarize"])), 255 - table, found)
    found = found + ENHANCEMENT * (amounts["brightness"] * table + amounts["contrast"] * (table - mean))
    for name, spread, span in (("autocontrast", table - low, high - low), ("equalize", darker, below_top)):
        found = ops.where(ops.logical_and(has[name], span > 0), 255 * spread / ops.maximum(span, 1), found)
    return ops.take(ops.reshape(found, (-1,)), entries, axis=0)


def _blend(pictures: Any, amounts: dict[str, Any]) -> Any:
    """Away from the picture in grey or smoothed, or towards it. As in Pillow, the rim is not smoothed."""
    grey = ops.sum(pictures * _luma(pictures.shape[-1]), axis=3, keepdims=True)
    change = amounts["colour"][..., None] * (pictures - grey)
    if min(pictures.shape[1:3]) > 2:
        strips = pictures[:, :-2] + pictures[:, 1:-1] + pictures[:, 2:]
        squares = strips[:, :, :-2] + strips[:, :, 1:-1] + strips[:, :, 2:]
        detail = ops.pad((9 * pictures[:, 1:-1, 1:-1] - squares) / 13, [(0, 0), (1, 1), (1, 1), (0, 0)])
        change += amounts["sharpness"][..., None] * detail
    return pictures + ENHANCEMENT * change


def _luma(channels: int) -> np.ndarray:
    return np.array(LUMA if channels == 3 else [1 / channels] * channels, np.float32)
