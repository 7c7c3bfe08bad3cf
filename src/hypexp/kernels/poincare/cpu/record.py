"""The points that enter the norm, as the kernels pass them on and the backward pass keeps them.

A record is (batch, tiles, channels + 3, lanes): the capped points X, and then three numbers a pixel.
"""

from hypexp.kernels.poincare.cpu.tangents import BallConstants, Points
from hypexp.kernels.simd.functions import at_most
from hypexp.kernels.simd.tiles import Pixels, Planes

# A convolution's ‖p‖²; the versine before the cap; and what was taken off the exponents against overflow.
PATCH_SQUARES, VERSINE, EXCESS = range(3)
EXTRA_ROWS = 3


def read_points(tile: Pixels, record: Planes, ball: BallConstants) -> Points:
    return Points(tile.read(record), at_most(record.load(tile, tile.channels + VERSINE), ball.max_versine))


def read_gradient(tile: Pixels, gradients: Planes) -> Points:
    """Read the points' gradient, which between kernels has one more channel, for the versine's."""
    return Points(tile.read(gradients), gradients.load(tile, tile.channels))
