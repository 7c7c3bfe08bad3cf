"""A table of points, in flat space or in the Poincaré ball of curvature −1.

A table is dim × count, so that on a CPU every operation vectorises over the points.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from hypexp.geometry import PoincareBall

# The default margin would stop the points at a distance of about 12 from the origin.
BALL = PoincareBall(1.0, margin=1e-12)


class Chart(NamedTuple):
    """Conformal coordinates: near point i, a length is scale[i] times the Euclidean one."""

    coordinates: Tensor
    scale: Tensor


def chart_of(points: Tensor, curved: bool) -> Chart:
    return Chart(points, BALL.conformal_factor(points.T) if curved else torch.ones_like(points[0]))


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)
