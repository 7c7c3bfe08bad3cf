"""A plugin with networks that only the ablations in docs/fast-recipe.md need."""

from collections.abc import Callable

import torch
from torch import nn

from hypexp import register
from hypexp.data.interface import DataInfo
from hypexp.kernels.poincare.arguments import tangent_unit
from hypexp.models.backbones.airbench import WIDTHS, Airbench
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.classifier import Classifier
from hypexp.models.lorentz_resnet import lorentz_resnet
from hypexp.models.poincare_resnet import PoincareResNet
from hypexp.models.whitening import WhiteningStem
from hypexp.nn.curvature import Curvature


@register.backbone("unwhitened_airbench", channels_last=True)
def unwhitened_airbench(channels: int, size: int, widths: tuple[int, ...] = WIDTHS) -> nn.Module:
    """Return airbench with a stem that only copies each patch's pixels, with both signs."""
    network = Airbench(channels, size, widths)
    network.stem.fitted.fill_(True)
    return network


@register.backbone("random_airbench", channels_last=True)
def random_airbench(channels: int, size: int, widths: tuple[int, ...] = WIDTHS) -> nn.Module:
    """Return airbench with no filter that starts as the identity."""
    network = Airbench(channels, size, widths)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
    return network


class _Whitened(nn.Sequential):
    """Airbench's stem and activation, padded back to the image's size."""

    def __init__(self, channels: int, size: int, gain: float = 1.0) -> None:
        stem = WhiteningStem(channels, size)
        super().__init__(stem, nn.GELU(), nn.ZeroPad2d((0, 1, 0, 1)))
        self.out_channels, self.gain = stem.out_channels, gain

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.gain * super().forward(input)


@register.network("whitened_poincare")
def whitened_poincare(
    info: DataInfo, c: float, temperature: float, widths: tuple[int, ...] = (8, 16, 32), depth: int = 20
) -> Classifier:
    stem = _Whitened(info.channels, info.size, tangent_unit(24))
    model = PoincareResNet(
        len(info.classes), widths, depth, in_channels=stem.out_channels, c=c, norm="tangent",
        mean=info.mean, std=info.std, temperature=temperature,
    )  # fmt: skip
    model.backbone = nn.Sequential(stem, model.backbone)
    return model


@register.network("whitened_lorentz")
def whitened_lorentz(
    channels: int,
    size: int,
    curvature: Curvature,
    head: Callable[[nn.Module], nn.Module],
    widths: tuple[int, ...] = (8, 16, 32),
    depth: int = 20,
) -> tuple[nn.Module, nn.Module]:
    stem = _Whitened(channels, size)
    body, last = lorentz_resnet(stem.out_channels, curvature, head, "cifar", widths, depth)
    assert isinstance(body, Backbone)
    body.network = nn.Sequential(stem, body.network)
    return body, last
