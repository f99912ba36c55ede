"""Pillow reads what TensorFlow cannot: BMP, TIFF, AVIF, HEIC and unusual forms of the rest."""

import functools
import importlib.util
import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from keras_resnet.data.decoding.graph import MAX_PIXELS, RESAMPLING_MARGIN, TOO_LARGE
from keras_resnet.data.decoding.headers import ORIENTATION_TAG

# Not every format that Pillow knows: EPS, for one, would start Ghostscript.
FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")


class Unreadable(Exception):
    """Why a file gives no picture."""


@functools.cache
def _formats() -> tuple[str, ...]:
    # Pillow refuses images of over twice its setting, and ours is the limit that counts.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    if importlib.util.find_spec("pillow_heif") is None:
        return FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener()
    return (*FORMATS, "HEIF")


def _open(data: bytes) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=_formats())
    except Image.DecompressionBombError as error:
        raise Unreadable(TOO_LARGE) from error
    except UnidentifiedImageError as error:
        if data[4:8] == b"ftyp" and "HEIF" not in _formats():
            raise Unreadable("HEIC needs the 'heic' extra: pip install pillow-heif") from error
        raise Unreadable("not an image in a known format" if data else "the file is empty") from error
    except Exception as error:  # Pillow's readers raise many types on damaged data.
        raise Unreadable(str(error)) from error
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(TOO_LARGE)
    return image


def size_of(data: bytes) -> tuple[int, int]:
    """The upright (height, width), from the header alone."""
    image = _open(data)
    # A PNG would be decoded to look for its EXIF block.
    is_turned = "exif" in image.info and image.getexif().get(ORIENTATION_TAG) in (5, 6, 7, 8)
    return image.size if is_turned else (image.height, image.width)


def decode(data: bytes, least_side: int) -> np.ndarray:
    """The same picture as `decoding.decode` gives for the formats that both read."""
    return pixels_of(_open(data), least_side)


def pixels_of(image: Image.Image, least_side: int) -> np.ndarray:
    try:
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no fixed range; save it with 8 or 16 bits")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        factor = max(1, int(min(image.size) / (RESAMPLING_MARGIN * least_side)))
        return np.asarray(image.convert("RGB").reduce(factor))
    except Exception as error:
        raise Unreadable(str(error)) from error
