"""The layers of fully Lorentz networks (Bdeir, Schwethelm and Landwehr, 2024).

They pass each pixel's space part x; its time part is √(1/c + ‖x‖²). ReLU and sums act on x as in a flat
network. Channels last is the fast layout: a feature map is then a matrix with a row for each pixel.
"""

import torch
from torch import Tensor, nn
from torch.nn.common_types import _size_2_t

from hypexp import checks
from hypexp.geometry import hyperboloid
from hypexp.geometry.elementary import at_least_float32
from hypexp.kernels.lorentz.operation import lorentz_convolution
from hypexp.kernels.lorentz.plain import Filters, Windows
from hypexp.nn.curvature import Curvature, as_curvature


class LorentzConv2d(nn.Conv2d):
    """A linear map of each patch's point: y = conv(x) + `time_weight`·p₀, with p₀ = √(1/c + Σ‖x‖²).

    Zero padding is the origin.
    """

    has_cpu_kernels = True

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

    @property
    def reference_only(self) -> bool:
        """Whether this layer's device lacks a fast backend for it."""
        return not self.weight.is_cpu

    def forward(self, input: Tensor) -> Tensor:
        checks.require(
            input.dim() == 4 and input.shape[1] == self.in_channels,
            f"LorentzConv2d takes 4 axes, with {self.in_channels} channels on axis 1.",
        )
        device, convolution_dtype = input.device.type, torch.promote_types(input.dtype, self.weight.dtype)
        dtype = torch.promote_types(convolution_dtype, torch.float32)
        if torch.is_autocast_enabled(device) and dtype != torch.float64:
            convolution_dtype = torch.get_autocast_dtype(device)
        filters = Filters(self.weight, self.bias, self.time_weight.to(dtype), convolution_dtype)
        windows = Windows(self.stride, self.padding, self.dilation)
        return lorentz_convolution(input.to(dtype), self.curvature(), filters, windows)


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
