"""What a model needs done to a picture. Models record it; the data package carries it out."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_resnet.errors import InputError, require_choice, require_count

MODES = ("crop", "fit", "stretch")
MAX_IMAGE_SIZE = 4096
MOST_ASPECT = 16  # Of a shape that is chosen for the data.
MOST_STRETCH = 2.5  # Where more than a tenth of the pictures would be distorted further, they are padded instead.
STRIDE = 32

Shape = tuple[int, int]  # (height, width)
PixelRange = tuple[float, float]
ImageSize = int | str | Sequence[int]


@dataclasses.dataclass(frozen=True)
class Framing:
    """How a picture of any shape becomes the model's input.

    "crop" scales it and keeps its centre, "fit" scales all of it and pads, and "stretch" scales each side by itself.
    """

    size: int = 224
    crop_fraction: float = 0.875
    interpolation: str = "bilinear"
    width: int | None = None  # For a model that is not square; `size` is then the height.
    mode: str = "crop"
    pixel_range: PixelRange | None = None  # The values that become 0 and 255, in pictures of more than 8 bits.
    # A larger size at which the weights' publisher tests them, and the crop fraction that goes with it.
    test_crop: tuple[float, ...] | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        for name in ("pixel_range", "test_crop"):
            if pair := getattr(self, name):  # JSON gives a list.
                object.__setattr__(self, name, tuple(map(float, pair)))

    @property
    def shape(self) -> Shape:
        return self.size, self.width or self.size

    @property
    def short_side(self) -> int:
        """A short side at which a picture has all the detail that the model gets to see."""
        return max(self.cover)

    @property
    def cover(self) -> list[int]:
        """The height and width that the scaled picture must just cover."""
        return [max(side, int(side / self.crop_fraction)) for side in self.shape]

    def at(self, shape: Shape | None) -> "Framing":
        height, width = shape or self.shape
        resized = dataclasses.replace(self, size=height, width=None if width == height else width)
        if self.test_crop and self.mode == "crop" and height == width == self.test_crop[0]:
            return dataclasses.replace(resized, crop_fraction=self.test_crop[1])
        return resized

    def scaled(self, share: float) -> "Framing":
        return self.at((round(self.shape[0] * share), round(self.shape[1] * share)))

    def by(self, mode: str | None) -> "Framing":
        mode = mode or self.mode
        return dataclasses.replace(self, mode=mode, crop_fraction=self.crop_fraction if mode == "crop" else 1.0)

    def within(self, pixel_range: PixelRange | None) -> "Framing":
        return dataclasses.replace(self, pixel_range=pixel_range)

    def __str__(self) -> str:
        how = {"crop": "the centre of each picture, cropped", "fit": "each whole picture, padded"}
        values = ", with values {:g} to {:g} as black to white".format(*self.pixel_range) if self.pixel_range else ""
        return f"{how.get(self.mode, 'each whole picture, stretched')} to {self.shape[0]}x{self.shape[1]}{values}"


def stated_mode(framing: str) -> str | None:
    require_choice("framing", framing, ("auto", *MODES))
    return None if framing == "auto" else framing


def stated_shape(image_size: Any) -> Shape | None:
    """From 224, "224", "192x256" or (192, 256)."""
    if image_size is None:
        return None
    sides = image_size if isinstance(image_size, tuple | list) else [image_size]
    if isinstance(image_size, str):
        sides = [int(side) if side.strip().isdecimal() else side for side in re.split("[xX\u00d7]", image_size)]
    if len(sides) not in (1, 2) or any(isinstance(side, str) for side in sides):
        raise InputError(f"image_size must be like 224, or HEIGHTxWIDTH like 192x256; got {image_size!r}.")
    for side in sides:
        require_count("image_size", side)
        if side > MAX_IMAGE_SIZE:
            raise InputError(f"image_size must be at most {MAX_IMAGE_SIZE}; got {side}.")
    return int(sides[0]), int(sides[-1])


def suitable_shape(sizes: np.ndarray, side: int) -> Shape:
    """About `side` squared pixels, in the proportions of the median of these (height, width)."""
    aspect = float(np.clip(np.exp(np.median(np.log(sizes[:, 1] / sizes[:, 0]))), 1 / MOST_ASPECT, MOST_ASPECT))
    step = STRIDE if side >= 4 * STRIDE else 1
    height, width = (max(1, round(side * math.sqrt(share) / step)) * step for share in (1 / aspect, aspect))
    return (side, side) if height == width else (height, width)


def whole_mode(sizes: np.ndarray, shape: Shape) -> str:
    """Stretching uses every pixel of the frame, so it is chosen unless it would distort many pictures badly."""
    distortions = np.abs(np.log(sizes[:, 1] / sizes[:, 0] * shape[0] / shape[1]))
    return "fit" if np.quantile(distortions, 0.9) > math.log(MOST_STRETCH) else "stretch"
