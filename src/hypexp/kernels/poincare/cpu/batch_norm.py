"""Batch norm on a tile: centre the points, Y = (−μ) ⊕ X, scale their distances δ by t, and move them to β.

Also the kernels that sum the batch's statistics, and that add their share of the gradient.
"""

from hypexp.geometry.hyperboloid import MAX_EXPONENT
from hypexp.kernels.poincare.arguments import MIN_VERSINE
from hypexp.kernels.poincare.cpu.record import read_points
from hypexp.kernels.poincare.cpu.statistics import Frame, Response
from hypexp.kernels.poincare.cpu.tangents import BallConstants, Points, sinh_of
from hypexp.kernels.simd.functions import at_least, at_most, hyperbolic_angle, sinh_and_versine
from hypexp.kernels.simd.tiles import Pixels, Planes, Tiles, Totals, summing
from hypexp.kernels.simd.tracing import Value, where, zeros
from hypexp.kernels.simd.vectors import Vector, per_channel


class Centred:
    """Y, with δ, its sinh and its cosh."""

    def __init__(self, tile: Pixels, points: Points, frame: Frame) -> None:
        m, factor = per_channel(frame.centre), points.versine + 2
        # λ·(x − m): near points cancel here, before anything large multiplies them.
        near = points.space - m * factor
        versine = at_least(tile.dot(near, near) * (frame.centre_factor[0] * 0.5) / factor, MIN_VERSINE)
        self.space = tile.keep(near - m * versine)
        self.sinh, self.cosh = sinh_of(versine), versine + 1
        self.delta, self.inverse = hyperbolic_angle(self.sinh, self.cosh), 1 / self.sinh
        self.ratio = self.delta * self.inverse

    def bend(self) -> Value:
        """(δ coth δ − 1)/sinh² δ: how much less the Fréchet mean's Hessian is along Y than across it."""
        return at_least(self.ratio * self.cosh - 1, 0.0) * self.inverse * self.inverse


class Normalised:
    def __init__(self, tile: Pixels, points: Points, frame: Frame) -> None:
        self.tile, self.frame, self.centred = tile, frame, Centred(tile, points, frame)
        self.m, self.b = per_channel(frame.centre), per_channel(frame.bias)
        y, self.tau = self.centred.space, self.centred.delta * frame.t[0]
        on_m, on_b = tile.sums(y * self.m, y * self.b)
        self.sinh_tau, versine_tau = sinh_and_versine(at_most(self.tau, MAX_EXPONENT))
        self.cosh_tau, self.stretch = versine_tau + 1, self.sinh_tau * self.centred.inverse
        of_m, of_b, time = self._mix(on_m * self.stretch, on_b * self.stretch, self.cosh_tau)
        self.output = Points(tile.keep(y * self.stretch + self.m * of_m + self.b * of_b), time - 1)

    def _mix(self, first: Value, second: Value, third: Value, transposed: bool = False) -> list[Value]:
        mixing, (down, across) = self.frame.mixing, (1, 3) if transposed else (3, 1)
        rows = [mixing + row * down for row in range(3)]
        return [first * row[0] + second * row[across] + third * row[2 * across] for row in rows]

    def backward(self, grad: Points, totals: Totals | None) -> tuple[Vector, list[Vector]]:
        """Y's gradient with the statistics held fixed, and vectors whose evaluation fills the `totals`.

        Those are the gradients for unit steps of μ and of β, as seen from the mean, and then t's.
        """
        tile, centred, y = self.tile, self.centred, self.centred.space
        on_m, on_b = tile.sums(grad.space * self.m, grad.space * self.b)
        of_m, of_b, grad_cosh = self._mix(on_m, on_b, grad.versine, transposed=True)
        grad_scaled, lever = (
            tile.keep(grad.space + self.m * of_m + self.b * of_b),
            per_channel(self.frame.lever),
        )
        levered = [] if totals is None else [y * lever, grad_scaled * lever]
        along, *turns = tile.sums(grad_scaled * y, *levered)
        grad_stretch = along * centred.inverse
        grad_tau = where(
            self.tau < MAX_EXPONENT, grad_stretch * self.cosh_tau + grad_cosh * self.sinh_tau, 0.0
        )
        radial = (grad_tau * self.frame.t[0] - grad_stretch * self.stretch * centred.cosh) * centred.inverse
        grad_centred = grad_scaled * self.stretch + y * (radial / centred.cosh)
        if totals is None:
            return grad_centred, []

        # Each step translates the points, and also turns the transport.
        point_turn, grad_turn = (turn * self.stretch for turn in turns)
        centre_step = grad_scaled * (point_turn - self.stretch * centred.cosh) - y * (grad_turn + radial)
        bias_step = grad_scaled * (point_turn + self.cosh_tau) + y * (grad_cosh * self.stretch - grad_turn)
        totals.add(tile, tile.channels * 2, grad_tau * centred.delta)
        return grad_centred, [
            totals.added(tile, 0, centre_step),
            totals.added(tile, tile.channels, bias_step),
        ]


def sum_points(tiles: Tiles, record: Planes, ball: BallConstants, totals: Totals) -> None:
    """Σ X, then Σ X₀ and the count."""
    for tile in summing(tiles, totals):
        points = read_points(tile, record, ball)
        tile.evaluate(totals.added(tile, 0, points.space))
        totals.add(tile, tile.channels, points.versine + 1)
        totals.add(tile, tile.channels + 1, zeros(tile.lanes) + 1)


def sum_distances(tiles: Tiles, record: Planes, ball: BallConstants, frame: Frame, totals: Totals) -> None:
    """Sum wY and w·cosh δ, with w = δ/sinh δ, which point to a better Fréchet mean; and then δ²."""
    for tile in summing(tiles, totals):
        centred = Centred(tile, read_points(tile, record, ball), frame)
        tile.evaluate(totals.added(tile, 0, centred.space * centred.ratio))
        totals.add(tile, tile.channels, centred.ratio * centred.cosh)
        totals.add(tile, tile.channels + 1, centred.delta * centred.delta)


def centring_backward(
    tiles: Tiles,
    record: Planes,
    ball: BallConstants,
    frame: Frame,
    response: Response | None,
    incoming: Planes,
    gradients: Planes,
) -> None:
    """Turn Y's `incoming` gradient into that of the points and their versines."""
    for tile in tiles:
        grad, m = tile.read(incoming), per_channel(frame.centre)
        if response is not None:
            centred, shared = (
                Centred(tile, read_points(tile, record, ball), frame),
                per_channel(response.vector),
            )
            radial = centred.ratio * response.rate[0]
            if response.frechet:
                radial += centred.bend() * tile.dot(centred.space, shared)
                shared *= centred.ratio
            grad = tile.keep(grad + shared - centred.space * (radial / centred.cosh))
        along = tile.dot(grad, m) * frame.centre_factor[0]
        tile.evaluate(tile.written(gradients, grad + m * along))
        gradients.store(tile, tile.channels, -along)
