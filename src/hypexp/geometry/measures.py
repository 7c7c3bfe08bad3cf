"""Distances, angles and means in the ball. Throughout, s = √c and bₓ = 1 − c‖x‖²."""

import torch
from torch import Tensor

from hypexp.geometry import mobius
from hypexp.geometry.elementary import arc_ratio, boundary_gap, dot, floored_norm, norm


def dist(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    """(2/s)·atanh(s‖−x ⊕ y‖) = (2/s)·asinh(s‖x − y‖/√(bₓb_y)). At x = y the gradient is 0."""
    return dist_from_euclidean(norm(x - y), boundary_gap(x, c) * boundary_gap(y, c), c).squeeze(-1)


def dist_from_euclidean(euclidean: Tensor, gaps: Tensor, c: Tensor) -> Tensor:
    """Return the distance, from ‖x − y‖ and bₓb_y."""
    s = c.sqrt()
    return 2 / s * (s * euclidean * gaps.rsqrt()).asinh()


def angle(x: Tensor, vertex: Tensor, y: Tensor, c: Tensor) -> Tensor:
    """2·atan2(‖u − v‖, ‖u + v‖), where u and v are the directions of −vertex ⊕ x and −vertex ⊕ y.

    Unlike acos⟨u, v⟩, this keeps its digits, and a finite gradient, at 0 and π.
    """
    u, v = mobius.add(-vertex, x, c), mobius.add(-vertex, y, c)
    u, v = u / floored_norm(u), v / floored_norm(v)
    return 2 * torch.atan2(norm(u - v), floored_norm(u + v)).squeeze(-1)


def defect(x: Tensor, y: Tensor, z: Tensor, c: Tensor) -> Tensor:
    """π less the three angles = 2·atan2(c‖u ∧ v‖, 1 − c⟨u, v⟩), with u = −x ⊕ y and v = −x ⊕ z.

    The second form is accurate for small triangles too, and 0 when corners coincide.
    """
    u, v = mobius.add(-x, y, c), mobius.add(-x, z, c)
    base = floored_norm(u)
    height = norm(v - dot(v, u / base) * (u / base))
    cosine = (1 - c * dot(u, v)).clamp_min(torch.finfo(u.dtype).eps)
    return 2 * torch.atan2(c * base * height, cosine).squeeze(-1)


def midpoint(points: Tensor, weights: Tensor, c: Tensor) -> Tensor:
    """½ ⊗ (Σwλx/Σw(λ − 1)) over the last axis but one, for `weights` of shape (…, count, 1).

    With Σw = 1, ω = w/b, W = Σω and x̄ = Σωx/W, that is 2Wx̄/(2W − 1 + √(1 + 4cW·Σω‖x − x̄‖²)). The root is
    the Lorentz norm of the points' mean on the hyperboloid, written as a variance so that it does not cancel
    for a tight cluster far out. Where every weight is 0, the result is the origin.
    """
    weighted = (weights != 0).any(-2)
    weights = torch.where(weighted.unsqueeze(-2), weights, 1)
    shares = weights / weights.sum(-2, keepdim=True) / boundary_gap(points, c)
    total = shares.sum(-2)
    centre = (shares * points).sum(-2) / total
    offsets = points - centre.unsqueeze(-2)
    spread = 4 * c * total * (shares * dot(offsets, offsets)).sum(-2)
    return centre * (2 * total * weighted / (2 * total - 1 + (1 + spread).sqrt()))


def frechet_mean(points: Tensor, weights: Tensor, c: Tensor, iterations: int) -> Tensor:
    """argmin over μ of Σw·d(μ, x)²: from the midpoint, repeat μ ← the midpoint under weights wδ/sinh δ.

    Here δ = s·d(μ, x). No step increases the sum. The count is fixed, since a test for convergence would
    make the device wait for the host.
    """
    mean = midpoint(points, weights, c)
    gaps = boundary_gap(points, c)
    for _ in range(iterations):
        offsets = points - mean.unsqueeze(-2)
        p = c * dot(offsets, offsets) / (gaps * boundary_gap(mean, c).unsqueeze(-2))
        mean = midpoint(points, weights * arc_ratio(p), c)
    return mean
