"""CutMix (Yun et al., 2019), with a mask in place of slices, whose bounds the host would have to know."""

from typing import Annotated

import torch
from torch import Tensor

from hypexp import register
from hypexp.checks import Positive
from hypexp.data.images.augmentations.mixup import MixupAlpha, draw_share, mix_labels, mixup

CutMixAlpha = Annotated[
    Positive,
    "CutMix pastes in a box whose share of the image is drawn from Beta(α, α), and this is α. At 1, every "
    "share is equally likely.",
]


@register.augmentation("cutmix", "CutMix")
def cutmix(
    pixels: Tensor, labels: Tensor, num_classes: int, cutmix_alpha: CutMixAlpha = 1.0
) -> tuple[Tensor, Tensor]:
    size = pixels.shape[-1]
    half_side = (draw_share(cutmix_alpha, pixels).sqrt() * size / 2).floor()
    offsets = torch.arange(size, device=pixels.device) - torch.randint(size, (2, 1), device=pixels.device)
    rows, columns = (-half_side <= offsets) & (offsets < half_side)
    box = rows[:, None] & columns
    # The labels follow the part of the box that lies inside the image.
    share = box.to(pixels.dtype).mean()
    return torch.where(box, pixels.roll(1, 0), pixels), mix_labels(labels, num_classes, share)


@register.augmentation("mixup_or_cutmix", "Mixup or CutMix")
def mixup_or_cutmix(
    pixels: Tensor,
    labels: Tensor,
    num_classes: int,
    mixup_alpha: MixupAlpha = 0.2,
    cutmix_alpha: CutMixAlpha = 1.0,
) -> tuple[Tensor, Tensor]:
    """Apply Mixup or CutMix, by the toss of a coin.

    Both are computed, since a branch on the coin would wait for the device.
    """
    blended = mixup(pixels, labels, num_classes, mixup_alpha)
    pasted = cutmix(pixels, labels, num_classes, cutmix_alpha)
    coin = torch.rand((), device=pixels.device) < 0.5
    return torch.where(coin, blended[0], pasted[0]), torch.where(coin, blended[1], pasted[1])
