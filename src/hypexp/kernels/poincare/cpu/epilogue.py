"""The kernels that make a record's points, from a convolution's output or from tangent vectors, and go back.

For a patch p with θ = 2√c·ρ‖p‖, a filter z and its offset r, with φ = 2√c·r:

    a = sinh θ·⟨p, z⟩/(‖p‖‖z‖)·cosh φ − cosh θ·sinh φ,   X = sinh(2‖z‖·asinh a)
"""

from hypexp.geometry.hyperboloid import MAX_EXPONENT
from hypexp.kernels.poincare.cpu.filters import FilterTable
from hypexp.kernels.poincare.cpu.record import EXCESS, PATCH_SQUARES, VERSINE, read_gradient
from hypexp.kernels.poincare.cpu.tangents import BallConstants, Expmap, Exponential, sinh_of
from hypexp.kernels.simd.functions import (
    at_least,
    at_most,
    copysign,
    hyperbolic_angle,
    sinh_and_cosh,
    sinh_and_versine,
    sqrt,
)
from hypexp.kernels.simd.tiles import Planes, Tiles, Totals
from hypexp.kernels.simd.tracing import Value, where
from hypexp.kernels.simd.vectors import elementwise, per_channel


def _asinh(a: Value) -> Value:
    size = abs(a)
    # The bound acts only where a² overflows.
    return copysign(hyperbolic_angle(size, at_most(sqrt(a * a + 1), size + 1)), a)


def _lowered_sinh(exponent: Value, excess: Value) -> Value:
    return copysign(sinh_and_versine(at_least(abs(exponent) - excess, 0.0))[0], exponent)


def _shrink(versine: Value, ball: BallConstants) -> Value:
    """Return the factor that draws a point back to the cap."""
    return where(versine < ball.max_versine, 1.0, ball.max_sinh / sinh_of(versine))


def epilogue(
    tiles: Tiles,
    linear: Planes,
    patch_squares: Planes,
    filters: FilterTable,
    ball: BallConstants,
    record: Planes,
) -> None:
    """Make points of `linear`, which is ⟨p, z⟩. It and `patch_squares` may lie in the record they fill."""
    for tile in tiles:
        squares = patch_squares.load(tile, 0)
        patch = Exponential(squares, ball.two_s * filters.rho, ball)
        products = tile.read_once(linear) * per_channel(filters.gain)
        a = products * patch.gain - per_channel(filters.sinh_phi) * (patch.versine + 1)
        exponents = tile.keep(elementwise(_asinh, a) * per_channel(filters.power))
        # A point that would overflow is far past the cap, where only its direction matters.
        excess = at_least(tile.largest(elementwise(abs, exponents)) - MAX_EXPONENT, 0.0)
        uncapped = tile.keep(elementwise(_lowered_sinh, exponents, excess))
        versine = sqrt(tile.dot(uncapped, uncapped) + 1) - 1
        tile.evaluate(tile.written(record, uncapped * _shrink(versine, ball)))
        for row, value in ((PATCH_SQUARES, squares), (VERSINE, versine), (EXCESS, excess)):
            record.store(tile, tile.channels + row, value)


def epilogue_backward(
    tiles: Tiles,
    record: Planes,
    filters: FilterTable,
    ball: BallConstants,
    gradients: Planes,
    totals: Totals | None,
) -> None:
    """Turn the points' `gradients` into that of `linear`, then the patch's multiple in its own gradient.

    `totals` gains the gradient of 2‖z‖, that of −sinh φ over 2‖z‖, and last ⟨inputs, their gradient⟩.
    """
    for tile in tiles:
        squares, versine, excess = (
            record.load(tile, tile.channels + row) for row in (PATCH_SQUARES, VERSINE, EXCESS)
        )
        points, grad = tile.read(record), read_gradient(tile, gradients)
        within, shrink = versine < ball.max_versine, _shrink(versine, ball)
        radial = where(within, grad.versine, -tile.dot(grad.space, points))
        radial = radial / where(within, versine + 1, ball.max_sinh * ball.max_sinh)
        grad_uncapped = (grad.space + points * radial) * shrink

        # The forward pass is undone from its result, which is all that was kept.
        uncapped = points * (1 / shrink)
        cosh = elementwise(lambda x: sqrt(x * x + 1), uncapped)
        grad_exponent = tile.keep(grad_uncapped * cosh)
        asinh_a = tile.keep(
            elementwise(_exponent, uncapped, cosh, excess) * per_channel(filters.inverse_power)
        )
        tile.evaluate(grad_exponent, asinh_a)
        # The compiler merges the two evaluations.
        a = elementwise(lambda x: sinh_and_cosh(x)[0], asinh_a)
        grad_a = elementwise(lambda grad, x: grad / sinh_and_cosh(x)[1], grad_exponent, asinh_a)

        patch = Exponential(squares, ball.two_s * filters.rho, ball)
        cosh_theta, weighted = patch.versine + 1, grad_a * per_channel(filters.power)
        results = [tile.written(gradients, grad_a * patch.gain * (per_channel(filters.cosh_phi) * 2))]
        if totals is not None:
            results.append(totals.added(tile, 0, grad_exponent * asinh_a))
            results.append(totals.added(tile, tile.channels, grad_a * cosh_theta))
        along, offset = tile.sums(weighted * a, weighted * per_channel(filters.sinh_phi), also=tuple(results))
        projection = (along + offset * cosh_theta) / patch.gain
        outward = patch.radial_gradient(projection, -offset)
        gradients.store(tile, tile.channels, outward)
        if totals is not None:
            totals.add(tile, tile.channels * 2, projection * patch.gain + outward * squares)


def _exponent(sinh: Value, cosh: Value, excess: Value) -> Value:
    """Invert `_lowered_sinh`. What that took to 0 is too small a share of its point to matter."""
    size = abs(sinh)
    return copysign(hyperbolic_angle(size, cosh) + where(size > 0, excess, 0.0), sinh)


def expmap(tiles: Tiles, tangents: Planes, ball: BallConstants, record: Planes) -> None:
    for tile in tiles:
        points = Expmap(tile, tile.read(tangents), ball).output
        tile.evaluate(tile.written(record, points.space))
        record.store(tile, tile.channels + VERSINE, points.versine)


def expmap_backward(
    tiles: Tiles, tangents: Planes, ball: BallConstants, gradients: Planes, into: Planes
) -> None:
    for tile in tiles:
        grad = Expmap(tile, tile.read(tangents), ball).backward(read_gradient(tile, gradients))
        tile.evaluate(tile.written(into, grad))
