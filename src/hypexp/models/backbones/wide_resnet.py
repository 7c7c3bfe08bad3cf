"""The pre-activation WideResNet (Zagoruyko and Komodakis, 2016), without dropout."""

import re

from torch import Tensor, nn

from hypexp import register

STEM_WIDTH = 16


class WideBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(in_channels), nn.ReLU(inplace=True))
        self.branch = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False),
        )
        reshapes = stride != 1 or in_channels != out_channels
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1, stride, bias=False) if reshapes else None

    def forward(self, inputs: Tensor) -> Tensor:
        activated = self.activate(inputs)
        return self.branch(activated) + (inputs if self.shortcut is None else self.shortcut(activated))


class WideResNet(nn.Sequential):
    def __init__(self, in_channels: int, depth: int, widening: int) -> None:
        width = STEM_WIDTH
        layers: list[nn.Module] = [nn.Conv2d(in_channels, width, 3, padding=1, bias=False)]
        for stage in range(3):
            stage_width = STEM_WIDTH * widening * 2**stage
            for block in range((depth - 4) // 6):
                layers.append(WideBlock(width, stage_width, stride=2 if stage > 0 and block == 0 else 1))
                width = stage_width
        super().__init__(
            *layers, nn.BatchNorm2d(width), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")


def _is_named_so(name: str) -> bool:
    match = re.fullmatch(r"wrn_(\d+)_[1-9]\d*", name)
    return match is not None and int(match[1]) >= 10 and int(match[1]) % 6 == 4


@register.backbone(
    "wrn_40_2 (or any depth 6n + 4 and width)", "WideResNet", matches=_is_named_so, channels_last=True
)
def wide_resnet(name: str, channels: int) -> nn.Module:
    _, depth, widening = name.split("_")
    return WideResNet(channels, int(depth), int(widening))
