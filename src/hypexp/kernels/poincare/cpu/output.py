"""The kernels from a record's points to the layer's output, and back: norm → ⊕ shortcut → log₀ → ReLU."""

from dataclasses import dataclass

from hypexp.kernels.poincare.cpu.batch_norm import Frame, Normalised
from hypexp.kernels.poincare.cpu.record import read_points
from hypexp.kernels.poincare.cpu.tangent_norm import Standardised, TangentFrame
from hypexp.kernels.poincare.cpu.tangents import (
    BallConstants,
    Expmap,
    Logmap,
    MobiusSum,
    Points,
    rectified,
    rectified_backward,
)
from hypexp.kernels.simd.functions import sqrt
from hypexp.kernels.simd.tiles import FeatureMap, Pixels, Planes, Tiles, Totals, summing
from hypexp.kernels.simd.vectors import Vector


@dataclass
class Stages:
    """What follows the record. A stage that is None is left out."""

    record: Planes
    ball: BallConstants
    frame: Frame | TangentFrame | None
    shortcut: FeatureMap | None
    relu: bool


class _Pass:
    """The stages on one tile."""

    def __init__(self, tile: Pixels, stages: Stages) -> None:
        self.tile, self.stages, ball = tile, stages, stages.ball
        points = read_points(tile, stages.record, ball)
        if isinstance(stages.frame, Frame):
            self.norm = Normalised(tile, points, stages.frame)
            points = self.norm.output
        if isinstance(stages.frame, TangentFrame):
            self.tangent_norm = Standardised(tile, points, stages.frame, ball)
            if stages.shortcut is None:
                tangents = self.tangent_norm.output
                self.output = rectified(tangents) if stages.relu else tangents
                return
            self.branch = Expmap(tile, tile.keep(self.tangent_norm.output), ball)
            points = self.branch.output
        if stages.shortcut is not None:
            self.shortcut = Expmap(tile, tile.read(stages.shortcut), ball)
            self.residual = MobiusSum(tile, points, self.shortcut.output, ball)
            points = self.residual.output
        self.logmap = Logmap(tile, points, ball, stages.relu)
        self.output = self.logmap.output

    def back_to_points(self, grad: Vector, grad_shortcut: FeatureMap | None) -> Points:
        """Return the gradient of the points before the shortcut, and write the shortcut's."""
        tile = self.tile
        grad_points = self.logmap.backward(tile.keep(self.logmap.through_relu(grad)))
        if grad_shortcut is not None:
            grad_points, grad_right = self.residual.backward(grad_points)
            tile.evaluate(tile.written(grad_shortcut, self.shortcut.backward(grad_right)))
        return grad_points

    def back_to_tangents(self, grad: Vector, grad_shortcut: FeatureMap | None) -> Vector:
        """Return the gradient of the tangent norm's output, and write the shortcut's."""
        if grad_shortcut is not None:
            return self.branch.backward(self.back_to_points(grad, grad_shortcut))
        return rectified_backward(grad, self.tangent_norm.output) if self.stages.relu else grad


def output(tiles: Tiles, stages: Stages, into: FeatureMap) -> None:
    for tile in tiles:
        tile.evaluate(tile.written(into, _Pass(tile, stages).output))


def output_backward(
    tiles: Tiles,
    stages: Stages,
    grad_output: FeatureMap,
    gradients: Planes,
    grad_shortcut: FeatureMap | None,
    totals: Totals | None,
    hessian_rows: Planes | None,
) -> None:
    """Write the `gradients` of the points, or with a norm those of Y or of the tangent norm's output.

    The forward pass is computed again. `totals` gains the norm's sums. For a Fréchet mean, its Hessian's
    follow: Σ δ coth δ as the last total, and `hessian_rows`, whose outer products add up to the radial part.
    """
    for tile in summing(tiles, totals):
        forward, grad = _Pass(tile, stages), tile.read_once(grad_output)
        if isinstance(stages.frame, TangentFrame):
            grad = forward.back_to_tangents(grad, grad_shortcut)
            # Without a shortcut, the next kernel finds this gradient sooner than it could be written.
            written = [] if grad_shortcut is None else [tile.written(gradients, grad)]
            tile.evaluate(*written, *forward.tangent_norm.backward(grad, totals))
        elif stages.frame is not None:
            grad_centred, sums = forward.norm.backward(forward.back_to_points(grad, grad_shortcut), totals)
            tile.evaluate(tile.written(gradients, grad_centred), *sums)
        elif grad_shortcut is not None:
            grad_points = forward.back_to_points(grad, grad_shortcut)
            tile.evaluate(tile.written(gradients, grad_points.space))
            gradients.store(tile, tile.channels, grad_points.versine)
        else:
            forward.logmap.write_backward(forward.logmap.through_relu(grad), gradients)
        if hessian_rows is not None and totals is not None:
            centred = forward.norm.centred
            tile.evaluate(tile.written(hessian_rows, centred.space * sqrt(centred.bend())))
            totals.add(tile, tile.channels * 2 + 1, centred.ratio * centred.cosh)
