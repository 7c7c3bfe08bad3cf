"""Shifts and flips on the device, as one gather with no host sync."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hypexp import register

# The image's size over the padding: 2 pixels on MNIST, and 4 on CIFAR or 2 in a short run.
SHIFT, CROP, SMALL_CROP = 14, 8, 16


def _padding(size: int, divisor: int) -> int:
    return max(1, size // divisor)


@register.augmentation("shift", draws=lambda size: [2 * _padding(size, SHIFT) + 1] * 2 + [1])
def shift(pixels: Tensor, draws: Tensor) -> Tensor:
    return _crop(pixels, draws, _padding(pixels.shape[-1], SHIFT))


@register.augmentation(
    "crop_flip", "crop and flip", draws=lambda size: [2 * _padding(size, CROP) + 1] * 2 + [2]
)
def crop_flip(pixels: Tensor, draws: Tensor) -> Tensor:
    return _crop(pixels, draws, _padding(pixels.shape[-1], CROP))


@register.augmentation(
    "shift_flip", "small shift and flip", draws=lambda size: [2 * _padding(size, SMALL_CROP) + 1] * 2 + [2]
)
def shift_flip(pixels: Tensor, draws: Tensor) -> Tensor:
    """Shift half as far as `crop_flip`, which suits short runs, and repeat the edge in place of black."""
    return _crop(pixels, draws, _padding(pixels.shape[-1], SMALL_CROP), "replicate")


def _crop(pixels: Tensor, draws: Tensor, padding: int, fill: str = "constant") -> Tensor:
    """Pad the images and crop them back to their size.

    `draws` is (batch, 3): each crop's top and left in the padded image, and whether it is mirrored.
    """
    padded, (top, left, mirrored) = F.pad(pixels, (padding,) * 4, fill), draws[..., None].unbind(1)
    steps = torch.arange(pixels.shape[-1], device=pixels.device)
    rows, columns = (top + steps) * padded.shape[-1], left + torch.where(mirrored > 0, steps.flip(0), steps)
    index = (rows[:, :, None] + columns[:, None]).flatten(1)
    return padded.flatten(2).gather(2, index[:, None].expand(-1, pixels.shape[1], -1)).view(pixels.shape)
