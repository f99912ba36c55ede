"""From a file to the pixels that an export takes, with Pillow alone."""

import numpy as np
from PIL import Image, ImageOps


def framed(path, framing, channels=3):
    """A batch of one picture. `framing` is from the export's metadata."""
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB" if channels == 3 else "L")
    (height, width), method = framing["shape"], Image.Resampling[framing["interpolation"].upper()]
    if framing["mode"] == "crop":
        scale = max(
            int(side / framing["crop_fraction"]) / own for side, own in zip((width, height), picture.size, strict=True)
        )
        picture = picture.resize([int(own * scale + 1e-6) for own in picture.size], method)
        left, top = round((picture.width - width) / 2), round((picture.height - height) / 2)
        picture = picture.crop((left, top, left + width, top + height))
    elif framing["mode"] == "fit":
        picture = ImageOps.pad(picture, (width, height), method)
    return np.asarray(picture.resize((width, height), method)).reshape(1, height, width, channels)
