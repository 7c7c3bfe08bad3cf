"""The kernels over a convolution's filters z and offsets r. Each filter is an image of one channel."""

from collections.abc import Iterator

from hypexp.kernels.poincare.arguments import MIN_FILTER_NORM
from hypexp.kernels.poincare.cpu.tangents import BallConstants
from hypexp.kernels.simd.functions import at_least, fold, sinh_and_cosh, sqrt
from hypexp.kernels.simd.tiles import Planes, Tile, Tiles, Totals, chunk_range
from hypexp.kernels.simd.tracing import CHUNK, Pointer, Value, Variable, loop, when, where, zeros


class FilterTable:
    """ρ, and for each filter 2‖z‖, its reciprocal, sinh φ, cosh φ and cosh φ/‖z‖, with φ = 2√c·r."""

    ROWS = 5

    def __init__(self, start: Pointer, count: Value, rho: Value, has_offsets: bool) -> None:
        self.rho, self.count, self.has_offsets = rho, count, has_offsets
        rows = (start + count * row for row in range(self.ROWS))
        self.power, self.inverse_power, self.sinh_phi, self.cosh_phi, self.gain = rows


def _filters(tiles: Tiles) -> Iterator[Value]:
    return chunk_range(tiles.per_chunk // tiles.per_image, tiles.count // tiles.per_image)


def _weights(tiles: Tiles, index: Value) -> Iterator[Tile]:
    return (Tile(index, tile, tiles.pixels) for tile in loop(tiles.per_image))


def _dot(tiles: Tiles, index: Value, left: Planes, right: Planes) -> Value:
    total = Variable(zeros(tiles.lanes()))
    for tile in _weights(tiles, index):
        total.add(left.load(tile, 0) * right.load(tile, 0))
    return fold(total.get(), 1)


def filter_table(
    tiles: Tiles, weight: Planes, offset: Pointer | None, ball: BallConstants, table: FilterTable
) -> None:
    for index in _filters(tiles):
        norm = at_least(sqrt(_dot(tiles, index, weight, weight)), MIN_FILTER_NORM)
        sinh, cosh = sinh_and_cosh(zeros(1) if offset is None else offset[index] * ball.two_s)
        table.power[index], table.inverse_power[index] = norm * 2, 0.5 / norm
        table.sinh_phi[index], table.cosh_phi[index], table.gain[index] = sinh, cosh, cosh / norm


def filter_gradients(
    tiles: Tiles,
    weight: Planes,
    ball: BallConstants,
    table: FilterTable,
    totals: Totals,
    grad_weight: Planes,
    grad_offset: Pointer,
    inputs_scale: Pointer,
) -> None:
    """Finish the filters' gradients, from the ordinary convolution's and `epilogue_backward`'s `totals`."""
    with when(CHUNK < 1):
        inputs_scale[0] = totals.take(totals.rows - 1)
    for index in _filters(tiles):
        grad_power, grad_negative_sinh = (
            totals.take(row).to(grad_offset.element) for row in (index, index + table.count)
        )
        power, sinh, cosh = table.power[index], table.sinh_phi[index], table.cosh_phi[index]
        along = _dot(tiles, index, grad_weight, weight)
        grad_offset[index] = (along * sinh / cosh - power * cosh * grad_negative_sinh) * ball.two_s
        # The products see only a filter's direction, and its length acts through the power.
        radial = where(power > 2 * MIN_FILTER_NORM, (grad_power - along / power) * 4 / power, 0.0)
        for tile in _weights(tiles, index):
            grad_weight.store(tile, 0, grad_weight.load(tile, 0) + weight.load(tile, 0) * radial)
