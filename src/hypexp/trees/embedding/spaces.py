"""The spaces in which points move: flat, and two models of curvature -1.

A table of points is dim × count, so that on a CPU every operation vectorises over the points. A tangent
vector is written in an orthonormal frame, the origin's carried out along the radius. Its Euclidean norm is
then its length, and it reads the same in the ball and on the hyperboloid.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from hypexp.geometry import hyperboloid, maps, mobius

# At this distance from the origin, float64 still places a point to within 1e-5.
MAX_RADIUS = 25.0
TINY = 1e-150


class Chart(NamedTuple):
    """Conformal coordinates: near point i, a length is scale[i] times the Euclidean one."""

    coordinates: Tensor
    scale: Tensor


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)


class Space(ABC):
    """A distance rises with the squared chord q = ‖x − y‖² λ_x λ_y, with x, y and λ from `chart`."""

    @abstractmethod
    def clip(self, points: Tensor, radius: float) -> Tensor:
        """Pull the points that lie beyond `radius` back towards the origin."""

    @abstractmethod
    def chart(self, points: Tensor) -> Chart: ...

    @abstractmethod
    def distance(self, squared_chord: Tensor) -> tuple[Tensor, Tensor]:
        """The distance, and its derivative by the squared chord. That is finite at 0 too."""

    @abstractmethod
    def gradient(self, chart: Chart, by_coordinates: Tensor, by_log_scale: Tensor) -> Tensor:
        """The Riemannian gradient, from the derivatives by the chart's two parts."""

    @abstractmethod
    def expmap_transport(self, points: Tensor, step: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        """exp(step) from each point, and the vector `carried` transported along with it."""


class Flat(Space):
    def clip(self, points: Tensor, radius: float) -> Tensor:
        return points if radius == math.inf else _shorten(points, radius)

    def chart(self, points: Tensor) -> Chart:
        return Chart(points, torch.ones_like(points[0]))

    def distance(self, squared_chord: Tensor) -> tuple[Tensor, Tensor]:
        distance = squared_chord.sqrt()
        return distance, 0.5 / distance.clamp_min(TINY)

    def gradient(self, chart: Chart, by_coordinates: Tensor, by_log_scale: Tensor) -> Tensor:
        return by_coordinates

    def expmap_transport(self, points: Tensor, step: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        return points + step, carried


class Hyperbolic(Space):
    """The chart is the Poincaré ball."""

    def distance(self, squared_chord: Tensor) -> tuple[Tensor, Tensor]:
        """cosh d = 1 + q/2."""
        half = squared_chord / 2
        sinh = torch.addcmul(squared_chord, half, half).sqrt()
        return (half + sinh).log1p(), 0.5 / sinh.clamp_min(TINY)

    def gradient(self, chart: Chart, by_coordinates: Tensor, by_log_scale: Tensor) -> Tensor:
        """∂ log λ/∂x = λx, and the frame's vectors are 1/λ long in the chart."""
        return torch.addcmul(by_coordinates / chart.scale, chart.coordinates, by_log_scale)


class Ball(Hyperbolic):
    def clip(self, points: Tensor, radius: float) -> Tensor:
        return _shorten(points, math.tanh(min(radius, MAX_RADIUS) / 2))

    def chart(self, points: Tensor) -> Chart:
        return Chart(points, mobius.conformal_factor(points.T, points.new_ones(()))[:, 0])

    def expmap_transport(self, points: Tensor, step: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        """x ⊕ exp₀(step/2), since λ is 2 at the origin. The frame turns by the gyration of the two."""
        c = points.new_ones(())
        end = maps.expmap0(step.T / 2, c)
        return mobius.add(points.T, end, c).T, mobius.gyration(points.T, end, carried.T, c).T


class Hyperboloid(Hyperbolic):
    """A point is the space part X of (√(1 + ‖X‖²), X)."""

    def clip(self, points: Tensor, radius: float) -> Tensor:
        return _shorten(points, math.sinh(min(radius, MAX_RADIUS)))

    def chart(self, points: Tensor) -> Chart:
        coordinates, scale = hyperboloid.to_ball(points.T)
        return Chart(coordinates.T, scale[:, 0])

    def expmap_transport(self, points: Tensor, step: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        """The ball's step, in the hyperboloid's coordinates."""
        c = points.new_ones(())
        start, end = points.T, hyperboloid.expmap0(step.T / 2, c)
        (x, _), (w, _) = hyperboloid.to_ball(start), hyperboloid.to_ball(end)
        return hyperboloid.mobius_add(start, end).T, mobius.gyration(x, w, carried.T, c).T


def _shorten(points: Tensor, limit: float) -> Tensor:
    return mobius.clip(points.T, points.new_full((), limit)).T
