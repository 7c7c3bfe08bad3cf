"""The ball's algebra: Möbius addition, gyration, the conformal factor and projection.

Throughout, bₓ = 1 − c‖x‖² and c is a 0-dim tensor. The textbook forms subtract nearly equal numbers when
y ≈ −x near the boundary; these are written around x + y, which is exact there.
"""

from typing import Any

import torch
from torch import Tensor

from hypexp.geometry.elementary import boundary_gap, boundary_gap_backward, dot, norm
from hypexp.geometry.hand_derived import HandDerived, unbroadcast


def add(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    """x ⊕ y = (bₓw + qx)/(bₓb_y + q), with w = x + y and q = c‖w‖²."""
    # The view lets `torch.compile` take x ⊕ x: it refuses one tensor as two arguments.
    return _Add.apply(x, y.view_as(y), c)


class _Add(HandDerived):
    @staticmethod
    def forward(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
        w, gap_x = x + y, boundary_gap(x, c)
        q = c * dot(w, w)
        return (gap_x * w + q * x) / (gap_x * boundary_gap(y, c) + q)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, y, c = inputs = ctx.saved_tensors
        w, gap_x, gap_y = x + y, boundary_gap(x, c), boundary_gap(y, c)
        square = dot(w, w)
        q = c * square
        denominator = gap_x * gap_y + q
        grad = grad / denominator
        along_w, along_x = dot(grad, w), dot(grad, x)
        grad_denominator = -(gap_x * along_w + q * along_x) / denominator
        grad_q = along_x + grad_denominator
        grad_w = gap_x * grad + 2 * c * grad_q * w
        grad_x, grad_c_x = boundary_gap_backward(along_w + grad_denominator * gap_y, x, c)
        grad_y, grad_c_y = boundary_gap_backward(grad_denominator * gap_x, y, c)
        grad_c = grad_q * square + grad_c_x + grad_c_y
        return unbroadcast(inputs, grad_x + grad_w + q * grad, grad_y + grad_w, grad_c)


def gyration(x: Tensor, y: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """gyr[x, y]v = v + 2(αΩv + Ω²v)/(bₓb_y + c‖w‖²), a rotation in the plane of x and y.

    Here w = x + y, α = bₓ + c⟨x, w⟩ and Ωv = c(⟨w, v⟩x − ⟨x, v⟩w).
    """
    w, gap_x = x + y, boundary_gap(x, c)
    once = c * (dot(w, v) * x - dot(x, v) * w)
    twice = c * (dot(w, once) * x - dot(x, once) * w)
    return v + 2 * ((gap_x + c * dot(x, w)) * once + twice) / (gap_x * boundary_gap(y, c) + c * dot(w, w))


def conformal_factor(x: Tensor, c: Tensor) -> Tensor:
    """λₓ = 2/(1 − c‖x‖²), with a last axis of length 1."""
    return _ConformalFactor.apply(x, c)


class _ConformalFactor(HandDerived):
    @staticmethod
    def forward(x: Tensor, c: Tensor) -> Tensor:
        return 2 / boundary_gap(x, c)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, c = inputs = ctx.saved_tensors
        return unbroadcast(inputs, *boundary_gap_backward(-2 * grad / boundary_gap(x, c).square(), x, c))


def clip(v: Tensor, radius: Tensor) -> Tensor:
    """v·min(1, radius/‖v‖)."""
    return _Clip.apply(v, radius)


def project(x: Tensor, c: Tensor, margin: float) -> Tensor:
    """x, clipped to the radius (1 − margin)/√c. On the boundary itself every distance would be infinite."""
    # A margin that rounding could swallow is no margin.
    return clip(x, (1 - max(margin, 8 * torch.finfo(x.dtype).eps)) * c.rsqrt())


class _Clip(HandDerived):
    @staticmethod
    def forward(v: Tensor, radius: Tensor) -> Tensor:
        return v * (radius / torch.maximum(norm(v), radius))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        v, radius = inputs = ctx.saved_tensors
        length = torch.maximum(norm(v), radius)
        direction = v / length
        grad_radius = torch.where(length > radius, dot(grad, direction), 0)
        return unbroadcast(inputs, (grad - grad_radius * direction) * (radius / length), grad_radius)
