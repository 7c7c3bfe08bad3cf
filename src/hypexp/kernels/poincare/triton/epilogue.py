"""A convolution's epilogue on a tile: ℓ = ρ⟨p, z⟩·cosh φ/‖z‖ and ρ²‖p‖² → the capped point."""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.geometry import hyperboloid
from hypexp.kernels.poincare.triton.tangents import expmap0, expmap0_backward, expmap0_gain, expmap0_radial
from hypexp.kernels.poincare.triton.tiles import SPARE, accumulate, dot, load_vector, sum_rows
from hypexp.kernels.triton_math import asinh, at_least, at_most, sinh

MAX_EXPONENT = tl.constexpr(hyperboloid.MAX_EXPONENT)


@triton.jit
def _uncapped(linear, squares, power, sinh_phi, two_s, MAX_THETA: tl.constexpr):
    gain, cosh_theta = expmap0_gain(squares, two_s, MAX_THETA)
    a = linear * gain - cosh_theta * sinh_phi
    asinh_a = asinh(a)
    size = tl.abs(asinh_a) * power
    # A point that would overflow is far past the cap, where only its direction matters.
    excess = at_least(tl.max(size, axis=1)[:, None] - MAX_EXPONENT, 0.0)
    magnitude = sinh(at_least(size - excess, 0.0))
    return tl.where(a < 0.0, -magnitude, magnitude), a, asinh_a


@triton.jit
def _cap(points, MAX_VERSINE: tl.constexpr):
    """The factor that caps the points, their time parts then, and which lie within the cap."""
    squares = dot(points, points)
    shrink = 1.0 / tl.sqrt(at_least(squares / (MAX_VERSINE * (MAX_VERSINE + 2.0)), 1.0))
    time = tl.sqrt(1.0 + at_most(squares, MAX_VERSINE * (MAX_VERSINE + 2.0)))
    return shrink, time, squares < MAX_VERSINE * (MAX_VERSINE + 2.0)


@triton.jit
def load_points(
    source, patch_squares, filter_table, tile, two_s,
    CHANNELS: tl.constexpr, BLOCK: tl.constexpr, MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """The points and their versines. `source` holds ℓ after a convolution, and otherwise tangent vectors."""
    row, row_exists, cell, exists = tile
    values = tl.load(source + cell, exists, 0.0).to(two_s.dtype)
    if patch_squares is None:
        points, versine = expmap0(values, two_s, MAX_THETA)
    else:
        power = load_vector(filter_table, CHANNELS, BLOCK)
        sinh_phi = load_vector(filter_table + CHANNELS, CHANNELS, BLOCK)
        squares = tl.load(patch_squares + row, row_exists, 0.0)
        points, _a, _asinh_a = _uncapped(values, squares, power, sinh_phi, two_s, MAX_THETA)
        shrink, time, _live = _cap(points, MAX_VERSINE)
        points, versine = points * shrink, time - 1.0
    return points, versine


@triton.jit
def _epilogue_backward(
    grad,
    grad_versine,
    linear,
    squares,
    power,
    sinh_phi,
    two_s,
    MAX_THETA: tl.constexpr,
    MAX_VERSINE: tl.constexpr,
):
    """The gradient of ℓ, the patch's multiple in its own gradient, and the terms for 2‖z‖ and sinh φ.

    The first and the last lack the factor 2‖z‖, which is 0 for a filter that must still learn.
    """
    uncapped, a, asinh_a = _uncapped(linear, squares, power, sinh_phi, two_s, MAX_THETA)
    shrink, time, live = _cap(uncapped, MAX_VERSINE)
    points = uncapped * shrink
    radial = tl.where(live, grad_versine / time, -dot(grad, points) / (MAX_VERSINE * (MAX_VERSINE + 2.0)))
    grad_exponent = (grad + points * radial) * tl.sqrt(shrink * shrink + points * points)
    grad_a = grad_exponent / tl.sqrt(1.0 + a * a)
    gain, cosh_theta = expmap0_gain(squares, two_s, MAX_THETA)
    weighted = grad_a * power
    patch_radial = expmap0_radial(
        dot(weighted, linear) * gain, -dot(weighted, sinh_phi), squares, two_s, MAX_THETA
    )
    return grad_a * gain, patch_radial, grad_exponent * asinh_a, -grad_a * cosh_theta


@triton.jit
def no_filter_terms(two_s, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """The start of a program's sums for 2‖z‖, sinh φ and ⟨input, ∇input⟩."""
    zeros = tl.zeros((ROWS, BLOCK), two_s.dtype)
    return zeros, zeros, tl.zeros((ROWS, 1), two_s.dtype)


@triton.jit
def store_grad_source(
    grad, grad_versine, terms, source, patch_squares, filter_table, grad_source, patch_radial, tile, two_s,
    CHANNELS: tl.constexpr, BLOCK: tl.constexpr, MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Store the gradients of the source and any patches. Return the filters' `terms` with this tile's."""
    row, row_exists, cell, exists = tile
    values = tl.load(source + cell, exists, 0.0).to(two_s.dtype)
    if patch_squares is None:
        grad = expmap0_backward(grad, grad_versine, values, two_s, MAX_THETA)
    else:
        power = load_vector(filter_table, CHANNELS, BLOCK)
        sinh_phi = load_vector(filter_table + CHANNELS, CHANNELS, BLOCK)
        squares = tl.load(patch_squares + row, row_exists, 0.0)
        grad, outward, power_terms, sinh_phi_terms = _epilogue_backward(
            grad, grad_versine, values, squares, power, sinh_phi, two_s, MAX_THETA, MAX_VERSINE
        )
        scale_terms = dot(grad * power, values) + outward * squares
        terms = terms[0] + power_terms, terms[1] + sinh_phi_terms, terms[2] + scale_terms
        tl.store(patch_radial + row, outward, row_exists)
    tl.store(grad_source + cell, grad, exists)
    return terms


@triton.jit
def accumulate_filter_terms(totals, terms, BLOCK: tl.constexpr):
    """Add a program's terms from `store_grad_source` to the last two rows of `totals`."""
    grad_power, grad_sinh_phi, grad_scale = terms
    accumulate(totals + 2 * (BLOCK + SPARE), sum_rows(grad_power))
    accumulate(totals + (3 * BLOCK + 2 * SPARE), sum_rows(grad_scale))
    accumulate(totals + 3 * (BLOCK + SPARE), sum_rows(grad_sinh_phi))
