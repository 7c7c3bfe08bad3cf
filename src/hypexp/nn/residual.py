"""Möbius residuals, and the block that fuses them with their convolutions and norms."""

from typing import Literal, get_args

from torch import Tensor

from hypexp import checks
from hypexp.errors import UserError
from hypexp.geometry.hyperboloid import DEFAULT_MAX_THETA
from hypexp.nn.batch_norm import PoincareBatchNorm2d
from hypexp.nn.convolution import PoincareConv2d
from hypexp.nn.curvature import Curvature
from hypexp.nn.poincare import PoincareModule
from hypexp.nn.tangent_norm import TangentBatchNorm2d

Norm = Literal["midpoint", "frechet", "tangent"]
NORMS = get_args(Norm)


class MobiusResidual(PoincareModule):
    """log₀(exp₀ `branch` ⊕ exp₀ `shortcut`), then ReLU if asked. Channels are on axis 1."""

    def __init__(
        self, relu: bool = False, *, c: float | Curvature = 1.0, max_theta: float = DEFAULT_MAX_THETA
    ) -> None:
        super().__init__(c, max_theta)
        self.relu = relu

    def forward(self, branch: Tensor, shortcut: Tensor) -> Tensor:
        if branch.shape != shortcut.shape or not 2 <= branch.dim() <= 4:
            raise UserError(
                "MobiusResidual takes two tensors of one shape, with 2 to 4 axes, "
                f"not {tuple(branch.shape)} and {tuple(shortcut.shape)}."
            )
        shape = (*branch.shape, *[1] * (4 - branch.dim()))
        output = self._run(branch.reshape(shape), shortcut=shortcut.reshape(shape), relu=self.relu)
        return output.reshape(branch.shape)


class ConvNormReLU(PoincareModule):
    """Convolution → norm → ⊕ shortcut, if one is given → ReLU, as one operation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        c: Curvature,
        max_theta: float,
        norm: str,
        init: str,
    ) -> None:
        super().__init__(c, max_theta)
        checks.one_of("norm", norm, NORMS)
        self.conv = PoincareConv2d(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            kernel_size // 2,
            c=c,
            max_theta=max_theta,
            init=init,
        )
        self.norm = (
            TangentBatchNorm2d(out_channels)
            if norm == "tangent"
            else PoincareBatchNorm2d(out_channels, c=c, max_theta=max_theta, method=norm)
        )

    def forward(self, input: Tensor, shortcut: Tensor | None = None) -> Tensor:
        self._check_input(input, self.conv.in_channels, (4,))
        return self._run(input, self.conv.stage(), self.norm.stage(input), shortcut, relu=True)


class PoincareResidualBlock(PoincareModule):
    """conv → norm → ReLU → conv → norm → ⊕ shortcut → ReLU.

    The shortcut is a strided 1 × 1 convolution where the shape changes, and the input elsewhere.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        *,
        c: float | Curvature = 1.0,
        max_theta: float = DEFAULT_MAX_THETA,
        norm: str = "midpoint",
        init: str = "orthogonal",
    ) -> None:
        super().__init__(c, max_theta)
        shared = (self.curvature, max_theta, norm, init)
        self.first = ConvNormReLU(in_channels, out_channels, 3, stride, *shared)
        self.second = ConvNormReLU(out_channels, out_channels, 3, 1, *shared)
        # Only a convolution reads it, and that would round it anyway.
        self.first.rounds_output = True
        self.shortcut = None
        if stride != 1 or in_channels != out_channels:
            self.shortcut = PoincareConv2d(
                in_channels, out_channels, 1, stride, c=self.curvature, max_theta=max_theta, init=init
            )

    def forward(self, input: Tensor) -> Tensor:
        return self.second(self.first(input), input if self.shortcut is None else self.shortcut(input))
