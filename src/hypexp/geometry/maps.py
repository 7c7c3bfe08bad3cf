"""The ball's exponential and logarithmic maps. Throughout, s = √c and bₓ = 1 − c‖x‖²."""

from typing import Any

import torch
from torch import Tensor

from hypexp.geometry import mobius
from hypexp.geometry.elementary import (
    MIN_NORM,
    arc_ratio,
    arc_ratio_slope,
    boundary_gap,
    boundary_gap_backward,
    dot,
    near_zero,
    or_series,
)
from hypexp.geometry.hand_derived import HandDerived, unbroadcast


def expmap0(v: Tensor, c: Tensor) -> Tensor:
    """exp₀(v) = tanh(s‖v‖)·v/(s‖v‖)."""
    return _Exp0.apply(v, c)


def _tanh_ratio(t: Tensor) -> Tensor:
    """tanh(√t)/√t."""
    root = t.clamp_min(MIN_NORM**2).sqrt()
    return root.tanh() / root


def _expmap0_backward(grad: Tensor, v: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    square = dot(v, v)
    t = c * square
    ratio = _tanh_ratio(t)
    small, safe = near_zero(t)
    exact = (1 - safe * ratio.square() - ratio) / (2 * safe)
    grad_t = dot(grad, v) * or_series(small, t, (-1 / 3, 4 / 15, -17 / 105, 248 / 2835), exact)
    return ratio * grad + 2 * c * grad_t * v, grad_t * square


class _Exp0(HandDerived):
    @staticmethod
    def forward(v: Tensor, c: Tensor) -> Tensor:
        return v * _tanh_ratio(c * dot(v, v))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        v, c = inputs = ctx.saved_tensors
        return unbroadcast(inputs, *_expmap0_backward(grad, v, c))


def logmap0(x: Tensor, c: Tensor) -> Tensor:
    """log₀(x) = atanh(s‖x‖)·x/(s‖x‖)."""
    return _Log0.apply(x, c)


def _atanh_ratio(t: Tensor) -> Tensor:
    """atanh(√t)/√t, which stops growing where `boundary_gap` stops shrinking."""
    root = t.clamp(MIN_NORM**2, 1 - torch.finfo(t.dtype).eps).sqrt()
    return root.atanh() / root


class _Log0(HandDerived):
    @staticmethod
    def forward(x: Tensor, c: Tensor) -> Tensor:
        return x * _atanh_ratio(c * dot(x, x))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, c = inputs = ctx.saved_tensors
        t = c * dot(x, x)
        ratio = _atanh_ratio(t)
        small, safe = near_zero(t)
        slope = or_series(
            small, t, (1 / 3, 2 / 5, 3 / 7, 4 / 9), (1 / boundary_gap(x, c) - ratio) / (2 * safe)
        )
        grad_x, grad_c = boundary_gap_backward(-slope * dot(grad, x), x, c)
        return unbroadcast(inputs, ratio * grad + grad_x, grad_c)


def expmap(x: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """expₓ(v) = x ⊕ exp₀(v/bₓ)."""
    return mobius.add(x, _ExpStep.apply(x, v.view_as(v), c), c)


class _ExpStep(HandDerived):
    @staticmethod
    def forward(x: Tensor, v: Tensor, c: Tensor) -> Tensor:
        step = v / boundary_gap(x, c)
        return step * _tanh_ratio(c * dot(step, step))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, v, c = inputs = ctx.saved_tensors
        gap_x = boundary_gap(x, c)
        step = v / gap_x
        grad_step, grad_c = _expmap0_backward(grad, step, c)
        grad_x, grad_c_x = boundary_gap_backward(-dot(grad_step, step) / gap_x, x, c)
        return unbroadcast(inputs, grad_x, grad_step / gap_x, grad_c + grad_c_x)


def logmap(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    """logₓ(y) = bₓ·log₀(−x ⊕ y) = bₓ·(δ/sinh δ)·(w/b_y − px), with w = y − x.

    δ is s times the distance, and p = sinh²(δ/2) = c‖w‖²/(bₓb_y). The second form never builds −x ⊕ y,
    which for distant points rounds onto the boundary.
    """
    return _Log.apply(x, y.view_as(y), c)


class _Log(HandDerived):
    @staticmethod
    def forward(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
        w, gap_x, gap_y = y - x, boundary_gap(x, c), boundary_gap(y, c)
        p = c * dot(w, w) / (gap_x * gap_y)
        return gap_x * arc_ratio(p) * (w / gap_y - p * x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, y, c = inputs = ctx.saved_tensors
        w, gap_x, gap_y = y - x, boundary_gap(x, c), boundary_gap(y, c)
        p_over_c = dot(w, w) / (gap_x * gap_y)
        p = c * p_over_c
        ratio = arc_ratio(p)
        along_w, along_x = dot(grad, w) / gap_y, dot(grad, x)
        along = along_w - p * along_x
        grad_p = gap_x * (arc_ratio_slope(p, ratio) * along - ratio * along_x)
        grad_w = (gap_x * ratio * grad + (2 * c * grad_p / gap_x) * w) / gap_y
        grad_x, grad_c_x = boundary_gap_backward(ratio * along - grad_p * p / gap_x, x, c)
        grad_y, grad_c_y = boundary_gap_backward(-(gap_x * ratio * along_w + grad_p * p) / gap_y, y, c)
        grad_c = grad_p * p_over_c + grad_c_x + grad_c_y
        return unbroadcast(inputs, grad_x - grad_w - (gap_x * ratio * p) * grad, grad_y + grad_w, grad_c)


def scalar_mul(r: float | Tensor, x: Tensor, c: Tensor) -> Tensor:
    """r ⊗ x = exp₀(r·log₀(x))."""
    return expmap0(r * logmap0(x, c), c)


def geodesic(t: float | Tensor, x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    """x ⊕ t ⊗ (−x ⊕ y) = expₓ(t·logₓ(y))."""
    return expmap(x, t * logmap(x, y, c), c)


def transport(x: Tensor, y: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """(λₓ/λ_y)·gyr[y, −x]v."""
    return mobius.gyration(y, -x, v, c) * (boundary_gap(y, c) / boundary_gap(x, c))
