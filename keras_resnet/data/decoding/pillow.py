"""Pillow reads what TensorFlow cannot: BMP, TIFF, AVIF, HEIC and unusual forms of the rest."""

import functools
import importlib.util
import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from keras_resnet.data.decoding import depth, tiff
from keras_resnet.data.decoding.graph import MAX_PIXELS, RESAMPLING_MARGIN, TOO_LARGE, opaque
from keras_resnet.data.decoding.headers import ORIENTATION_TAG
from keras_resnet.framing import PixelRange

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
    """The upright (height, width), from the header alone where Pillow knows the format."""
    try:
        image = _open(data)
    except Unreadable:
        return _values(data).shape[:2]
    # A PNG would be decoded to look for its EXIF block.
    is_turned = "exif" in image.info and image.getexif().get(ORIENTATION_TAG) in (5, 6, 7, 8)
    return image.size if is_turned else (image.height, image.width)


def decode(picture: bytes | Image.Image, least_side: int, pixel_range: PixelRange | None) -> np.ndarray:
    """The same picture as the graph's decoder gives for the formats that both read."""
    values = _values(picture)
    colours = 3 if values.shape[-1] >= 3 else 1
    if values.dtype != np.uint8:
        if pixel_range is None and values.dtype != np.uint16:
            raise Unreadable(f"the model has no range for its {values.dtype} values; save it with 8 or 16 bits")
        opacity = depth.to_bytes(values[..., colours:], (0, 1) if values.dtype.kind == "f" else depth.SIXTEEN_BITS)
        values = np.dstack([depth.to_bytes(values[..., :colours], pixel_range or depth.SIXTEEN_BITS), opacity])
    if colours == 1:
        values = values[..., [0, 0, 0, 1][: values.shape[-1] + 2]]
    image = Image.fromarray(np.asarray(opaque(values)) if values.shape[-1] == 4 else values)
    return np.asarray(image.reduce(max(1, int(min(image.size) / (RESAMPLING_MARGIN * least_side)))))


def extent(data: bytes) -> np.ndarray:
    """Of the values in a picture of more than 8 bits. NaN for others."""
    if not data.startswith(tiff.MAGIC) and not _is_deep(_open(data)):
        return np.array(depth.NO_EXTENT)
    values = _values(data)
    colours = values[..., : 3 if values.shape[-1] >= 3 else 1]
    return np.array(depth.NO_EXTENT if values.dtype == np.uint8 else depth.extent_of(colours))


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _values(picture: bytes | Image.Image) -> np.ndarray:
    """Upright, at the file's own depth, and with opacity as a second or fourth channel."""
    try:
        if isinstance(picture, bytes) and (values := tiff.deep_values(picture, MAX_PIXELS)) is not None:
            return values
        image = ImageOps.exif_transpose(_open(picture) if isinstance(picture, bytes) else picture)
        if not _is_deep(image):
            return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        values = np.atleast_3d(np.asarray(image))
        is_16_bits = values.dtype.kind != "f" and 0 <= values.min() <= values.max() < 2**16
        return values.astype(np.uint16) if is_16_bits else values
    except Exception as error:
        raise Unreadable(str(error)) from error
