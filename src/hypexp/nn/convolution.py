"""The fully connected layer of Hyperbolic Neural Networks++, and the convolution that is built on it."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.common_types import _size_2_t

from hypexp import checks
from hypexp.errors import UserError
from hypexp.geometry.hyperboloid import DEFAULT_MAX_THETA
from hypexp.nn.curvature import Curvature
from hypexp.nn.poincare import ConvolutionStage, PoincareModule

Init = Literal["orthogonal", "identity"]
INITS = get_args(Init)


class Hyperplanes(PoincareModule):
    """Each output channel is a scaled distance to a hyperplane, which lies `bias[k]` along `weight[k]`."""

    stride: tuple[int, ...] = (1, 1)
    zero_padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)

    def __init__(
        self,
        shape: tuple[int, ...],
        bias: bool,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
        c: float | Curvature,
        max_theta: float,
        init: str,
    ) -> None:
        super().__init__(c, max_theta)
        checks.one_of("init", init, INITS)
        checks.require(min(shape) >= 1, f"Channel counts and kernel sizes must be 1 or more, not {shape}.")
        self.init = init
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(shape[0])) if bias else None
        self.reset_parameters()
        self.to(device=device, dtype=dtype)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Give the filters the norm ½, which keeps a vector's length: orthogonal ones, or the paper's ½·I."""
        rows = torch.eye(*self.weight.flatten(1).shape)
        if self.init == "orthogonal":
            rows = F.normalize(nn.init.orthogonal_(rows))
        self.weight.copy_(rows.view(self.weight.shape) / 2)
        if self.bias is not None:
            self.bias.zero_()

    def stage(self) -> ConvolutionStage:
        """Return this layer as a stage of the fused operation."""
        filters = self.weight if self.weight.dim() == 4 else self.weight[:, :, None, None]
        return ConvolutionStage(filters, self.bias, self.stride, self.zero_padding, self.dilation)


class PoincareLinear(Hyperplanes):
    """The Poincaré fully connected layer, on tangent vectors (…, `in_features`)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        c: float | Curvature = 1.0,
        max_theta: float = DEFAULT_MAX_THETA,
        init: str = "orthogonal",
    ) -> None:
        super().__init__((out_features, in_features), bias, device, dtype, c, max_theta, init)
        self.in_features, self.out_features = in_features, out_features

    def forward(self, input: Tensor) -> Tensor:
        self._check_input(input, self.in_features, (input.dim(),), axis=-1)
        output = self._run(input.reshape(-1, self.in_features, 1, 1), self.stage())
        return output.reshape(*input.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"


class PoincareConv2d(Hyperplanes):
    """The Poincaré convolution: each patch is β-concatenated, then passed through a fully connected layer."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _size_2_t,
        stride: _size_2_t = 1,
        padding: _size_2_t | str = 0,
        dilation: _size_2_t = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        c: float | Curvature = 1.0,
        max_theta: float = DEFAULT_MAX_THETA,
        init: str = "orthogonal",
    ) -> None:
        checks.require(groups == 1, f"groups must be 1, not {groups}: a pixel's channels are one point.")
        # torch's own layer checks these arguments and spells them out.
        plain = nn.Conv2d(1, 1, kernel_size, stride, padding, dilation, 1, False, padding_mode, "meta")  # type: ignore[arg-type]
        shape = (out_channels, in_channels, *plain.kernel_size)
        super().__init__(shape, bias, device, dtype, c, max_theta, init)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, plain.kernel_size
        self.stride, self.padding, self.dilation = plain.stride, plain.padding, plain.dilation
        self.padding_mode = padding_mode
        left, right, top, bottom = self._margins = plain._reversed_padding_repeated_twice
        self._pads_first = padding_mode != "zeros" or left != right or top != bottom
        self.zero_padding = (0, 0) if self._pads_first else (top, left)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input(input, self.in_channels, (3, 4), axis=-3)
        images = input if input.dim() == 4 else input[None]
        if self._pads_first:
            images = F.pad(
                images, self._margins, "constant" if self.padding_mode == "zeros" else self.padding_mode
            )
        for side, size, pad, dilation in zip(
            images.shape[2:], self.kernel_size, self.zero_padding, self.dilation, strict=True
        ):
            if side + 2 * pad <= dilation * (size - 1):
                raise UserError(
                    f"The kernel {self.kernel_size} is larger than the input {tuple(input.shape)}."
                )
        output = self._run(images, self.stage())
        return output if input.dim() == 4 else output[0]

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}, "
            f"padding={self.padding}"
        )
