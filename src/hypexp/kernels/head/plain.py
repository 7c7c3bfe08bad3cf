"""The head under plain autograd: what the CPU runs, and the oracle for the Triton backend.

On the unit hyperboloid a class is a hyperplane with a unit normal (b, W), ‖W‖² − b² = 1, and a point
(X₀, X) lies at the signed distance asinh(⟨X, W⟩ − X₀b)/√c from it. Ganea's head and the HNN++ head differ
only in how their parameters give W and b, so either is one matrix product.
"""

import math

import torch
from torch import Tensor

from hypexp.geometry.elementary import dot, floored_norm

# Points stop 1e-3 of the ball's radius short of its boundary, as in the clipped paper's line of code.
MAX_THETA = 2 * math.atanh(1 - 1e-3)


def _theta(norm: Tensor, two_s: Tensor, clip_radius: float | None) -> Tensor:
    """√c times the distance from the origin of exp₀ of a clipped vector."""
    clipped = norm if clip_radius is None else norm.clamp_max(clip_radius)
    return (two_s * clipped).clamp_max(MAX_THETA)


def _plane_through_point(unit: Tensor, point: Tensor, two_s: Tensor) -> tuple[Tensor, Tensor]:
    """Ganea's hyperplane: it holds exp₀(point), and its normal is `unit` carried there from the origin."""
    norm = floored_norm(point)
    theta = _theta(norm, two_s, None)
    direction = point / norm
    offset = theta.sinh() * dot(direction, unit)
    # tanh(θ/2)·sinh θ is cosh θ − 1, without the cancellation.
    return torch.addcmul(unit, direction, offset * (theta / 2).tanh()), offset.squeeze(-1)


def _plane_at_distance(unit: Tensor, bias: Tensor, two_s: Tensor) -> tuple[Tensor, Tensor]:
    """Return the HNN++ hyperplane: it crosses the line along `unit` squarely, at exp₀(bias·unit)."""
    theta = two_s * bias
    return unit * theta.cosh().unsqueeze(-1), theta.sinh()


def with_riemannian_gradient(features: Tensor, theta: Tensor) -> Tensor:
    """Return the same values, whose gradient is scaled by the inverse metric at θ on its way back."""
    return torch.lerp(features.detach(), features, (1 + theta.detach().cosh()) ** -2)


def logits(
    features: Tensor, weight: Tensor, position: Tensor, c: Tensor, clip_radius: float | None, riemannian: bool
) -> Tensor:
    two_s = 2 * c.sqrt()
    if riemannian:
        features = with_riemannian_gradient(features, _theta(floored_norm(features), two_s, clip_radius))
    weight_norm = floored_norm(weight)
    plane = _plane_through_point if position.dim() == 2 else _plane_at_distance
    normal, offset = plane(weight / weight_norm, position, two_s)
    norm = floored_norm(features)
    theta = _theta(norm, two_s, clip_radius)
    sinh_distance = (features @ normal.T) * (theta.sinh() / norm) - theta.cosh() * offset
    return sinh_distance.asinh() * (weight_norm.squeeze(-1) * (4 / two_s))
