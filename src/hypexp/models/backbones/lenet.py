"""A LeNet for any image size."""

import math

from torch import nn

from hypexp import register

CHANNELS = (16, 32)
HIDDEN = 128
KERNEL = 5
LARGEST_GRID = 5


class LeNet(nn.Sequential):
    def __init__(self, in_channels: int, size: int) -> None:
        # Two unpadded convolutions would leave little or nothing of an image smaller than MNIST's.
        padding = 0 if size >= 28 else KERNEL // 2
        layers: list[nn.Module] = []
        for channels in CHANNELS:
            # Pooling commutes with ReLU, and leaves it a quarter of the work.
            layers += [
                nn.Conv2d(in_channels, channels, KERNEL, padding=padding),
                nn.MaxPool2d(2, ceil_mode=True),
                nn.ReLU(),
            ]
            in_channels, size = channels, math.ceil((size + 2 * padding - KERNEL + 1) / 2)
        if size > LARGEST_GRID:
            size = LARGEST_GRID
            layers.append(nn.AdaptiveAvgPool2d(size))
        super().__init__(*layers, nn.Flatten(), nn.Linear(in_channels * size**2, HIDDEN), nn.ReLU())


@register.backbone("lenet", "LeNet", channels_last=True)
def lenet(channels: int, size: int) -> nn.Module:
    return LeNet(channels, size)
