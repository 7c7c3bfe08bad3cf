"""The kernels from a record's points to the layer's output, and back: norm → ⊕ shortcut → log₀ → ReLU."""

from dataclasses import dataclass

from hypexp.kernels.poincare.cpu.batch_norm import Frame, Normalised
from hypexp.kernels.poincare.cpu.record import read_points
from hypexp.kernels.poincare.cpu.tangents import BallConstants, Expmap, Logmap, MobiusSum
from hypexp.kernels.simd.functions import sqrt
from hypexp.kernels.simd.tiles import Pixels, Planes, Tiles, Totals


@dataclass
class Stages:
    """What follows the record. A stage that is None is left out."""

    record: Planes
    ball: BallConstants
    frame: Frame | None
    shortcut: Planes | None
    relu: bool


class _Pass:
    def __init__(self, tile: Pixels, stages: Stages) -> None:
        points = read_points(tile, stages.record, stages.ball)
        if stages.frame is not None:
            self.norm = Normalised(tile, points, stages.frame)
            points = self.norm.output
        if stages.shortcut is not None:
            self.shortcut = Expmap(tile, tile.read(stages.shortcut), stages.ball)
            self.residual = MobiusSum(tile, points, self.shortcut.output, stages.ball)
            points = self.residual.output
        self.logmap = Logmap(tile, points, stages.ball, stages.relu)


def output(tiles: Tiles, stages: Stages, into: Planes) -> None:
    for tile in tiles:
        tile.evaluate(tile.written(into, _Pass(tile, stages).logmap.output))


def output_backward(
    tiles: Tiles,
    stages: Stages,
    grad_output: Planes,
    gradients: Planes,
    grad_shortcut: Planes | None,
    totals: Totals | None,
    hessian_rows: Planes | None,
) -> None:
    """Writes the points' `gradients` or, with a norm, Y's. The forward pass is computed again.

    `totals` gains the norm's sums. For a Fréchet mean, its Hessian's follow: Σ δ coth δ as the last total,
    and `hessian_rows`, whose outer products add up to the radial part.
    """
    for tile in tiles:
        forward = _Pass(tile, stages)
        grad = forward.logmap.backward(tile.keep(forward.logmap.through_relu(tile.read_once(grad_output))))
        if grad_shortcut is not None:
            grad, grad_right = forward.residual.backward(grad)
            tile.evaluate(tile.written(grad_shortcut, forward.shortcut.backward(grad_right)))
        if stages.frame is None:
            tile.evaluate(tile.written(gradients, grad.space))
            gradients.store(tile, tile.channels, grad.versine)
        else:
            grad_centred, sums = forward.norm.backward(grad, totals)
            tile.evaluate(tile.written(gradients, grad_centred), *sums)
        if hessian_rows is not None and totals is not None:
            centred = forward.norm.centred
            tile.evaluate(tile.written(hessian_rows, centred.space * sqrt(centred.bend())))
            totals.add(tile, tile.channels * 2 + 1, centred.ratio * centred.cosh)
