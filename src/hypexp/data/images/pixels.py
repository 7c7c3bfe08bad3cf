"""Turns a picture of any size into the square of uint8 pixels that a model sees."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from hypexp.data.images.bit_depth import FULL_DEPTH, at_bit_depth


@dataclass(frozen=True)
class ImageFormat:
    size: int
    channels: int
    crop_fraction: float = 1.0
    resize: str = "crop"  # or "stretch", which makes the whole picture square first
    interpolation: str = "bilinear"
    bit_depth: int = FULL_DEPTH  # that 16-bit images use

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.size, self.size

    def smallest(self) -> "ImageFormat":
        """Return the cheapest format that fails on the same pictures, with which to check them."""
        return ImageFormat(1, 1, bit_depth=self.bit_depth)

    def centre(self, image: Image.Image) -> np.ndarray:
        """Resize the shorter side, then crop the centre: torchvision's Resize and CenterCrop in one pass."""
        image = at_bit_depth(image, self.bit_depth)
        side, shorter = round(self.size / self.crop_fraction), min(image.size)
        edges = []
        for length in image.size:
            resized = side if self.resize == "stretch" else side * length // shorter
            start = round((resized - self.size) / 2)
            edges.append((start * length / resized, (start + self.size) * length / resized))
        (left, right), (top, bottom) = edges
        resampling = Image.Resampling[self.interpolation.upper()]
        square = image.resize((self.size, self.size), resampling, (left, top, right, bottom))
        pixels = np.asarray(square.convert("L" if self.channels == 1 else "RGB"))
        return pixels.reshape(self.size, self.size, self.channels).transpose(2, 0, 1)
