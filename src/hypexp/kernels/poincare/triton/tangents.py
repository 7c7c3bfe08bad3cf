"""exp₀, log₀ and the Möbius residual on a tile. The PyTorch form explains the formulas.

A point is its space part X and its gap X₀ − 1, whose gradients are taken as if they were independent.
MAX_GAP is cosh(MAX_THETA) − 1. Backward functions call forward ones again, and the compiler merges the two.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.poincare.triton.tiles import above_rounding, dot
from hypexp.kernels.triton_math import at_most, cosh, log1p, sinh


@triton.jit
def invert_cosh(gap):
    """x and sinh x, from gap = cosh x − 1 > 0."""
    sinh_x = tl.sqrt(gap * (gap + 2.0))
    return log1p(gap + sinh_x), sinh_x


@triton.jit
def _reach(squares, two_s, MAX_THETA: tl.constexpr):
    theta = tl.sqrt(above_rounding(squares * (two_s * two_s)))
    capped = at_most(theta, MAX_THETA)
    return theta, sinh(capped), cosh(capped)


@triton.jit
def lift_gain(squares, two_s, MAX_THETA: tl.constexpr):
    """X/v and X₀, for vectors v of these squared norms."""
    theta, sinh_theta, cosh_theta = _reach(squares, two_s, MAX_THETA)
    return sinh_theta / theta * two_s, cosh_theta


@triton.jit
def lift_radial(along, grad_gap, squares, two_s, MAX_THETA: tl.constexpr):
    """The multiple of v in v's gradient, besides gain·∇X. `along` is ⟨∇X, X⟩."""
    theta, sinh_theta, cosh_theta = _reach(squares, two_s, MAX_THETA)
    grad_theta = tl.where(theta < MAX_THETA, along * cosh_theta / sinh_theta + grad_gap * sinh_theta, 0.0)
    return (grad_theta - along / theta) / theta * (two_s * two_s)


@triton.jit
def lift(tangents, two_s, MAX_THETA: tl.constexpr):
    gain, time = lift_gain(dot(tangents, tangents), two_s, MAX_THETA)
    return tangents * gain, time - 1.0


@triton.jit
def lift_backward(grad, grad_gap, tangents, two_s, MAX_THETA: tl.constexpr):
    squares = dot(tangents, tangents)
    gain, _time = lift_gain(squares, two_s, MAX_THETA)
    return grad * gain + tangents * lift_radial(
        dot(grad, tangents) * gain, grad_gap, squares, two_s, MAX_THETA
    )


@triton.jit
def lower(points, gap, two_s, MAX_THETA: tl.constexpr):
    theta, sinh_theta = invert_cosh(above_rounding(gap))
    return points * (at_most(theta, MAX_THETA) / (sinh_theta * two_s))


@triton.jit
def lower_backward(grad, points, gap, two_s, RELU: tl.constexpr, MAX_THETA: tl.constexpr):
    if RELU:
        grad = tl.where(points <= 0.0, 0.0, grad)
    gap = above_rounding(gap)
    theta, sinh_theta = invert_cosh(gap)
    grad = grad * (at_most(theta, MAX_THETA) / (sinh_theta * two_s))
    slope = (tl.where(theta < MAX_THETA, 1.0 / theta, 0.0) - (gap + 1.0) / sinh_theta) / sinh_theta
    return grad, slope * dot(grad, points)


@triton.jit
def _to_ball(gap, MAX_GAP: tl.constexpr):
    """x/X and λ, with the cap applied."""
    capped = at_most(gap, MAX_GAP)
    return tl.sqrt(capped / (capped + 2.0)) / tl.sqrt(gap * (gap + 2.0)), capped + 2.0


@triton.jit
def mobius_add(left, left_gap, right, right_gap, MAX_GAP: tl.constexpr):
    shrink, left_factor = _to_ball(above_rounding(left_gap), MAX_GAP)
    total = right + left * (shrink * (right_gap + 2.0))
    gap = 0.5 * dot(total, total) * left_factor / (right_gap + 2.0)
    return total + left * (shrink * gap), gap


@triton.jit
def mobius_add_backward(grad, grad_gap, left, left_gap, right, right_gap, sum_gap, MAX_GAP: tl.constexpr):
    """The gradients of both points and both gaps."""
    left_gap = above_rounding(left_gap)
    shrink, left_factor = _to_ball(left_gap, MAX_GAP)
    kappa = sum_gap + right_gap + 2.0
    grad_kappa = dot(grad, left) * shrink + grad_gap
    pull = grad_kappa * left_factor
    grad_left = (grad * kappa + right * pull) * shrink
    live = left_gap < MAX_GAP
    shrink_slope = -tl.where(live, left_gap, left_gap + 1.0) / (left_gap * (left_gap + 2.0))
    grad_left_gap = dot(grad_left, left) * shrink_slope + tl.where(
        live, grad_kappa * kappa / left_factor, 0.0
    )
    return grad_left, grad_left_gap, grad + left * (pull * shrink), pull - grad_gap
