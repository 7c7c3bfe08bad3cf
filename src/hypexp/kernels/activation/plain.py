"""The operation in PyTorch's own functions: the oracle for the CPU backend, and what a GPU runs."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F


class Norm(NamedTuple):
    """The arguments of `F.batch_norm` after its input."""

    running_mean: Tensor | None
    running_var: Tensor | None
    weight: Tensor
    bias: Tensor
    training: bool
    momentum: float
    eps: float


def pooled(inputs: Tensor, pool: bool) -> Tensor:
    return F.max_pool2d(inputs, 2) if pool else inputs


def activated(inputs: Tensor, gain: float) -> Tensor:
    outputs = F.gelu(inputs, approximate="tanh")
    return outputs if gain == 1 else gain * outputs


def forward(inputs: Tensor, pool: bool, norm: Norm | None, gain: float) -> Tensor:
    inputs = pooled(inputs, pool)
    return activated(inputs if norm is None else F.batch_norm(inputs, *norm), gain)
