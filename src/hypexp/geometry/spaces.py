"""The public face of the geometry: small modules that own c and pass it to the stateless functions."""

import torch
from torch import Tensor, nn

from hypexp import checks
from hypexp.geometry import lorentz, maps, measures, mobius, pairwise


class _Space(nn.Module):
    def __init__(self, c: float | Tensor | nn.Module = 1.0) -> None:
        super().__init__()
        if isinstance(c, Tensor):
            checks.require(c.dim() == 0, f"c must be one number, not a tensor of shape {tuple(c.shape)}.")
        # While compiling, even a Python number may be a symbol with no value to check.
        if not isinstance(c, nn.Module) and not torch.compiler.is_compiling():
            checks.curvature(float(c.detach() if isinstance(c, Tensor) else c))
        self.curvature = c

    @property
    def c(self) -> float | Tensor:
        """The current value of c. The space's curvature is −c."""
        return self.curvature() if isinstance(self.curvature, nn.Module) else self.curvature

    def _with_c(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """The tensors and then c, all in one dtype, which is float32 or better."""
        tensors = _promoted(*tensors)
        c = self.c
        return *tensors, c.to(tensors[0]) if isinstance(c, Tensor) else tensors[0].new_full((), c)

    def extra_repr(self) -> str:
        return "" if isinstance(self.curvature, nn.Module) else f"c={self.curvature}"


def _promoted(*tensors: Tensor) -> tuple[Tensor, ...]:
    sizes = [tensor.shape[-1] for tensor in tensors]
    # Broadcasting would otherwise turn a point with one coordinate into some other point.
    if any(size != sizes[0] for size in sizes):
        raise ValueError(
            f"The last axis holds the coordinates, so its sizes must agree, but they are {sizes}."
        )
    dtype = torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32
    return tuple(tensor.to(dtype) for tensor in tensors)


class PoincareBall(_Space):
    """The Poincaré ball of curvature −c, whose radius is 1/√c.

    Coordinates lie along the last axis, and other axes broadcast. Results are float32 or better, and points
    that come back stay `margin` of the radius short of the boundary. `c` is a number, a 0-dim tensor, or
    a `hypexp.nn.Curvature`, which may be learnable and shared with layers.
    """

    def __init__(self, c: float | Tensor | nn.Module = 1.0, margin: float = 1e-5) -> None:
        super().__init__(c)
        if not torch.compiler.is_compiling():
            checks.fraction("margin", margin)
        self.margin = margin

    def project(self, x: Tensor) -> Tensor:
        """x, drawn back to the radius (1 − margin)/√c if it lies beyond."""
        x, c = self._with_c(x)
        return mobius.project(x, c, self.margin)

    def clip(self, v: Tensor, r: float) -> Tensor:
        """Feature clipping, v·min(1, r/‖v‖). `expmap0` of the result lies within tanh(√c·r)/√c."""
        if not torch.compiler.is_compiling():
            checks.positive("r", r)
        (v,) = _promoted(v)
        return mobius.clip(v, v.new_full((), r))

    def conformal_factor(self, x: Tensor) -> Tensor:
        """λₓ = 2/(1 − c‖x‖²), one number a point: a tangent vector v at x has length λₓ‖v‖."""
        return mobius.conformal_factor(*self._with_c(x)).squeeze(-1)

    def mobius_add(self, x: Tensor, y: Tensor) -> Tensor:
        """x ⊕ y."""
        return self.project(mobius.add(*self._with_c(x, y)))

    def mobius_scalar_mul(self, r: float | Tensor, x: Tensor) -> Tensor:
        """r ⊗ x, the point r times as far from the origin. A tensor `r` has the shape (…, 1)."""
        return self.project(maps.scalar_mul(_one_a_point("r", r), *self._with_c(x)))

    def gyration(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """gyr[x, y]v, the rotation for which x ⊕ (y ⊕ v) = (x ⊕ y) ⊕ gyr[x, y]v."""
        return mobius.gyration(*self._with_c(x, y, v))

    def expmap0(self, v: Tensor) -> Tensor:
        """The point that the tangent vector v reaches from the origin, at the distance 2‖v‖."""
        return self.project(maps.expmap0(*self._with_c(v)))

    def logmap0(self, x: Tensor) -> Tensor:
        """The tangent vector at the origin that reaches x."""
        return maps.logmap0(*self._with_c(x))

    def expmap(self, x: Tensor, v: Tensor) -> Tensor:
        """The point that the tangent vector v reaches from x."""
        return self.project(maps.expmap(*self._with_c(x, v)))

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        """The tangent vector at x that reaches y."""
        return maps.logmap(*self._with_c(x, y))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The tangent vector v at x, carried in parallel along the geodesic to y."""
        return maps.transport(*self._with_c(x, y, v))

    def geodesic(self, t: float | Tensor, x: Tensor, y: Tensor) -> Tensor:
        """The point the share t of the way from x to y. A tensor `t` has the shape (…, 1)."""
        return self.project(maps.geodesic(_one_a_point("t", t), *self._with_c(x, y)))

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        """The length of the geodesic from x to y."""
        return measures.dist(*self._with_c(x, y))

    def cdist(self, x: Tensor, y: Tensor) -> Tensor:
        """The distances (…, rows, columns) from each point of x (…, rows, n) to each of y (…, columns, n)."""
        if min(x.dim(), y.dim()) < 2:
            raise ValueError(
                f"cdist needs points of shape (…, count, n), not {tuple(x.shape)} and {tuple(y.shape)}."
            )
        return pairwise.cdist(*self._with_c(x, y))

    def angle(self, x: Tensor, vertex: Tensor, y: Tensor) -> Tensor:
        """The angle at `vertex` between the geodesics to x and to y, in radians."""
        return measures.angle(*self._with_c(x, vertex, y))

    def defect(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """How far the triangle's angles fall short of π. This is c times its area."""
        return measures.defect(*self._with_c(x, y, z))

    def midpoint(self, points: Tensor, weights: Tensor | None = None) -> Tensor:
        """The Poincaré midpoint of `points` (…, count, n), under `weights` (…, count) of 0 or more."""
        points, c = self._with_c(points)
        return self.project(measures.midpoint(points, _weight_column(points, weights), c))

    def frechet_mean(self, points: Tensor, weights: Tensor | None = None, iterations: int = 50) -> Tensor:
        """The point with the least weighted sum of squared distances. Shapes are as for `midpoint`."""
        checks.require(iterations >= 0, "iterations must be 0 or more.")
        points, c = self._with_c(points)
        return self.project(measures.frechet_mean(points, _weight_column(points, weights), c, iterations))

    def to_lorentz(self, x: Tensor) -> Tensor:
        """The same point in `Lorentz(c)`, with one more coordinate."""
        return lorentz.from_ball(*self._with_c(x))

    def from_lorentz(self, x: Tensor) -> Tensor:
        """A point of `Lorentz(c)` in the ball, with one coordinate fewer."""
        return self.project(lorentz.to_ball(*self._with_c(x)))


def _one_a_point(name: str, factor: float | Tensor) -> float | Tensor:
    """Require one factor for each point, since broadcasting would give each coordinate its own."""
    if isinstance(factor, Tensor) and factor.dim() > 0 and factor.shape[-1] != 1:
        raise ValueError(
            f"{name} must be a number or have the shape (…, 1), not {tuple(factor.shape)}. "
            f"Pass {name}[..., None]."
        )
    return factor


def _weight_column(points: Tensor, weights: Tensor | None) -> Tensor:
    if points.dim() < 2 or points.shape[-2] == 0:
        raise ValueError(f"A mean needs points of shape (…, count, n), count > 0, not {tuple(points.shape)}.")
    if weights is None:
        return points.new_ones(points.shape[-2], 1)
    if weights.dim() == 0 or weights.shape[-1] != points.shape[-2]:
        raise ValueError(f"Weights must have the shape (…, {points.shape[-2]}), not {tuple(weights.shape)}.")
    return weights.to(points.dtype).unsqueeze(-1)


class Lorentz(_Space):
    """The hyperboloid of curvature −c: points (x₀, x₁, …, xₙ) with ⟨x, x⟩ = −1/c and x₀ > 0.

    Axes, dtypes and `c` are as for `PoincareBall`, whose `to_lorentz` and `from_lorentz` link the two.
    """

    def inner(self, x: Tensor, y: Tensor) -> Tensor:
        """The Lorentz product ⟨x, y⟩ = −x₀y₀ + Σxᵢyᵢ."""
        return lorentz.inner(*_promoted(x, y))

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        """The length of the geodesic from x to y, acosh(−c⟨x, y⟩)/√c."""
        return lorentz.dist(*self._with_c(x, y))

    def project(self, x: Tensor) -> Tensor:
        """x, with the x₀ that puts it on the hyperboloid."""
        return lorentz.project(*self._with_c(x))

    def expmap0(self, v: Tensor) -> Tensor:
        """The point that the tangent vector (0, v) reaches from the origin, at the distance ‖v‖."""
        return lorentz.expmap0(*self._with_c(v))

    def logmap0(self, x: Tensor) -> Tensor:
        """The v for which `expmap0(v)` is x."""
        return lorentz.logmap0(*self._with_c(x))
