"""exp₀, log₀ and the Möbius residual on a tile. The CPU backend explains the formulas.

A point is its space part X and its versine X₀ − 1, whose gradients are taken as if they were independent.
MAX_VERSINE is cosh(MAX_THETA) − 1. Backward functions call forward ones again; the compiler merges the two.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.poincare.triton.tiles import above_rounding, dot
from hypexp.kernels.triton_math import at_most, cosh, log1p, sinh


@triton.jit
def invert_cosh(versine):
    """x and sinh x, from versine = cosh x − 1 > 0."""
    sinh_x = tl.sqrt(versine * (versine + 2.0))
    return log1p(versine + sinh_x), sinh_x


@triton.jit
def _reach(squares, two_s, MAX_THETA: tl.constexpr):
    theta = tl.sqrt(above_rounding(squares * (two_s * two_s)))
    capped = at_most(theta, MAX_THETA)
    return theta, sinh(capped), cosh(capped)


@triton.jit
def expmap0_gain(squares, two_s, MAX_THETA: tl.constexpr):
    """X/v and X₀, for vectors v of these squared norms."""
    theta, sinh_theta, cosh_theta = _reach(squares, two_s, MAX_THETA)
    return sinh_theta / theta * two_s, cosh_theta


@triton.jit
def expmap0_radial(along, grad_versine, squares, two_s, MAX_THETA: tl.constexpr):
    """The multiple of v in v's gradient, besides gain·∇X. `along` is ⟨∇X, X⟩."""
    theta, sinh_theta, cosh_theta = _reach(squares, two_s, MAX_THETA)
    grad_theta = tl.where(theta < MAX_THETA, along * cosh_theta / sinh_theta + grad_versine * sinh_theta, 0.0)
    return (grad_theta - along / theta) / theta * (two_s * two_s)


@triton.jit
def expmap0(tangents, two_s, MAX_THETA: tl.constexpr):
    gain, time = expmap0_gain(dot(tangents, tangents), two_s, MAX_THETA)
    return tangents * gain, time - 1.0


@triton.jit
def expmap0_backward(grad, grad_versine, tangents, two_s, MAX_THETA: tl.constexpr):
    squares = dot(tangents, tangents)
    gain, _time = expmap0_gain(squares, two_s, MAX_THETA)
    return grad * gain + tangents * expmap0_radial(
        dot(grad, tangents) * gain, grad_versine, squares, two_s, MAX_THETA
    )


@triton.jit
def logmap0(points, versine, two_s, MAX_THETA: tl.constexpr):
    theta, sinh_theta = invert_cosh(above_rounding(versine))
    return points * (at_most(theta, MAX_THETA) / (sinh_theta * two_s))


@triton.jit
def logmap0_backward(grad, points, versine, two_s, RELU: tl.constexpr, MAX_THETA: tl.constexpr):
    if RELU:
        grad = tl.where(points <= 0.0, 0.0, grad)
    versine = above_rounding(versine)
    theta, sinh_theta = invert_cosh(versine)
    grad = grad * (at_most(theta, MAX_THETA) / (sinh_theta * two_s))
    slope = (tl.where(theta < MAX_THETA, 1.0 / theta, 0.0) - (versine + 1.0) / sinh_theta) / sinh_theta
    return grad, slope * dot(grad, points)


@triton.jit
def _to_ball(versine, MAX_VERSINE: tl.constexpr):
    """x/X and λ, with the cap applied."""
    capped = at_most(versine, MAX_VERSINE)
    return tl.sqrt(capped / (capped + 2.0)) / tl.sqrt(versine * (versine + 2.0)), capped + 2.0


@triton.jit
def mobius_add(left, left_versine, right, right_versine, MAX_VERSINE: tl.constexpr):
    shrink, left_factor = _to_ball(above_rounding(left_versine), MAX_VERSINE)
    total = right + left * (shrink * (right_versine + 2.0))
    versine = 0.5 * dot(total, total) * left_factor / (right_versine + 2.0)
    return total + left * (shrink * versine), versine


@triton.jit
def mobius_add_backward(
    grad, grad_versine, left, left_versine, right, right_versine, sum_versine, MAX_VERSINE: tl.constexpr
):
    """The gradients of both points and both versines."""
    left_versine = above_rounding(left_versine)
    shrink, left_factor = _to_ball(left_versine, MAX_VERSINE)
    kappa = sum_versine + right_versine + 2.0
    grad_kappa = dot(grad, left) * shrink + grad_versine
    pull = grad_kappa * left_factor
    grad_left = (grad * kappa + right * pull) * shrink
    live = left_versine < MAX_VERSINE
    shrink_slope = -tl.where(live, left_versine, left_versine + 1.0) / (left_versine * (left_versine + 2.0))
    grad_left_versine = dot(grad_left, left) * shrink_slope + tl.where(
        live, grad_kappa * kappa / left_factor, 0.0
    )
    return grad_left, grad_left_versine, grad + left * (pull * shrink), pull - grad_versine
