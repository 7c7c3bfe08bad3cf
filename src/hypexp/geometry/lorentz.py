"""The Lorentz model: points (x₀, x₁, …, xₙ) with ⟨x, x⟩ = −1/c and x₀ > 0. Throughout, s = √c.

All but `inner` read a point's space part alone and derive x₀ from it, so that a point which rounding has
pushed off the hyperboloid does no harm. X = s·(x₁, …, xₙ) and X₀ = √(1 + ‖X‖²) lie on the unit hyperboloid.
"""

import torch
from torch import Tensor

from hypexp.geometry.elementary import boundary_gap, floored_norm, norm
from hypexp.geometry.hyperboloid import time_part

# Near 44, sinh²θ overflows float32.
MAX_THETA = 40.0


def inner(x: Tensor, y: Tensor) -> Tensor:
    """⟨x, y⟩ = −x₀y₀ + Σxᵢyᵢ."""
    products = x * y
    return products[..., 1:].sum(-1) - products[..., 0]


def _point(space: Tensor, c: Tensor) -> Tensor:
    return torch.cat([time_part(space), space], -1) * c.rsqrt()


def project(x: Tensor, c: Tensor) -> Tensor:
    """x with x₀ = √(1/c + Σxᵢ²)."""
    space = x[..., 1:]
    return torch.cat([time_part(c.sqrt() * space) * c.rsqrt(), space], -1)


def dist(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    """acosh(−c⟨x, y⟩)/s = (2/s)·asinh(‖chord‖/2), in forms that do not cancel for close points.

    With θ = asinh‖X‖, ‖chord‖² = 4sinh²((θ_X − θ_Y)/2) + ‖X‖‖Y‖·‖X/‖X‖ − Y/‖Y‖‖². That has no gradient at
    the origin, so near it chord = √((1 + X₀)(1 + Y₀))·(X/(1 + X₀) − Y/(1 + Y₀)).
    """
    s = c.sqrt()
    x, y = s * x[..., 1:], s * y[..., 1:]
    factor_x, factor_y = 1 + time_part(x), 1 + time_part(y)
    near = factor_x.sqrt() * factor_y.sqrt() * norm(x / factor_x - y / factor_y)
    length_x, length_y = norm(x).clamp_min(0.5), norm(y).clamp_min(0.5)
    radial = 2 * ((length_x.asinh() - length_y.asinh()) / 2).sinh()
    angular = length_x.sqrt() * length_y.sqrt() * norm(x / length_x - y / length_y)
    far = norm(torch.cat([radial, angular], -1))
    chord = torch.where(torch.minimum(length_x, length_y) < 1, near, far)
    return (2 / s * (chord / 2).asinh()).squeeze(-1)


def expmap0(v: Tensor, c: Tensor) -> Tensor:
    """(cosh θ, sinh θ·v/‖v‖)/s, with θ = min(s‖v‖, 40)."""
    scaled = c.sqrt() * v
    length = floored_norm(scaled)
    return _point(scaled / length * length.clamp_max(MAX_THETA).sinh(), c)


def logmap0(x: Tensor, c: Tensor) -> Tensor:
    """asinh‖X‖·X/(s‖X‖)."""
    space = x[..., 1:]
    length = floored_norm(c.sqrt() * space)
    return space / length * length.asinh()


def from_ball(x: Tensor, c: Tensor) -> Tensor:
    """((λₓ − 1)/s, λₓx), with λₓ = 2/(1 − c‖x‖²)."""
    return _point(x * (2 * c.sqrt() / boundary_gap(x, c)), c)


def to_ball(x: Tensor, c: Tensor) -> Tensor:
    """(x₁, …, xₙ)/(1 + sx₀)."""
    space = x[..., 1:]
    return space / (1 + time_part(c.sqrt() * space))
