"""The ball's points written on the unit hyperboloid, where nothing crowds against a boundary.

A point is its space part X, on the last axis. Its time part is X₀ = √(1 + ‖X‖²), its conformal factor is
λ = 1 + X₀, and x = X/λ is the same point in the unit ball. θ = asinh‖X‖ is √c times its distance from the
origin, and a cap on θ takes the place of the ball's projection. Autograd differentiates these functions,
twice if asked, also at the origin.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hypexp.geometry.elementary import dot

# Where other libraries project in float32: 4e-3 of the ball's radius short of its boundary.
DEFAULT_MAX_THETA = 6.21
# No argument of sinh exceeds this, so float32 holds the square of the result, even after a translation.
MAX_EXPONENT = 28.0
# A point at MAX_EXPONENT must still lie past the cap after a translation by a point within the cap.
LARGEST_MAX_THETA = MAX_EXPONENT / 2


def _root(squares: Tensor) -> Tensor:
    """Return a norm, floored where sinh(x)/x and asinh(x)/x are 1 to the last bit."""
    return squares.clamp_min(torch.finfo(squares.dtype).eps).sqrt()


def time_part(points: Tensor) -> Tensor:
    """X₀, with the last axis kept."""
    return (1 + dot(points, points)).sqrt()


def to_ball(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return each point in the unit ball, x, and its conformal factor λ."""
    factor = 1 + time_part(points)
    return points / factor, factor


def expmap0_gain(squares: Tensor, c: Tensor | float, max_theta: float = math.inf) -> Tensor:
    """X/v, for tangent vectors v of these squared norms."""
    theta = _root(4 * c * squares)
    return 2 * c**0.5 * theta.clamp_max(max_theta).sinh() / theta


def expmap0(tangents: Tensor, c: Tensor | float, max_theta: float = math.inf) -> Tensor:
    """sinh θ · v/‖v‖, with θ = min(2√c‖v‖, `max_theta`)."""
    return tangents * expmap0_gain(dot(tangents, tangents), c, max_theta)


def logmap0(points: Tensor, c: Tensor | float, max_theta: float = math.inf) -> Tensor:
    """θ · X/(2√c‖X‖), with θ = min(asinh‖X‖, `max_theta`)."""
    norm = _root(dot(points, points))
    return points * (norm.asinh().clamp_max(max_theta) / norm / (2 * c**0.5))


def cap(points: Tensor, max_theta: float) -> Tensor:
    """Draw the points past `max_theta` back to it, along their rays."""
    limit = math.sinh(max_theta)
    return points * (limit / dot(points, points).clamp_min(limit**2).sqrt())


def capped_sinh(exponents: Tensor, max_theta: float) -> Tensor:
    """cap(sinh(w)), without overflow: far past the cap only the differences between the |wₖ| matter."""
    excess = (exponents.detach().abs().amax(-1, keepdim=True) - MAX_EXPONENT).clamp_min(0)
    return cap((exponents - exponents.detach().clamp(-excess, excess)).sinh(), max_theta)


def mobius_add(left: Tensor, right: Tensor) -> Tensor:
    """X ⊕ Y = λ_Y·(s + ‖s‖²X/2), with s = x + y. Nearly opposed points cancel in s alone."""
    y, right_factor = to_ball(right)
    total = to_ball(left)[0] + y
    return right_factor * (total + dot(total, total) / 2 * left)


def transport(vectors: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """gyr[end, −start]: how parallel transport turns vectors, each as seen from its own point."""
    (x, start_factor), (y, end_factor) = to_ball(start), to_ball(end)
    on_x, on_y = dot(vectors, x), dot(vectors, y)
    turn = x * (on_y - dot(y, y) * on_x) + y * ((2 * dot(x, y) - 1) * on_x - dot(x, x) * on_y)
    return vectors + 2 * turn / (4 / (start_factor * end_factor) + dot(x - y, x - y))


def distance_ratio(first: Tensor, second: Tensor) -> Tensor:
    """δ/sinh δ for δ = √c·distance, with the last axis kept, from sinh(δ/2) = √(λ_X·λ_Y)·‖x − y‖/2."""
    (x, first_factor), (y, second_factor) = to_ball(first), to_ball(second)
    half_sinh = _root(dot(x - y, x - y) * first_factor * second_factor / 4)
    return half_sinh.asinh() / (half_sinh * (1 + half_sinh.square()).sqrt())


def _sum_rows(rows: Tensor) -> Tensor:
    return rows.sum(0)


def midpoint(
    points: Tensor, weights: Tensor | None = None, total: Callable[[Tensor], Tensor] = _sum_rows
) -> Tensor:
    """m/√(m₀² − ‖m‖²), for the sum m of (count, dim) points with (count, 1) weights. `total` sums rows.

    That difference cancels far out, so it is taken as (Σw)² + Σwλ · Σwλ‖x − x̄‖², with x̄ = m/Σwλ.
    """
    x, factor = to_ball(points)
    weights = torch.ones_like(factor) if weights is None else weights
    mass = total(weights * factor)
    mean = total(weights * points) / mass
    spread = total(weights * factor * dot(x - mean, x - mean)) / mass
    # Rounding moves that mean by more than a tight batch's size can bear, so its residue is added back.
    mean = mean + total(weights * factor * (x - mean)) / mass
    return mean * ((total(weights) / mass).square() + spread).rsqrt()
