"""The layers of fully Lorentz networks (Bdeir, Schwethelm and Landwehr, 2024), under plain autograd.

They pass each pixel's space part x; its time part is √(1/c + ‖x‖²). ReLU and sums act on x as in a flat
network. Channels last is the fast layout: a feature map is then a matrix with a row for each pixel.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.common_types import _size_2_t

from hypexp.geometry import hyperboloid
from hypexp.geometry.elementary import at_least_float32
from hypexp.kernels.pointwise import without_pointwise_stride
from hypexp.nn.curvature import Curvature, as_curvature


def as_rows(maps: Tensor) -> Tensor:
    """Reshape (batch, channels, height, width) to a row for each pixel, in float32 or better."""
    return at_least_float32(maps).movedim(1, -1).flatten(0, 2)


def as_maps(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.shape[0], *like.shape[2:], rows.shape[1]).movedim(-1, 1)


class _SquaredNorms(torch.autograd.Function):
    """Each row's squared norm, in one pass each way. `square().sum()` takes several backward."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return torch.linalg.vector_norm(rows, dim=1, keepdim=True).square()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * grad)


def squared_norms(rows: Tensor) -> Tensor:
    """Return the squared norms (pixels, 1) of rows (pixels, channels)."""
    return _SquaredNorms.apply(rows)


class LorentzConv2d(nn.Conv2d):
    """A linear map of each patch's point: y = conv(x) + `time_weight`·p₀, with p₀ = √(1/c + Σ‖x‖²).

    Zero padding is the origin.
    """

    reference_only = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _size_2_t,
        stride: _size_2_t = 1,
        padding: _size_2_t | str = 0,
        dilation: _size_2_t = 1,
        *,
        bias: bool = True,
        c: float | Curvature = 1.0,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=bias)
        self.curvature = as_curvature(c)
        self.time_weight = nn.Parameter(torch.empty(out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (2 / self.weight[0].numel()) ** 0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        input, stride, padding = without_pointwise_stride(input, self.weight, self.stride, self.padding)
        linear = F.conv2d(input, self.weight, self.bias, stride, padding, self.dilation)
        with torch.autocast(input.device.type, enabled=False):
            squares = as_maps(squared_norms(as_rows(input)), input)
            box = squares.new_ones(1, 1, *self.kernel_size)
            patch_squares = F.conv2d(squares, box, None, stride, padding, self.dilation)
            time = (patch_squares + 1 / self.curvature()).sqrt()
            return as_maps(torch.addmm(as_rows(linear), as_rows(time), self.time_weight[None]), linear)


class LorentzMeanPool2d(nn.Module):
    """Pools (batch, channels, height, width) to (batch, channels), the midpoint of each image's pixels.

    It is given as a tangent vector at the origin, which is what `LorentzHead` takes.
    """

    def __init__(self, *, c: float | Curvature = 1.0) -> None:
        super().__init__()
        self.curvature = as_curvature(c)

    def forward(self, input: Tensor) -> Tensor:
        c = self.curvature()
        points = c.sqrt() * at_least_float32(input).flatten(2).permute(2, 0, 1)
        # The hyperboloid's tangent vectors are twice as long as the ball's.
        return 2 * hyperboloid.logmap0(hyperboloid.midpoint(points), c)
