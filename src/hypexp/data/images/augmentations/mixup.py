"""Mixup (Zhang et al., 2018). As in torchvision, a batch is mixed with itself, moved by one place."""

from typing import Annotated

import torch
from torch import Tensor

from hypexp import register
from hypexp.checks import Positive

MixupAlpha = Annotated[
    Positive,
    "Mixup blends two images by a share drawn from Beta(α, α), and this is α. A larger one blends more "
    "evenly.",
]


@register.augmentation("mixup", "Mixup")
def mixup(
    pixels: Tensor, labels: Tensor, num_classes: int, mixup_alpha: MixupAlpha = 0.2
) -> tuple[Tensor, Tensor]:
    share = draw_share(mixup_alpha, pixels)
    return pixels.lerp(pixels.roll(1, 0), share), mix_labels(labels, num_classes, share)


def draw_share(alpha: float, like: Tensor) -> Tensor:
    """Return one draw from Beta(α, α), made on the device. Validating the arguments would wait for it."""
    concentration = like.new_full((), alpha)
    return torch.distributions.Beta(concentration, concentration, validate_args=False).sample()


def mix_labels(labels: Tensor, num_classes: int, share: Tensor) -> Tensor:
    """Return each image's class probabilities, with that share of the image before it."""
    if labels.dim() == 1:
        labels = (labels[:, None] == torch.arange(num_classes, device=labels.device)).to(share.dtype)
    return labels.lerp(labels.roll(1, 0), share)
