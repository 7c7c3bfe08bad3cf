"""Distances and midpoints of embeddings, on the ball or in the flat space that it becomes as c → 0.

An embedding is a tangent vector at the origin. `points` gives it one more coordinate, so that all the
distances between two sets come from one matrix product. That product cancels, so it is taken in float64.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from hypexp.geometry.elementary import dot
from hypexp.geometry.hyperboloid import expmap0, time_part

# √c times the distance from the origin at which float64 still resolves a thousandth of a unit.
MAX_THETA = 12.0
# Keeps the gradient of a square root finite where two points meet.
_FLOOR = 1e-30


class Metric(ABC):
    @abstractmethod
    def points(self, embeddings: Tensor) -> Tensor:
        """Map (…, dim) embeddings to the (…, 1 + dim) points that the other methods take."""

    @abstractmethod
    def midpoints(self, points: Tensor) -> Tensor:
        """Return the midpoint of each set of (…, count, 1 + dim) points."""

    @abstractmethod
    def remoteness(self, first: Tensor, second: Tensor) -> Tensor:
        """Return (…, rows, columns) values that order each row as the distances do, and cost less."""

    @abstractmethod
    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the (…, rows, columns) distances between two sets of points."""


class FlatMetric(Metric):
    """The distance 2‖u − v‖. A point is 2v, after its squared length."""

    def points(self, embeddings: Tensor) -> Tensor:
        doubled = 2 * embeddings.double()
        return torch.cat([dot(doubled, doubled), doubled], -1)

    def midpoints(self, points: Tensor) -> Tensor:
        return self.points(points.mean(-2)[..., 1:] / 2)

    def remoteness(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([torch.ones_like(first[..., :1]), -2 * first[..., 1:]], -1) @ second.mT

    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        return (first[..., :1] + self.remoteness(first, second)).clamp_min(_FLOOR).sqrt()


@dataclass(frozen=True)
class BallMetric(Metric):
    """The distance on the ball of curvature −c. A point lies on the unit hyperboloid, with its time first."""

    c: Tensor | float

    def points(self, embeddings: Tensor) -> Tensor:
        space = expmap0(embeddings.double(), self._c, MAX_THETA)
        return torch.cat([time_part(space), space], -1)

    def midpoints(self, points: Tensor) -> Tensor:
        """Return the Lorentzian centroids, which are also Einstein's midpoints."""
        total = points.sum(-2)
        return total / dot(_mirrored(total), total).sqrt()

    def remoteness(self, first: Tensor, second: Tensor) -> Tensor:
        """Return cosh(√c·distance)."""
        return _mirrored(first) @ second.mT

    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        half_sinh = ((self.remoteness(first, second) - 1) / 2).clamp_min(_FLOOR).sqrt()
        return 2 * half_sinh.asinh() / self._c**0.5

    @property
    def _c(self) -> Tensor | float:
        return self.c.double() if isinstance(self.c, Tensor) else self.c


def _mirrored(points: Tensor) -> Tensor:
    return torch.cat([points[..., :1], -points[..., 1:]], -1)
