"""Each public layer, in a model small enough to be checked on every pass and in every precision."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from hypexp.models.backbones.airbench import Activation
from hypexp.models.verify import Disagreement, Pass, measure_kernels
from hypexp.nn import (
    Curvature,
    GaneaHead,
    HNNPPHead,
    LorentzBatchNorm2d,
    LorentzConv2d,
    LorentzHead,
    PoincareBatchNorm2d,
    PoincareConv2d,
    PoincareLinear,
    PoincareResidualBlock,
)

PASSES = (
    *(Pass("training", precision) for precision in ("float32", "bfloat16", "float16", "float64")),
    Pass("evaluation"),
    Pass("attack"),
)
# None is a multiple of a vector's or a tile's size, so that every kernel works through a remainder.
IMAGES, SIZE, WIDTH, WIDE, CLASSES = 7, 9, 12, 20, 10


def _pooled(head: nn.Module) -> nn.Module:
    return nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten(), head)


def _wide_block(c: Curvature) -> nn.Module:
    """Return a block on channels-last maps, which on the CPU has kernels and a convolution of its own."""
    first = nn.Conv2d(WIDTH, WIDE, 3).to(memory_format=torch.channels_last)
    return nn.Sequential(first, PoincareResidualBlock(WIDE, WIDE, c=c, norm="tangent"))


class _ResidualNorm(LorentzBatchNorm2d):
    def forward(self, input: Tensor, *_: Any) -> Tensor:
        """Run the norm alone, and then with a shortcut and ReLU."""
        return super().forward(super().forward(input), input, relu=True)


OPERATIONS: dict[str, Callable[[Curvature], nn.Module]] = {
    "convolution": lambda c: PoincareConv2d(WIDTH, WIDTH, 3, padding=1, c=c),
    "linear": lambda c: _pooled(PoincareLinear(WIDTH, CLASSES, c=c)),
    "midpoint norm": lambda c: PoincareBatchNorm2d(WIDTH, c=c),
    "Fréchet norm": lambda c: PoincareBatchNorm2d(WIDTH, c=c, method="frechet"),
    "residual block": lambda c: PoincareResidualBlock(WIDTH, WIDTH, stride=2, c=c),
    "tangent norm": lambda c: PoincareResidualBlock(WIDTH, WIDTH, stride=2, c=c, norm="tangent"),
    "wide block": _wide_block,
    "Lorentz convolution": lambda c: LorentzConv2d(WIDTH, WIDTH, 3, padding=1, c=c),
    "Lorentz norm": lambda c: _ResidualNorm(WIDTH, c=c),
    "pool, norm, GELU": lambda c: Activation(WIDTH, pool=True, gain=0.5),
    "Ganea head": lambda c: _pooled(GaneaHead(WIDTH, CLASSES, c, 3.0, riemannian_gradient=True)),
    "HNN++ head": lambda c: _pooled(HNNPPHead(WIDTH, CLASSES, c)),
    "Lorentz head": lambda c: _pooled(LorentzHead(WIDTH, CLASSES, c)),
}


def measure_operation(name: str, path: Pass, device: torch.device) -> list[Disagreement]:
    layer = OPERATIONS[name](Curvature(0.3, learnable=True))
    with torch.no_grad():
        for parameter in layer.parameters():  # Biases start at zero, which would hide their terms.
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    # The ordinary convolution makes the layer's input need a gradient, and gives it autocast's precision.
    model = nn.Sequential(nn.Conv2d(3, WIDTH, 1), layer).to(device)
    return measure_kernels(model, torch.randn(IMAGES, 3, SIZE, SIZE, device=device), [path])
