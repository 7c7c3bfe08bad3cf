"""hypexp's layers again, built from HypLL's with the same parameters. Tangent vectors in and out."""

import math

import torch
from hypll import nn as hnn
from hypll.manifolds.poincare_ball import Curvature, PoincareBall
from hypll.tensors import ManifoldTensor, TangentTensor
from torch import Tensor, nn

from hypexp.models import PoincareResNet
from hypexp.nn import (
    MobiusResidual,
    PoincareBatchNorm2d,
    PoincareConv2d,
    PoincareLinear,
    PoincareResidualBlock,
)
from hypexp.nn.residual import ConvNormReLU

# Where HypLL projects in float64, as a θ: 1e-5 of the radius short of the boundary.
FLOAT64_MAX_THETA = 2 * math.atanh(1 - 1e-5)


class Peer(nn.Module):
    """A copy of one of our layers, or of the whole ResNet, that runs on HypLL.

    Points stay in the ball between layers, as HypLL's users keep them. `pairs` holds each of our parameters
    with its counterpart, which is transposed if it holds filters.
    """

    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        c = (ours.head if isinstance(ours, PoincareResNet) else ours).curvature()
        self.ball = PoincareBall(Curvature(constraining_strategy=lambda value: value))
        self.ball.c.value = nn.Parameter(c.detach().clone(), c.requires_grad)
        self.pairs: list[tuple[Tensor, Tensor]] = []
        self.layers = nn.ModuleList()
        self.run = self._network(ours) if isinstance(ours, PoincareResNet) else self._on_tangents(ours)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.run(*inputs)

    def leaves(self) -> list[Tensor]:
        """Return the tensors to differentiate and to optimise."""
        return [theirs for _, theirs in self.pairs]

    def _exp(self, tangents: Tensor) -> ManifoldTensor:
        return self.ball.expmap(TangentTensor(tangents, manifold=self.ball, man_dim=1))

    def _log(self, points: ManifoldTensor) -> Tensor:
        return self.ball.logmap(None, points).tensor

    def _on_tangents(self, ours: nn.Module):
        layer = self._translate(ours)
        return lambda *inputs: self._log(layer(*map(self._exp, inputs)))

    def _network(self, ours: PoincareResNet):
        layers = [self._translate(layer) for layer in ours.backbone if _has_counterpart(layer)]
        linear, mean, std = self._translate(ours.head.linear), ours.mean, ours.std

        def run(pixels: Tensor) -> Tensor:
            points = self._exp((pixels - mean) / std)
            for layer in layers:
                points = layer(points)
            return self._log(linear(self._exp(self._log(points).mean((2, 3)))))

        return run

    def _translate(self, ours: nn.Module):
        relu = hnn.HReLU(self.ball)
        if isinstance(ours, PoincareResidualBlock):
            first, second = self._translate(ours.first), self._translate(ours.second)
            shortcut = nn.Identity() if ours.shortcut is None else self._translate(ours.shortcut)
            return lambda x: second(first(x), shortcut(x))
        if isinstance(ours, ConvNormReLU):
            conv, norm = self._translate(ours.conv), self._translate(ours.norm)
            return lambda x, y=None: relu(
                norm(conv(x)) if y is None else self.ball.mobius_add(norm(conv(x)), y)
            )
        if isinstance(ours, MobiusResidual):
            return lambda x, y: relu(self.ball.mobius_add(x, y)) if ours.relu else self.ball.mobius_add(x, y)
        if isinstance(ours, nn.MaxPool2d):
            return hnn.HMaxPool2d(ours.kernel_size, self.ball, ours.stride, ours.padding)
        if isinstance(ours, PoincareBatchNorm2d):
            theirs = hnn.HBatchNorm2d(ours.num_features, self.ball, use_midpoint=ours.method == "midpoint")
            theirs.norm.weight, theirs.norm.bias = self._copy(ours.weight), self._copy(ours.bias)
        elif isinstance(ours, PoincareConv2d):
            sizes = (ours.in_channels, ours.out_channels, ours.kernel_size)
            theirs = hnn.HConvolution2d(*sizes, self.ball, stride=ours.stride[0], padding=ours.padding[0])
            theirs.weights.tensor, theirs.bias = self._copy(ours.weight), self._copy(ours.bias)
        else:
            assert isinstance(ours, PoincareLinear)
            theirs = hnn.HLinear(ours.in_features, ours.out_features, self.ball)
            theirs.z.tensor, theirs.bias = self._copy(ours.weight), self._copy(ours.bias)
        self.layers.append(theirs)
        return theirs

    def _copy(self, ours: Tensor) -> nn.Parameter:
        theirs = nn.Parameter(as_theirs(ours.detach()).clone(memory_format=torch.contiguous_format))
        self.pairs.append((ours, theirs))
        return theirs


def as_theirs(parameter: Tensor) -> Tensor:
    return parameter.flatten(1).T if parameter.dim() > 1 else parameter


def _has_counterpart(layer: nn.Module) -> bool:
    """Tell whether HypLL needs a layer for it: caps are its projections, and `_network` does the pooling."""
    return isinstance(layer, ConvNormReLU | PoincareResidualBlock | nn.MaxPool2d)
