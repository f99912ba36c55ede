"""Knowing a picture again after it has been resized or recompressed."""

import functools

import numpy as np
import scipy.fft
import scipy.sparse
import tensorflow as tf
from scipy.sparse.csgraph import connected_components

from keras_resnet.data.views import LUMA

THUMBNAIL_SIDE, WAVES = 16, 8
DECODED_SIDE = 3 * THUMBNAIL_SIDE
PATTERN = WAVES**2 - 1
SKETCH = PATTERN + 4  # Bytes: the grey pattern, the mean colour and the contrast.
FAINT = 2.0  # A pattern of less contrast is mostly rounding, and counts for little.
# Copies are closer than this share of their pattern's size, and of the distance to merely similar pictures.
CLOSENESS = 0.3
ROUNDING, MOST_TINT = 3, 8
COPIES_OF_ONE = 16  # A picture may have this many, or more in a large set, before they count as look-alikes.
ORDERINGS, NEIGHBOURS, MOST_FLIPPED_BITS = 12, 4, 14
REFERENCES, CHUNK = 1024, 2**14


def thumbnails(pictures: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ResizeArea(images=pictures, size=[THUMBNAIL_SIDE] * 2)


def sketch(small: np.ndarray) -> np.ndarray:
    """The lowest frequencies of `thumbnails`, as int8."""
    pattern, colour = np.split(small.reshape(len(small), -1) @ _basis(small.shape[-1]), [PATTERN], axis=1)
    contrast = np.linalg.norm(pattern, axis=1, keepdims=True) + FAINT
    return np.rint(np.hstack([127 * pattern / contrast, colour - 128, 16 * np.log(contrast)])).astype(np.int8)


@functools.cache
def _basis(channels: int) -> np.ndarray:
    """From a thumbnail to its cosine coefficients and mean colour. Finer waves are weaker, and are weighted up."""
    cosines = scipy.fft.dct(np.eye(THUMBNAIL_SIDE), axis=0, norm="ortho")[:WAVES]
    weights = np.hypot(*np.mgrid[:WAVES, :WAVES]) / THUMBNAIL_SIDE
    waves = np.einsum("uy,vx,uv->yxuv", cosines, cosines, weights).reshape(THUMBNAIL_SIDE**2, 1, -1)[..., 1:]
    to_rgb = np.eye(3) if channels == 3 else np.full((channels, 3), 1 / channels)
    means = np.broadcast_to(to_rgb / THUMBNAIL_SIDE**2, (THUMBNAIL_SIDE**2, channels, 3))
    columns = np.concatenate([waves * (to_rgb @ LUMA)[:, np.newaxis], means], axis=2)
    return columns.reshape(-1, PATTERN + 3).astype(np.float32)


def families(sketches: np.ndarray) -> np.ndarray:
    """A number for each picture, which its copies share. The order of the pictures does not matter."""
    distinct, row_of = np.unique(np.ascontiguousarray(sketches).view(f"V{SKETCH}")[:, 0], return_inverse=True)
    sketches = distinct.view(np.int8).reshape(-1, SKETCH)
    count = len(sketches)
    if count < 2:
        return row_of
    most = min(max(COPIES_OF_ONE, count // 20), max(count // 4, 4))
    pairs, distances = _close_pairs(sketches)
    involved, places = np.unique(pairs, return_inverse=True)
    spacing = _spacing(sketches[involved], sketches, most)[places.reshape(pairs.shape)]
    family = components(count, pairs[distances < CLOSENESS * spacing.min(axis=1)])
    # Parts on a conveyor or plain shapes look alike without being copies, and would form one long chain.
    is_crowd = np.bincount(family)[family] > most
    return np.where(is_crowd, count + np.arange(count), family)[row_of]


def joined(*numberings: np.ndarray) -> np.ndarray:
    """One numbering, in which rows are together if they are so in any of these."""
    links = []
    for numbers in numberings:
        _, first, place = np.unique(numbers, return_index=True, return_inverse=True)
        links.append(np.stack([np.arange(len(numbers)), first[place]], axis=1))
    return components(len(numberings[0]), np.concatenate(links))


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    graph = scipy.sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return connected_components(graph, directed=False)[1]


def _close_pairs(sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted by their sides of random planes, close sketches become neighbours. So the time is linear."""
    rng, candidates = np.random.default_rng(0), []
    for _ in range(ORDERINGS):
        planes = rng.normal(size=(PATTERN, 64)).astype(np.float32)
        sides = [np.packbits(part[:, :PATTERN].astype(np.float32) @ planes > 0, axis=1) for part in _chunks(sketches)]
        codes = np.concatenate(sides).view(">u8")[:, 0].astype(np.uint64)
        order = np.argsort(codes, kind="stable")
        codes = codes[order]
        for gap in range(1, NEIGHBOURS + 1):
            near = np.flatnonzero(np.bitwise_count(codes[gap:] ^ codes[:-gap]) <= MOST_FLIPPED_BITS)
            first, second = order[near], order[near + gap]
            is_close = np.concatenate([_compare(sketches, part)[1] for part in _chunks(np.stack([first, second], 1))])
            candidates.append((np.minimum(first, second) * len(sketches) + np.maximum(first, second))[is_close])
    pairs = np.stack(np.divmod(np.unique(np.concatenate(candidates)), len(sketches)), axis=1)
    return pairs, np.concatenate([_compare(sketches, part)[0] for part in _chunks(pairs)])


def _compare(sketches: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances, and whether each is small beside the pictures themselves."""
    first, second = sketches[pairs.T].astype(np.float32)
    distances = np.linalg.norm(first - second, axis=1)
    tints = np.abs(first - second)[:, PATTERN:-1].max(axis=1)
    reach = CLOSENESS * np.linalg.norm(first[:, :PATTERN], axis=1) + ROUNDING
    return distances, (distances < reach) & (tints <= MOST_TINT)


def _spacing(some: np.ndarray, everything: np.ndarray, most_copies: int) -> np.ndarray:
    """How far each is from the nearest pictures that are too many to be its copies."""
    references = everything[:: -(-len(everything) // REFERENCES)].astype(np.float32)
    rank = min(most_copies, COPIES_OF_ONE)
    if rank >= len(references):
        return np.full(len(some), np.inf)
    found = []
    for part in _chunks(some):
        part = part.astype(np.float32)
        squares = np.sum(references**2, axis=1) - 2 * part @ references.T
        found.append(np.partition(squares, rank, axis=1)[:, rank] + np.sum(part**2, axis=1))
    return np.sqrt(np.maximum(np.concatenate(found), 0))


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // CHUNK + 1)
