"""TIFFs of more than 8 bits. Pillow drops the low byte of those in colour, and reads none in floating point."""

import io

import numpy as np

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = range(3)
ORIENTATION = "Orientation"


def deep_values(data: bytes, max_pixels: int) -> np.ndarray | None:
    """The first page as (height, width, channels), upright and with zero as black. None for any other file."""
    if not data.startswith(MAGIC):
        return None
    import tifffile  # Few data sets need it.

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        is_plain = page.photometric <= RGB and page.samplesperpixel <= 4 and page.imagedepth == 1
        if page.bitspersample <= 8 or not is_plain or page.imagelength * page.imagewidth > max_pixels:
            return None
        values = page.asarray()
        orientation = int(page.tags.valueof(ORIENTATION, 1))
    values = np.atleast_3d(np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values)
    colours = 3 if values.shape[-1] >= 3 else 1
    if not page.extrasamples or not page.extrasamples[-1]:  # A further band that is not opacity.
        values = values[..., :colours]
    if page.photometric == WHITE_IS_ZERO and values.dtype.kind in "uf":
        white = 1 if values.dtype.kind == "f" else 2**page.bitspersample - 1
        values[..., :colours] = white - values[..., :colours]
    if orientation >= 5:
        values = values.swapaxes(0, 1)
    return np.flip(values, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])
