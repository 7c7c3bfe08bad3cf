"""The curvature that a model's layers share."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from hypexp import checks

# No optimiser step, however wild, takes c to zero or to infinity.
_MAX_LOG_RATIO = 16.0


class Curvature(nn.Module):
    """The number c > 0 of a ball of curvature −c. Calling the module gives it as a 0-dim tensor.

    A learnable c is the given value times exp(`log_ratio`), so it starts at that value, stays positive,
    and weight decay draws it back to the start. Give one instance to every layer that should share it.
    """

    start: Tensor

    def __init__(self, c: float = 1.0, learnable: bool = False) -> None:
        super().__init__()
        checks.curvature(c)
        # The tensor is refilled from this float at every change of dtype, so 0.1 is never rounded twice.
        self._exact_start = float(c)
        self.register_buffer("start", torch.tensor(self._exact_start), persistent=False)
        self.log_ratio = nn.Parameter(torch.zeros(())) if learnable else None

    def forward(self) -> Tensor:
        if self.log_ratio is None:
            return self.start
        log_ratio = self.log_ratio.to(self.start.dtype)
        return self.start * log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        dtype = torch.promote_types(self.start.dtype, torch.float32)
        self.start = self.start.to(dtype)
        # Through `data`, since a graph that is waiting for its backward pass may hold the tensor.
        self.start.data.fill_(self._exact_start)
        return self

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._exact_start, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self._exact_start = float(state)
        self.start.fill_(self._exact_start)

    def extra_repr(self) -> str:
        return f"c={self._exact_start}, learnable={self.log_ratio is not None}"


def as_curvature(c: float | Curvature) -> Curvature:
    """Return the module itself, to be shared, or a fixed curvature of that value."""
    return c if isinstance(c, Curvature) else Curvature(c)
