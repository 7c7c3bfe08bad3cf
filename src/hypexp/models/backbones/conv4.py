"""The four-block network of the literature on few-shot learning (Vinyals et al., 2016)."""

from itertools import pairwise
from typing import Annotated

from torch import nn

from hypexp import register
from hypexp.checks import Count

WIDTH = 64


@register.backbone("conv4", "four-block network", channels_last=True)
def conv4(
    channels: int,
    last_width: Annotated[
        Count, "The number of channels in conv4's last block, and so of its features."
    ] = WIDTH,
) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((channels, WIDTH, WIDTH, WIDTH, last_width)):
        # Pooling commutes with ReLU, and leaves it a quarter of the work.
        layers += [
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())
