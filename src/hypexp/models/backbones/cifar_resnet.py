"""The ResNet of depth 6n + 2 (He et al., 2016), which is also the Poincaré ResNet's Euclidean twin."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from hypexp import register
from hypexp.config.model import ResNetDepth, StageWidths, is_resnet_depth
from hypexp.kernels.pointwise import SafeConv2d
from hypexp.models.backbones.backbone import Backbone

HE_WIDTHS = (16, 32, 64)


class Block(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
        )
        reshapes = stride != 1 or in_channels != out_channels
        self.shortcut = SafeConv2d(in_channels, out_channels, 1, stride) if reshapes else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        return F.relu(self.branch(inputs) + self.shortcut(inputs), inplace=True)


class CifarResNet(nn.Sequential):
    def __init__(self, in_channels: int, widths: Sequence[int], depth: int, stem: str = "cifar") -> None:
        size, stride = (7, 2) if stem == "imagenet" else (3, 1)
        width = widths[0]
        layers: list[nn.Module] = [
            nn.Conv2d(in_channels, width, size, stride, padding=size // 2, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        ]
        if stem == "imagenet":
            layers.append(nn.MaxPool2d(3, 2, padding=1))
        for stage, stage_width in enumerate(widths):
            for block in range((depth - 2) // 6):
                layers.append(Block(width, stage_width, stride=2 if stage > 0 and block == 0 else 1))
                width = stage_width
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _is_named_so(name: str) -> bool:
    depth = name.removeprefix("resnet")
    return name != depth and depth.isdecimal() and is_resnet_depth(int(depth))


@register.backbone("resnet20 (or any depth 6n + 2)", "CIFAR ResNet", matches=_is_named_so, channels_last=True)
def cifar_resnet(name: str, channels: int, stem: str) -> nn.Module:
    return CifarResNet(channels, HE_WIDTHS, int(name.removeprefix("resnet")), stem)


@register.network("twin", "the Poincaré ResNet's Euclidean twin")
def twin(
    channels: int,
    head: Callable[[nn.Module], nn.Module],
    stem: str,
    embedding_dim: int | None,
    widths: StageWidths = (8, 16, 32),
    depth: ResNetDepth = 20,
) -> tuple[nn.Module, nn.Module]:
    body = Backbone(CifarResNet(channels, widths, depth, stem), widths[-1], embedding_dim, freeze=False)
    return body, head(body)
