"""Finds the settings under which hypexp prepares a picture as pretrained weights' own code does.

That code is shown pictures, and never read, so that a step which hypexp lacks cannot be overlooked.
"""

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from hypexp.config.data import INTERPOLATIONS, RESIZES
from hypexp.config.pretrained import UnknownPreprocessing
from hypexp.data.images.pixels import ImageFormat

# A picture → the model's input, (channels, height, width).
Processor = Callable[[Image.Image], Any]
# The mean difference in grey levels, out of 255. Two libraries' rounding makes up to half a level.
TOLERANCE = 1.0
RAMP = 256


def settings_like(processor: Processor, channels: int, stated: Iterable[float]) -> dict[str, Any]:
    """Return the settings that agree with the processor, or raise `UnknownPreprocessing`.

    `stated` holds the weights' declared means and deviations, which have more digits than can be measured.
    """

    def process(pixels: np.ndarray) -> np.ndarray:
        picture = Image.fromarray(pixels.astype(np.uint8).squeeze())
        return np.asarray(processor(picture), np.float64)

    try:
        black = process(np.zeros((RAMP, RAMP, channels)))
    except (RuntimeError, TypeError, ValueError) as error:
        raise UnknownPreprocessing("fails on a plain picture", {"channels": channels}) from error
    if black.ndim != 3 or len(black) != channels:
        raise UnknownPreprocessing("does not return one image", {"channels": channels})
    size = min(black.shape[1:])
    colours = _colours(process, _centre(black), [*stated])
    if colours is None:
        cause = "changes the colours in a way that no mean and deviation do"
        raise UnknownPreprocessing(cause, {"channels": channels}, size)
    mean, std = (np.reshape(colours[key], (-1, 1, 1)) for key in ("mean", "std"))

    def levels(pixels: np.ndarray) -> np.ndarray:
        normalised = process(pixels)
        return 255 * ((normalised[::-1] if "model.bgr" in colours else normalised) * std + mean)

    geometry = _geometry(levels, size, channels)
    if geometry is None:
        raise UnknownPreprocessing(
            "does something other than resize a picture and crop a square", colours, size
        )
    return colours | geometry


def _centre(image: np.ndarray) -> np.ndarray:
    return image[:, image.shape[1] // 2, image.shape[2] // 2]


def _colours(
    process: Callable[[np.ndarray], np.ndarray], black: np.ndarray, stated: list[float]
) -> dict[str, Any] | None:
    """Measure the normalisation on black and white, and check it, with the channels' order, on a colour."""
    channels = len(black)
    colour = np.array([200, 110, 40][:channels])
    white, coloured = (_centre(process(np.full((RAMP, RAMP, channels), each))) for each in (255, colour))
    if not (white > black).all():
        return None
    std = 1 / (white - black)
    mean = -black * std
    if mean.min() < 0 or mean.max() > 1:
        return None
    seen = 255 * (coloured * std + mean)
    for order, flag in ((slice(None), {}), (slice(None, None, -1), {"model.bgr": True})):
        if np.abs(seen[order] - colour).max() < TOLERANCE:
            exact = {"mean": _as_stated(mean[order], stated), "std": _as_stated(std[order], stated)}
            return {"channels": channels} | exact | flag
    return None


def _as_stated(measured: np.ndarray, stated: list[float]) -> list[float]:
    return [
        next((each for each in stated if math.isclose(each, value, rel_tol=1e-5)), float(f"{value:.6g}"))
        for value in np.abs(measured)  # A mean of zero is measured as −0.
    ]


def _geometry(levels: Callable[[np.ndarray], np.ndarray], size: int, channels: int) -> dict[str, Any] | None:
    """Measure the scale on a ramp, and then find the format that agrees on an oblong of coloured noise."""
    ramp = levels(np.broadcast_to(np.arange(RAMP)[:, None], (RAMP, RAMP, channels)))
    margin = size // 8  # Interpolation bends the ramp at its ends.
    row = ramp[0, ramp.shape[1] // 2, margin : size - margin]
    slope = np.polyfit(np.arange(len(row)), row, 1)[0]
    # Beyond these, it pads the picture, or keeps next to nothing of it.
    if not RAMP / (4 * size) < slope < RAMP / (size - 0.5):
        return None
    nearest = round(RAMP / slope)
    height = nearest + nearest // 3 + 1
    noise = np.random.default_rng(0).integers(64, 192, (height, 2 * height, channels), np.uint8)
    picture, theirs = Image.fromarray(noise.squeeze()), levels(noise)
    if theirs.shape != (channels, size, size):
        return None
    sides = [side for side in (nearest, nearest - 1, nearest + 1) if side >= size]
    for side, interpolation, resize in product(sides, INTERPOLATIONS, RESIZES):
        ours = ImageFormat(size, channels, size / side, resize, interpolation).centre(picture)
        if _difference(ours, theirs) < TOLERANCE:
            return {
                "size": size,
                "crop_fraction": size / side,
                "resize": resize,
                "interpolation": interpolation,
            }
    return None


def _difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the mean difference, allowing for a shift of one pixel.

    A crop that would start between two pixels starts at the first in transformers, and here at the even one.
    """
    inner = ours.shape[-1] - 1
    return min(
        np.abs(ours[:, :inner, :inner] - theirs[:, top : top + inner, left : left + inner]).mean()
        for top, left in product((0, 1), repeat=2)
    )
