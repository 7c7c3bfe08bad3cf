"""Scales 16-bit pixels to 8 bits, by a range that is the same for all the images of a run."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from hypexp.errors import UserError

FULL_DEPTH = 16
# The key, in a picture's `info`, of the DeepPixels that it was made from.
DEEP = "deep_pixels"
COLOUR_LIMIT = "only the upper 8 bits of a 16-bit colour image can be read"


@dataclass(frozen=True)
class DeepPixels:
    """The pixels of a 16-bit file, which does not say how many of those bits are in use."""

    values: Image.Image | None  # None for colour, of which Pillow drops the lower 8 bits
    white_is_zero: bool = False
    name: str = "The image"

    def in_8_bits(self, bit_depth: int) -> Image.Image:
        grey = (np.asarray(self.values) >> (bit_depth - 8)).astype(np.uint8)
        return Image.fromarray(255 - grey if self.white_is_zero else grey)


def highest_value(picture: Image.Image) -> int:
    """Return the highest value in the 16-bit file behind a picture."""
    values = picture.info[DEEP].values
    return int(np.asarray(picture).max()) << 8 if values is None else int(np.asarray(values).max())


def at_bit_depth(picture: Image.Image, bit_depth: int) -> Image.Image:
    """Return a 16-bit picture with 2^bit_depth - 1 as its white, and any other picture as it is."""
    deep = picture.info.get(DEEP)
    if deep is None or bit_depth == FULL_DEPTH:
        return picture
    if deep.values is None:
        raise UserError(
            f"{deep.name} cannot be scaled from {bit_depth} bits: {COLOUR_LIMIT}. Save it with 8 bits."
        )
    highest = highest_value(picture)
    if highest.bit_length() > bit_depth:
        raise UserError(
            f"{deep.name} has the pixel value {highest:,}, which does not fit in the run's {bit_depth} bits. "
            f"Leave it out, or train with dataset.bit_depth={highest.bit_length()}"
        )
    return deep.in_8_bits(bit_depth)


def exact_pixels(picture: Image.Image) -> np.ndarray:
    """Return the pixels that tell a picture from others: all 16 bits, unless they only repeat the upper 8."""
    deep = picture.info.get(DEEP)
    if deep is None or deep.values is None or not (np.asarray(deep.values) % 257).any():
        return np.asarray(picture)
    return np.asarray(deep.values)
