"""A sum over all ranks, with its gradient: what makes a plain norm a synchronised one."""

from typing import Any

import torch
from torch import Tensor


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return SumOverRanks.apply(grad)
