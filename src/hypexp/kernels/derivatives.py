"""The refusal of a second derivative, for the kernels whose gradients are derived by hand."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from hypexp.errors import UserError


def first_derivatives(
    gradients: Sequence[Tensor | None], *dependencies: Tensor | None
) -> tuple[Tensor | None, ...]:
    """Return the gradients. Under `create_graph` they refuse to be differentiated by their dependencies."""
    if not torch.is_grad_enabled():
        return tuple(gradients)
    return tuple(
        None if each is None else NoSecondDerivative.apply(each, *dependencies) for each in gradients
    )


class NoSecondDerivative(torch.autograd.Function):
    """Passes a gradient on under `create_graph`, and fails if it is differentiated by what it depends on."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *dependencies: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        raise UserError(
            "This network's fast kernels have no second derivative. Pass kernels=torch or, in Python, "
            'run the forward pass inside `with hypexp.kernels.backend.use_kernels("torch"):`.'
        )
