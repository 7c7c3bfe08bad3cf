"""Batch norm on the hyperboloid (Bdeir, Schwethelm and Landwehr, 2024)."""

import torch
from torch import Tensor, distributed, nn

from hypexp import checks
from hypexp.geometry.hyperboloid import time_part
from hypexp.kernels.lorentz.operation import lorentz_norm
from hypexp.kernels.lorentz.plain import NormOperands, NormOptions, midpoint_of_sum
from hypexp.nn.curvature import Curvature, as_curvature


class LorentzBatchNorm2d(nn.Module):
    """Move the batch's mean μ to β = exp₀(`bias`), and scale the mean distance from there to `weight`.

    μ is the midpoint of the images' midpoints. `running_mean` is its space part, and `running_var` is the
    mean distance. Where they are None, evaluation too uses the batch's statistics.
    """

    has_cpu_kernels = True
    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, *, c: float | Curvature = 1.0
    ) -> None:
        super().__init__()
        checks.at_least("num_features", num_features, 1)
        checks.positive("eps", eps)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.curvature, self.synchronised = as_curvature(c), False
        self.weight = nn.Parameter(torch.ones(()))
        self.bias = nn.Parameter(torch.zeros(num_features))
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(()))

    @property
    def reference_only(self) -> bool:
        """Whether this layer's device lacks a fast backend for it."""
        return not self.bias.is_cpu

    def forward(self, input: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        """Normalise, add the `shortcut` if one is given, and apply ReLU if asked, all in one operation."""
        checks.require(
            input.dim() == 4 and input.shape[1] == self.num_features,
            f"LorentzBatchNorm2d takes 4 axes, with {self.num_features} channels on axis 1.",
        )
        checks.require(
            shortcut is None or shortcut.shape == input.shape, "The shortcut must have the input's shape."
        )
        dtype = torch.promote_types(torch.promote_types(input.dtype, self.bias.dtype), torch.float32)
        c = self.curvature()
        mean, spread = (None, None) if self.training else (self.running_mean, self.running_var)
        tensors = (input, c, self.weight, self.bias, shortcut, mean, spread)
        operands = NormOperands._make(None if tensor is None else tensor.to(dtype) for tensor in tensors)
        synchronise = self.synchronised and self.training and distributed.is_initialized()
        output, statistics = lorentz_norm(operands, NormOptions(self.eps, synchronise, relu))
        if self.training:
            self._track(statistics[:-1], statistics[-1], c.sqrt())
        return output

    @torch.no_grad()
    def _track(self, mu: Tensor, spread: Tensor, s: Tensor) -> None:
        if self.running_mean is not None and self.running_var is not None:
            means = torch.stack([s * self.running_mean, mu]).double()
            time, space = (torch.lerp(old, new, self.momentum) for old, new in (time_part(means), means))
            self.running_mean.copy_(midpoint_of_sum(time, space, 1) / s)
            self.running_var.lerp_(spread.to(self.running_var.dtype), self.momentum)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"
