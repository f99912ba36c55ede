"""One picture in each form that people have it in, beside the clean picture that a viewer shows."""

import numpy as np
import pillow_heif
from PIL import Image

from tests.helpers import encode, scene

pillow_heif.register_heif_opener()

# What a camera does to the upright picture for each EXIF orientation.
STORED_AS = {
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, 1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
NOT_IN_EXPORT = (".bmp", ".tif", ".heic", ".avif")


def turned(image, orientation, image_format="JPEG", byte_order=">", **options):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[0x010F], exif[0x0112] = "Maker", orientation
    stored = Image.fromarray(STORED_AS.get(orientation, np.asarray)(np.asarray(image)))
    return encode(stored, image_format, exif=exif.tobytes(), quality=97, **options)


def forms(image=None):
    """{file name: (bytes, the clean picture)}"""
    image = image or scene()
    grey, palette = image.convert("L"), image.quantize(255, dither=Image.Dither.NONE)
    opacity = Image.new("L", image.size, 255)
    opacity.paste(0, (0, 0, image.width // 2, image.height // 2))
    clear, clear_palette = image.copy(), palette.copy()
    clear.putalpha(opacity)
    clear_palette.putpalette([*palette.getpalette(), *[0] * 768][:768])
    clear_palette.paste(255, (0, 0, image.width // 2, image.height // 2))
    inset = Image.new("RGBA", image.size)
    inset.paste(image.crop((10, 20, image.width, image.height)), (10, 20))
    white = Image.new("RGB", image.size, "white")
    on_white, palette_on_white = (Image.composite(x.convert("RGB"), white, opacity) for x in (image, palette))
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    more_frames = {"save_all": True, "append_images": [image.rotate(180)]}
    jpeg = encode(image, "JPEG", quality=97)
    found = {
        **{f"exif{n}.jpg": (turned(image, n, byte_order="<>"[n % 2]), image) for n in range(1, 9)},
        "exif.png": (turned(image, 6, "PNG"), image),
        "exif.webp": (turned(image, 8, "WEBP"), image),
        "exif.tif": (encode(Image.fromarray(np.rot90(image)), "TIFF", tiffinfo={274: 6}), image),
        "cmyk.jpg": (encode(image.convert("CMYK"), "JPEG", quality=97), image),
        "grey.jpg": (encode(grey, "JPEG", quality=97), grey),
        "progressive.jpg": (encode(image, "JPEG", quality=97, progressive=True), image),
        "two views.jpg": (encode(image, "MPO", quality=97, **more_frames), image),
        "trailing video.jpg": (jpeg + b"ftypmp42" + turned(image, 6), image),
        "large.jpg": (turned(image.resize((image.width * 20, image.height * 20)), 6), image),
        "alpha.png": (encode(clear, "PNG"), on_white),
        "alpha.webp": (encode(clear, "WEBP", lossless=True), on_white),
        "alpha.gif": (encode(clear_palette, "GIF", transparency=255), palette_on_white),
        "alpha palette.png": (encode(clear_palette, "PNG", transparency=255), palette_on_white),
        "alpha.tif": (encode(clear, "TIFF"), on_white),
        "16 bits.png": (encode(deep, "PNG"), grey),
        "16 bits.tif": (encode(deep, "TIFF"), grey),
        "palette.bmp": (encode(palette, "BMP"), palette),
        "animated.gif": (encode(palette, "GIF", **more_frames), palette),
        "animated.webp": (encode(image, "WEBP", lossless=True, **more_frames), image),
        "animated lossy.webp": (encode(clear, "WEBP", quality=97, **more_frames), on_white),
        "animated inset.webp": (
            encode(inset, "WEBP", lossless=True, **more_frames),
            Image.composite(image, white, inset),
        ),
        "lossy.webp": (encode(image, "WEBP", quality=97), image),
        "phone.heic": (encode(image, "HEIF", quality=97), image),
        "web.avif": (encode(image, "AVIF", quality=97), image),
        "really a png.JPEG": (encode(image, "PNG"), image),
        "no suffix": (jpeg, image),
        "café, [1] *?.JPG": (jpeg, image),
    }
    return {name: (data, clean.convert("RGB")) for name, (data, clean) in found.items()}
