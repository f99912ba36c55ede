"""Generated JPEGs with about as much detail, and so as many bytes per pixel, as photos have."""

import io

import numpy as np
from PIL import Image


def photo_bytes(size, seed, image_format="JPEG", mode="RGB", **options):
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    grain = rng.integers(0, 256, (max(1, size[1] // 3), max(1, size[0] // 3), 3), np.uint8)
    picture = Image.blend(coarse, Image.fromarray(grain).resize(size, Image.Resampling.BILINEAR), 0.25)
    data = io.BytesIO()
    picture.convert(mode).save(data, image_format, quality=90, **options)
    return data.getvalue()


def write_photos(folder, count, size, classes=5, distinct=None):
    """With `distinct`, only that many pictures are drawn; a trailer still makes every file differ."""
    pictures = [photo_bytes(size, seed) for seed in range(distinct or count)]
    for number in range(count):
        path = folder / f"class{number % classes}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pictures[number % len(pictures)] + b"%d" % number)
    return folder
