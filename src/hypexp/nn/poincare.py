"""What the Poincaré layers share: a ball, and the fused operation that runs any chain of them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hypexp import checks
from hypexp.errors import UserError
from hypexp.geometry.hyperboloid import DEFAULT_MAX_THETA, LARGEST_MAX_THETA
from hypexp.kernels.poincare.arguments import Operands, Options
from hypexp.kernels.poincare.operation import poincare_layer
from hypexp.nn.curvature import Curvature, as_curvature


class ConvolutionStage(NamedTuple):
    """The convolution in the fused operation. Without filters there is none."""

    weight: Tensor | None = None
    offset: Tensor | None = None
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)


class NormStage(NamedTuple):
    """The norm in the fused operation. Without a mean and variance, it hands the batch's to `track`."""

    gamma: Tensor | None = None
    bias: Tensor | None = None
    mean: Tensor | None = None
    variance: Tensor | None = None
    method: str = "given"
    eps: float = 0.0
    synchronise: bool = False
    track: Callable[[Tensor], None] | None = None


_NO_CONVOLUTION, _NO_NORM = ConvolutionStage(), NormStage()


class PoincareModule(nn.Module):
    """A layer on the ball of curvature −c, whose points stay within `max_theta`/√c of the origin."""

    has_cpu_kernels = True
    # Whether the output may have autocast's dtype, as that of `nn.Conv2d` has, where that saves time.
    rounds_output = False

    def __init__(self, c: float | Curvature = 1.0, max_theta: float = DEFAULT_MAX_THETA) -> None:
        super().__init__()
        checks.require(
            0 < max_theta <= LARGEST_MAX_THETA,
            f"max_theta must be above 0 and at most {LARGEST_MAX_THETA:g}, not {max_theta}: "
            "float32 overflows on points further out.",
        )
        self.curvature = as_curvature(c)
        self.max_theta = float(max_theta)

    def _run(
        self,
        inputs: Tensor,
        convolution: ConvolutionStage = _NO_CONVOLUTION,
        norm: NormStage = _NO_NORM,
        shortcut: Tensor | None = None,
        relu: bool = False,
    ) -> Tensor:
        """Run convolution, norm, ⊕ shortcut and ReLU as one, on (batch, channels, height, width)."""
        weight, offset, stride, padding, dilation = convolution
        operands = Operands(
            inputs,
            self.curvature(),
            weight,
            offset,
            norm.gamma,
            norm.bias,
            shortcut,
            norm.mean,
            norm.variance,
        )
        narrowest = inputs.dtype if weight is None else torch.promote_types(inputs.dtype, weight.dtype)
        dtype = torch.promote_types(narrowest, torch.float32)
        device = inputs.device.type
        autocast = torch.is_autocast_enabled(device) and dtype != torch.float64
        convolution_dtype = torch.get_autocast_dtype(device) if autocast else dtype
        options = Options(
            stride=list(stride),
            padding=list(padding),
            dilation=list(dilation),
            convolution_dtype=convolution_dtype,
            statistics=norm.method,
            eps=norm.eps,
            synchronise=norm.synchronise,
            relu=relu,
            max_theta=self.max_theta,
            output_dtype=convolution_dtype if self.rounds_output else None,
        )
        converted = [None if tensor is None else tensor.to(dtype) for tensor in operands[1:]]
        if inputs.dtype != convolution_dtype:
            inputs = inputs.to(dtype)
        output, statistics = poincare_layer(Operands(inputs, *converted), options)  # type: ignore[arg-type]
        if norm.track is not None:
            norm.track(statistics)
        return output

    def _check_input(self, inputs: Tensor, channels: int, dimensions: tuple[int, ...], axis: int = 1) -> None:
        if inputs.dim() not in dimensions or inputs.shape[axis] != channels:
            raise UserError(
                f"{type(self).__name__} takes {' or '.join(map(str, dimensions))} axes, with {channels} "
                f"channels on axis {axis}, not the shape {tuple(inputs.shape)}."
            )
