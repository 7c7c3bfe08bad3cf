"""The operation in PyTorch's own functions: the oracle for the fast backends."""

import math
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

# GELU(z) = z·logistic(LINEAR·z + CUBIC·z³), which is PyTorch's approximate="tanh".
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


class Norm(NamedTuple):
    """The arguments of `F.batch_norm` after its input."""

    running_mean: Tensor | None
    running_var: Tensor | None
    weight: Tensor
    bias: Tensor
    training: bool
    momentum: float
    eps: float

    def follow(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        """Move the running statistics towards a batch's, as `F.batch_norm` does."""
        if self.running_mean is not None and self.running_var is not None:
            self.running_mean.lerp_(mean.to(self.running_mean), self.momentum)
            self.running_var.lerp_(unbiased_variance.to(self.running_var), self.momentum)


def pooled_shape(inputs: Tensor, pool: bool) -> tuple[int, int, int, int]:
    images, channels, height, width = inputs.shape
    return (images, channels, height // 2, width // 2) if pool else (images, channels, height, width)


def pooled(inputs: Tensor, pool: bool) -> Tensor:
    return F.max_pool2d(inputs, 2) if pool else inputs


def activated(inputs: Tensor, gain: float) -> Tensor:
    outputs = F.gelu(inputs, approximate="tanh")
    return outputs if gain == 1 else gain * outputs


def forward(inputs: Tensor, pool: bool, norm: Norm | None, gain: float) -> Tensor:
    inputs = pooled(inputs, pool)
    return activated(inputs if norm is None else F.batch_norm(inputs, *norm), gain)
