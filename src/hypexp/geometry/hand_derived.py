"""The frame for an operation with a hand-derived backward pass."""

from typing import Any

import torch
from torch import Tensor


class HandDerived(torch.autograd.Function):
    """An operation that saves only its input tensors, so its backward pass can be differentiated too."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)


def unbroadcast(inputs: tuple[Tensor, ...], *gradients: Tensor) -> tuple[Tensor, ...]:
    """Sum each gradient over the axes along which its input was broadcast."""
    return tuple(grad.sum_to_size(tensor.shape) for grad, tensor in zip(gradients, inputs, strict=True))
