"""The kernels that make a record's points, from a convolution's output or from tangent vectors, and go back.

For a patch p with θ = 2√c·ρ‖p‖, a filter z and its offset r, with φ = 2√c·r:

    a = sinh θ·⟨p, z⟩/(‖p‖‖z‖)·cosh φ − cosh θ·sinh φ,   X = sinh(2‖z‖·asinh a)
"""

import operator

from hypexp.geometry.hyperboloid import MAX_EXPONENT
from hypexp.kernels.poincare.cpu.filters import FilterTable
from hypexp.kernels.poincare.cpu.record import EXCESS, PATCH_SQUARES, VERSINE, read_gradient
from hypexp.kernels.poincare.cpu.tangents import BallConstants, Expmap, Exponential, sinh_of
from hypexp.kernels.simd.functions import asinh, at_least, at_most, copysign, sinh_and_cosh, sqrt
from hypexp.kernels.simd.tiles import FeatureMap, Planes, Tiles, Totals, summing
from hypexp.kernels.simd.tracing import Value, Variable, in_any_lane, when, where, zeros
from hypexp.kernels.simd.vectors import elementwise, elementwise_pair, per_channel


def _lowered_sinh(exponent: Value, excess: Value) -> Value:
    return sinh_and_cosh(exponent - at_most(at_least(exponent, -excess), excess))[0]


def _exponent(sinh: Value, excess: Value) -> Value:
    """Invert `_lowered_sinh`. What that took to 0 is too small a share of its point to matter."""
    return asinh(sinh) + where(abs(sinh) > 0, copysign(excess, sinh), 0.0)


def _shrink(versine: Value, ball: BallConstants) -> Value:
    """Return the factor that draws a point back to the cap."""
    return where(versine < ball.max_versine, 1.0, ball.max_sinh / sinh_of(versine))


def epilogue(
    tiles: Tiles,
    linear: FeatureMap,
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
        a = products * patch.gain
        if filters.has_offsets:
            a -= per_channel(filters.sinh_phi) * (patch.versine + 1)
        exponents = tile.keep(elementwise(asinh, a) * per_channel(filters.power))
        # A point that would overflow is far past the cap, where only its direction matters.
        excess = at_least(tile.largest(elementwise(abs, exponents)) - MAX_EXPONENT, 0.0)
        uncapped = tile.written(record, elementwise(_lowered_sinh, exponents, excess))
        versine = sqrt(tile.dot(uncapped, uncapped) + 1) - 1
        with when(in_any_lane(ball.max_versine <= versine)):
            tile.evaluate(tile.written(record, tile.read(record) * _shrink(versine, ball)))
        for row, value in ((PATCH_SQUARES, squares), (VERSINE, versine), (EXCESS, excess)):
            record.store(tile, tile.channels + row, value)


def epilogue_backward(
    tiles: Tiles,
    record: Planes,
    filters: FilterTable,
    ball: BallConstants,
    gradients: Planes,
    grad_linear: FeatureMap,
    multiples: Planes,
    totals: Totals | None,
    next_saved: Planes | None,
    next_incoming: Planes | None,
) -> None:
    """Turn the points' `gradients` into that of `linear`, and each patch's multiple in its own gradient.

    Both may take the place of the `gradients`. `totals` gains the gradient of 2‖z‖, that of −sinh φ over
    2‖z‖, and last ⟨inputs, their gradient⟩. The next chunk's saved map and incoming gradient are fetched
    meanwhile, since the kernel before this one would only wait for them.
    """
    for tile in summing(tiles, totals):
        squares, versine, excess = (
            record.load(tile, tile.channels + row) for row in (PATCH_SQUARES, VERSINE, EXCESS)
        )
        points, grad = tile.read(record), read_gradient(tile, gradients)
        within, shrink = versine < ball.max_versine, _shrink(versine, ball)
        on_points = Variable(zeros(tile.lanes))
        with when(in_any_lane(ball.max_versine <= versine)):
            on_points.set(tile.dot(grad.space, tile.read(record)))
        radial = where(within, grad.versine, -on_points.get())
        radial = radial / where(within, versine + 1, ball.max_sinh * ball.max_sinh)
        grad_uncapped = (grad.space + points * radial) * shrink

        # The forward pass is undone from its result, which is all that was kept.
        uncapped = points * (1 / shrink)
        cosh = elementwise(lambda x: sqrt(x * x + 1), uncapped)
        grad_exponent = tile.keep(grad_uncapped * cosh)
        asinh_a = tile.keep(elementwise(_exponent, uncapped, excess) * per_channel(filters.inverse_power))
        sums = [] if totals is None else [totals.added(tile, 0, grad_exponent * asinh_a)]
        fetches = [tile.prefetching(planes) for planes in (next_saved, next_incoming) if planes]
        tile.evaluate(grad_exponent, asinh_a, *sums, *fetches)
        a, root = elementwise_pair(sinh_and_cosh, asinh_a)
        grad_a = elementwise(operator.truediv, grad_exponent, root)

        patch = Exponential(squares, ball.two_s * filters.rho, ball)
        cosh_theta, weighted = patch.versine + 1, grad_a * per_channel(filters.power)
        results = [tile.written(grad_linear, grad_a * patch.gain * (per_channel(filters.cosh_phi) * 2))]
        if filters.has_offsets:
            if totals is not None:
                results.append(totals.added(tile, tile.channels, grad_a * cosh_theta))
            along, offset = tile.sums(
                weighted * a, weighted * per_channel(filters.sinh_phi), also=tuple(results)
            )
        else:
            (along,), offset = tile.sums(weighted * a, also=tuple(results)), zeros(tile.lanes)
        projection = (along + offset * cosh_theta) / patch.gain
        outward = patch.radial_gradient(projection, -offset)
        multiples.store(tile, 0, outward)
        if totals is not None:
            totals.add(tile, tile.channels * 2, projection * patch.gain + outward * squares)


def expmap(tiles: Tiles, tangents: FeatureMap, ball: BallConstants, record: Planes) -> None:
    for tile in tiles:
        points = Expmap(tile, tile.read(tangents), ball).output
        tile.evaluate(tile.written(record, points.space))
        record.store(tile, tile.channels + VERSINE, points.versine)


def expmap_backward(
    tiles: Tiles, tangents: FeatureMap, ball: BallConstants, gradients: Planes, into: FeatureMap
) -> None:
    for tile in tiles:
        grad = Expmap(tile, tile.read(tangents), ball).backward(read_gradient(tile, gradients))
        tile.evaluate(tile.written(into, grad))
