"""What a model needs done to a picture. Models record it; the data package carries it out."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Framing:
    """How a picture of any shape becomes the model's input: scale it, then keep its centre."""

    size: int = 224
    crop_fraction: float = 0.875
    interpolation: str = "bilinear"
    width: int | None = None  # For a model that is not square; `size` is then the height.

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.width or self.size

    @property
    def short_side(self) -> int:
        """A short side at which a picture has all the detail that the model gets to see."""
        return max(self.cover)

    @property
    def cover(self) -> list[int]:
        """The height and width that the scaled picture must just cover."""
        return [max(side, int(side / self.crop_fraction)) for side in self.shape]
