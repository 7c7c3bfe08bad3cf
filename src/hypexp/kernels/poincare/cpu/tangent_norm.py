"""The tangent norm: ordinary batch norm on v = log₀ X, with its statistics and its gradient.

The kernels that take `channels` are small ones, in float64, which run between those over the pixels.
"""

from hypexp.kernels.poincare.cpu.record import read_points
from hypexp.kernels.poincare.cpu.tangents import BallConstants, Logmap, Points, rectified_backward
from hypexp.kernels.simd.functions import at_least, sqrt
from hypexp.kernels.simd.tiles import FeatureMap, Pixels, Planes, Tiles, Totals, summing
from hypexp.kernels.simd.tracing import Pointer, Value, loop, zeros
from hypexp.kernels.simd.vectors import Vector, elementwise, per_channel


class TangentFrame:
    """For each channel the mean, 1/√(σ² + eps), and the output's scale and shift; then the batch's size."""

    VECTORS, SCALARS = 4, 1

    def __init__(self, start: Pointer, channels: Value, unit: Value) -> None:
        self.channels, self.unit = channels, unit
        rows = (start + channels * row for row in range(self.VECTORS + 1))
        self.mean, self.inverse_deviation, self.scale, self.shift, self.size = rows


class Standardised:
    def __init__(self, tile: Pixels, points: Points, frame: TangentFrame, ball: BallConstants) -> None:
        self.tile, self.logmap = tile, Logmap(tile, points, ball, relu=False)
        self.centred = self.logmap.output - per_channel(frame.mean)
        self.output = self.centred * per_channel(frame.scale) + per_channel(frame.shift)

    def backward(self, grad: Vector, totals: Totals | None) -> list[Vector]:
        """Return vectors whose evaluation adds Σ grad, and then Σ grad·(v − mean), to the `totals`."""
        if totals is None:
            return []
        tile = self.tile
        return [totals.added(tile, 0, grad), totals.added(tile, tile.channels, grad * self.centred)]


def sum_tangents(tiles: Tiles, record: Planes, ball: BallConstants, totals: Totals) -> None:
    """Sum v, then v², and count the pixels."""
    for tile in summing(tiles, totals):
        tangents = Logmap(tile, read_points(tile, record, ball), ball, relu=False).output
        # In float32, a small variance would be lost beside a large mean.
        exact = elementwise(lambda value: value.to("double"), tangents)
        tile.evaluate(totals.added(tile, 0, exact), totals.added(tile, tile.channels, exact * exact))
        totals.add(tile, tile.channels * 2, zeros(tile.lanes) + 1)


def batch_moments(frame: TangentFrame, total: Pointer, statistics: Pointer) -> None:
    """Find the statistics from the `total` of `sum_tangents`."""
    channels = frame.channels
    frame.size[0] = size = total[channels * 2]
    for channel in loop(channels):
        mean = total[channel] / size
        squares = at_least(total[channels + channel] - mean * total[channel], 0.0)
        for row, value in enumerate([mean, squares / size, squares / at_least(size - 1, 1.0)]):
            statistics[channels * row + channel] = value


def given_moments(frame: TangentFrame, mean: Pointer, variance: Pointer, statistics: Pointer) -> None:
    for channel in loop(frame.channels):
        for row, given in enumerate([mean, variance, variance]):
            statistics[frame.channels * row + channel] = given[channel]


def set_tangent_frame(
    frame: TangentFrame, statistics: Pointer, gamma: Pointer, bias: Pointer, eps: Value
) -> None:
    for channel in loop(frame.channels):
        inverse = 1 / sqrt(statistics[frame.channels + channel].to("double") + eps)
        frame.mean[channel], frame.inverse_deviation[channel] = statistics[channel], inverse
        frame.scale[channel] = gamma[channel].to("double") * frame.unit * inverse
        frame.shift[channel] = bias[channel].to("double") * frame.unit


def affine_gradients(frame: TangentFrame, total: Pointer, grad_gamma: Pointer, grad_bias: Pointer) -> None:
    """Find the gradients of the norm's parameters from this rank's `total` of `output_backward`."""
    for channel in loop(frame.channels):
        inverse = frame.inverse_deviation[channel].to("double")
        grad_bias[channel] = total[channel] * frame.unit
        grad_gamma[channel] = total[frame.channels + channel] * inverse * frame.unit


def moments_response(frame: TangentFrame, total: Pointer, response: Pointer) -> None:
    """Find what the statistics take off the gradient: a constant, and then a multiple of v − mean."""
    channels, size = frame.channels, frame.size[0].to("double")
    for channel in loop(channels):
        inverse = frame.inverse_deviation[channel].to("double")
        response[channel] = total[channel] / size
        response[channels + channel] = total[channels + channel] * inverse * inverse / size


def standardising_backward(
    tiles: Tiles,
    record: Planes,
    ball: BallConstants,
    frame: TangentFrame,
    response: Pointer | None,
    incoming: FeatureMap,
    gradients: Planes,
    relu: bool,
) -> None:
    """Turn the `incoming` gradient of the norm's output, or of its `relu`, into that of the points."""
    for tile in tiles:
        norm, grad = (
            Standardised(tile, read_points(tile, record, ball), frame, ball),
            tile.read_once(incoming),
        )
        if relu:
            grad = rectified_backward(grad, norm.output)
        if response is not None:
            grad = grad - per_channel(response) - norm.centred * per_channel(response + tile.channels)
        norm.logmap.write_backward(grad * per_channel(frame.scale), gradients)
