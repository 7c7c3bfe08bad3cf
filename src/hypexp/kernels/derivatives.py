"""Gives autograd the gradients that kernels derive by hand, and refuses their second derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from hypexp.errors import UserError


def differentiable(
    operator: torch.library.CustomOpDef,
    backward_operator: torch.library.CustomOpDef,
    *,
    forward: Callable[..., list[Tensor]],
    backward: Callable[..., list[Tensor]],
    save: Callable[[Any, tuple[Any, ...], list[Tensor]], None],
    differentiate: Callable[[Any, Tensor | None, Callable[..., list[Tensor]]], tuple[Any, ...]],
    operands: int,
) -> Callable[..., Sequence[Tensor]]:
    """Return a kernel's forward pass, whose first result autograd differentiates by its backward pass.

    The compiler takes each pass whole, as a custom operator. An eager call goes to the passes themselves,
    since an operator's dispatch is slow and imports the compiler. `save` keeps the `operands` first.
    """
    operator.register_autograd(
        lambda ctx, grads: differentiate(ctx, grads[0], backward_operator), setup_context=save
    )

    class Eager(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
            results = forward(*arguments)
            save(ctx, arguments, results)
            return tuple(results)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
            with torch.no_grad():
                gradients = differentiate(ctx, grads[0], backward)
            return first_derivatives(gradients, grads[0], *ctx.saved_tensors[:operands])

    return lambda *arguments: (operator if torch.compiler.is_compiling() else Eager.apply)(*arguments)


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
