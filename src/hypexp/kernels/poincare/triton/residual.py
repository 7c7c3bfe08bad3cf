"""The end of the chain on a tile: ⊕ shortcut, if there is one, then log₀ and ReLU."""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.poincare.triton.tangents import (
    expmap0,
    expmap0_backward,
    logmap0,
    logmap0_backward,
    mobius_add,
    mobius_add_backward,
)


@triton.jit
def residual(points, versine, shortcut, tile, two_s, MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr):
    """Return the output's tangent vectors before the ReLU."""
    _row, _row_exists, cell, exists = tile
    if shortcut is not None:
        right, right_versine = expmap0(tl.load(shortcut + cell, exists, 0.0), two_s, MAX_THETA)
        points, versine = mobius_add(points, versine, right, right_versine, MAX_VERSINE)
    return logmap0(points, versine, two_s, MAX_THETA)


@triton.jit
def store_output(output, tangents, tile, RELU: tl.constexpr):
    _row, _row_exists, cell, exists = tile
    tl.store(output + cell, tl.where(tangents < 0.0, 0.0, tangents) if RELU else tangents, exists)


@triton.jit
def residual_backward(
    grad, left, left_versine, shortcut, grad_shortcut, tile, two_s,
    RELU: tl.constexpr, MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Store the shortcut's gradient, and return those of the left points and their versines."""
    _row, _row_exists, cell, exists = tile
    if shortcut is None:
        grad, grad_versine = logmap0_backward(grad, left, left_versine, two_s, RELU, MAX_THETA)
    else:
        tangents = tl.load(shortcut + cell, exists, 0.0)
        right, right_versine = expmap0(tangents, two_s, MAX_THETA)
        total, total_versine = mobius_add(left, left_versine, right, right_versine, MAX_VERSINE)
        grad, grad_versine = logmap0_backward(grad, total, total_versine, two_s, RELU, MAX_THETA)
        grad, grad_versine, grad_right, grad_right_versine = mobius_add_backward(
            grad, grad_versine, left, left_versine, right, right_versine, total_versine, MAX_VERSINE
        )
        grad_tangents = expmap0_backward(grad_right, grad_right_versine, tangents, two_s, MAX_THETA)
        tl.store(grad_shortcut + cell, grad_tangents, exists)
    return grad, grad_versine
