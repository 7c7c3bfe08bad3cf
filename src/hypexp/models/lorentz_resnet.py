"""The fully Lorentz ResNet (HCNN; Bdeir, Schwethelm and Landwehr, 2024), and its Euclidean twin."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from hypexp import register
from hypexp.checks import require
from hypexp.kernels.pointwise import SafeConv2d
from hypexp.models.backbones.backbone import Backbone
from hypexp.nn.curvature import Curvature
from hypexp.nn.lorentz import LorentzConv2d, LorentzMeanPool2d
from hypexp.nn.lorentz_norm import LorentzBatchNorm2d

# (in_channels, out_channels, kernel_size, stride) → a convolution and its norm.
# Its forward pass also adds a shortcut if one is given, and applies ReLU if asked.
ConvNorm = Callable[[int, int, int, int], nn.Module]

RESNET18_WIDTHS = (64, 128, 256, 512)
# The authors step each norm's β at a fifth of the rate.
BIAS_LR_FACTOR = 0.2


class _EuclideanConvNorm(nn.Sequential):
    def forward(self, input: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        output = super().forward(input)
        if shortcut is not None:
            output = output + shortcut
        return output.relu_() if relu else output


class _LorentzConvNorm(nn.Sequential):
    def forward(self, input: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        convolution, norm = self
        return norm(convolution(input), shortcut, relu)


class _Block(nn.Module):
    def __init__(self, conv_norm: ConvNorm, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.first = conv_norm(in_channels, out_channels, 3, stride)
        self.second = conv_norm(out_channels, out_channels, 3, 1)
        reshapes = stride != 1 or in_channels != out_channels
        self.shortcut = conv_norm(in_channels, out_channels, 1, stride) if reshapes else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.second(self.first(inputs, relu=True), self.shortcut(inputs), relu=True)


def _resnet(
    conv_norm: ConvNorm, pool: nn.Module, channels: int, widths: Sequence[int], depth: int, stem: str
) -> Backbone:
    require(
        min(widths, default=0) >= 1,
        f"model.widths must be numbers from 1 up, one a stage, not {list(widths)}.",
    )
    blocks, rest = divmod(depth - 2, 2 * len(widths))
    require(
        blocks >= 1 and not rest,
        f"With {len(widths)} stages, model.depth must be {2 * len(widths)}n + 2, not {depth}. "
        "A small shape is model.depth=20 'model.widths=[16,32,64]'.",
    )
    width = widths[0]
    size, stride = (7, 2) if stem == "imagenet" else (3, 1)
    layers = [conv_norm(channels, width, size, stride), nn.ReLU()]
    if stem == "imagenet":
        layers.append(nn.MaxPool2d(3, 2, padding=1))
    for stage, stage_width in enumerate(widths):
        for block in range(blocks):
            layers.append(_Block(conv_norm, width, stage_width, stride=2 if stage > 0 and block == 0 else 1))
            width = stage_width
    return Backbone(nn.Sequential(*layers, pool), width, None, freeze=False)


def _lorentz(in_channels: int, out_channels: int, size: int, stride: int, c: Curvature) -> nn.Module:
    convolution = LorentzConv2d(in_channels, out_channels, size, stride, size // 2, c=c)
    norm = LorentzBatchNorm2d(out_channels, c=c)
    vars(norm)["lr_factors"] = {"bias": BIAS_LR_FACTOR}
    return _LorentzConvNorm(convolution, norm)


def _euclidean(in_channels: int, out_channels: int, size: int, stride: int) -> nn.Module:
    convolution = SafeConv2d(in_channels, out_channels, size, stride, size // 2, bias=False)
    bound = (2 / (in_channels * size**2)) ** 0.5
    nn.init.uniform_(convolution.weight, -bound, bound)
    if size == 1:  # Checkpoints number a shortcut's layers from 1.
        return _EuclideanConvNorm(nn.Identity(), convolution, nn.BatchNorm2d(out_channels))
    return _EuclideanConvNorm(convolution, nn.BatchNorm2d(out_channels))


def _recipe(head: str) -> dict[str, Any]:
    return {"model.head": head, "model.embedding_dim": None, "backbone": None}


@register.network("lorentz_resnet", "Lorentz ResNet", recipe=_recipe("lorentz"))
def lorentz_resnet(
    channels: int,
    curvature: Curvature,
    head: Callable[[nn.Module], nn.Module],
    stem: str,
    widths: tuple[int, ...] = RESNET18_WIDTHS,
    depth: int = 18,
) -> tuple[nn.Module, nn.Module]:
    """Build the body and head. The normalised pixels are the space parts of the first points."""
    pool = LorentzMeanPool2d(c=curvature)
    body = _resnet(partial(_lorentz, c=curvature), pool, channels, widths, depth, stem)
    return body, head(body)


@register.network("lorentz_twin", "the Lorentz ResNet's Euclidean twin", recipe=_recipe("linear"))
def lorentz_twin(
    channels: int,
    head: Callable[[nn.Module], nn.Module],
    stem: str,
    widths: tuple[int, ...] = RESNET18_WIDTHS,
    depth: int = 18,
) -> tuple[nn.Module, nn.Module]:
    pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    body = _resnet(_euclidean, pool, channels, widths, depth, stem)
    return body, head(body)
