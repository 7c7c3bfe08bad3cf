"""Products along the last axis, and the ratios that are 0/0 at the origin.

Per-point scalars keep a last axis of length 1, so that they broadcast against the points.
"""

import torch
from torch import Tensor

MIN_NORM = 1e-15


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def dot(x: Tensor, y: Tensor) -> Tensor:
    # Not `vecdot` or a matrix product, which autocast would run in half precision.
    return (x * y).sum(-1, keepdim=True)


def norm(x: Tensor) -> Tensor:
    """‖x‖, whose gradient at 0 is 0."""
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True)


def floored_norm(x: Tensor) -> Tensor:
    """‖x‖, safe to divide by."""
    return norm(x).clamp_min(MIN_NORM)


def boundary_gap(x: Tensor, c: Tensor) -> Tensor:
    """1 − c‖x‖². On and past the boundary it is the dtype's resolution, so that results stay finite."""
    return (1 - c * dot(x, x)).clamp_min(torch.finfo(x.dtype).eps)


def boundary_gap_backward(grad: Tensor, x: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """Turn the gradient of `boundary_gap` into those of x and c."""
    square = dot(x, x)
    grad = torch.where(1 - c * square < torch.finfo(x.dtype).eps, 0, grad)
    return -2 * c * grad * x, -grad * square


def near_zero(t: Tensor) -> tuple[Tensor, Tensor]:
    """Return where t ≥ 0 is small enough for a short series, and t with a harmless value in those places.

    At the threshold, the series' error and the closed form's cancellation are about equal.
    """
    small = t < torch.finfo(t.dtype).eps ** 0.2
    return small, torch.where(small, 0.5, t)


def or_series(small: Tensor, t: Tensor, coefficients: tuple[float, ...], elsewhere: Tensor) -> Tensor:
    """Σ coefficients[k]·tᵏ where t is `small`."""
    t = torch.where(small, t, 0)
    total = t * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = t * (total + coefficient)
    return torch.where(small, total + coefficients[0], elsewhere)


def arc_ratio(p: Tensor) -> Tensor:
    """δ/sinh δ, as a function of p = sinh²(δ/2)."""
    small, safe = near_zero(p)
    root = safe.sqrt()
    exact = root.asinh() / (root * (1 + safe).sqrt())
    return or_series(small, p, (1, -2 / 3, 8 / 15, -16 / 35, 128 / 315), exact)


def arc_ratio_slope(p: Tensor, ratio: Tensor) -> Tensor:
    """Return the derivative of `arc_ratio`, given its value."""
    small, safe = near_zero(p)
    exact = (1 - (1 + 2 * safe) * ratio) / (2 * safe) / (1 + safe)
    return or_series(small, p, (-2 / 3, 16 / 15, -48 / 35, 512 / 315), exact)
