"""Batch norm on a tile. The CPU backend explains the formulas.

A row of `sums` holds Σ wX, then Σ wX₀, Σ δ² and the count. Each row is taken at the mean that the row before
it gives, and the kernels get the last two. Every program derives the few shared vectors for itself, which is
quicker than another launch. A `centre` is the mean's m and λ; a `frame` adds the bias's, and their products.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.poincare import arguments
from hypexp.kernels.poincare.triton.epilogue import MAX_EXPONENT
from hypexp.kernels.poincare.triton.tangents import expmap0, invert_cosh
from hypexp.kernels.poincare.triton.tiles import dot, load_vector
from hypexp.kernels.triton_math import at_least, at_most, cosh, sinh, sinhc

MIN_GAMMA = tl.constexpr(arguments.MIN_GAMMA)
MIN_VERSINE = tl.constexpr(arguments.MIN_VERSINE)


@triton.jit
def mean_of(sums, BLOCK: tl.constexpr, MAX_VERSINE: tl.constexpr):
    """The centre that a row of sums gives, and the length Σ w·cosh δ that normalises it, all in float64."""
    space, time = load_vector(sums, BLOCK, BLOCK), tl.load(sums + BLOCK)
    least = time / (MAX_VERSINE + 1.0)
    length = tl.sqrt(at_least(time * time - dot(space, space), least * least))
    # A thread may hold the whole vector, and would pay for a float64 division in each channel.
    return space * (1.0 / (time + length)), 1.0 + time / length, length


@triton.jit
def _load_ball_point(tangent, two_s, CHANNELS: tl.constexpr, BLOCK: tl.constexpr, MAX_THETA: tl.constexpr):
    point, versine = expmap0(load_vector(tangent, CHANNELS, BLOCK), two_s, MAX_THETA)
    return point / (versine + 2.0), versine + 2.0


@triton.jit
def load_frame(
    sums, mean, bias, two_s,
    CHANNELS: tl.constexpr, BLOCK: tl.constexpr, MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Load the frame of the batch's mean, or of the given `mean` if there are no `sums`."""
    if sums is None:
        m, m_factor = _load_ball_point(mean, two_s, CHANNELS, BLOCK, MAX_THETA)
    else:
        exact_m, exact_factor, _length = mean_of(sums, BLOCK, MAX_VERSINE)
        m, m_factor = exact_m.to(two_s.dtype), exact_factor.to(two_s.dtype)
    b, b_factor = _load_ball_point(bias, two_s, CHANNELS, BLOCK, MAX_THETA)
    inverse = 2.0 / (4.0 / (m_factor * b_factor) + dot(m - b, m - b))
    return m, m_factor, b, b_factor, dot(m, m), dot(m, b), dot(b, b), inverse


@triton.jit
def scale_of(gamma, spread):
    """t, for a variance that includes eps."""
    return tl.sqrt(at_least(tl.abs(tl.load(gamma)), MIN_GAMMA) / spread)


@triton.jit
def centre_points(points, versine, m, m_factor):
    """Y = (−μ) ⊕ X, with δ, sinh δ and cosh δ."""
    near = points - m * (versine + 2.0)
    centred_versine = at_least(0.5 * dot(near, near) * m_factor / (versine + 2.0), MIN_VERSINE)
    delta, sinh_delta = invert_cosh(centred_versine)
    return near - m * centred_versine, delta, sinh_delta, centred_versine + 1.0


@triton.jit
def translate(space, time, m, m_factor):
    """The linear map that takes the origin to the point m."""
    along = m_factor * dot(space, m)
    return space + m * (m_factor * time + along), (m_factor - 1.0) * time + along


@triton.jit
def _rotate(vectors, frame):
    m, _m_factor, b, _b_factor, mm, mb, bb, inverse = frame
    on_m, on_b = dot(vectors, m), dot(vectors, b)
    return (
        vectors + m * (inverse * (on_b - bb * on_m)) + b * (inverse * ((2.0 * mb - 1.0) * on_m - mm * on_b))
    )


@triton.jit
def _scaled_distance(delta, sinh_delta, t):
    """sinh τ/sinh δ, sinh τ and cosh τ, for τ = tδ."""
    tau = at_most(t * delta, MAX_EXPONENT)
    return sinh(tau) / sinh_delta, sinh(tau), cosh(tau)


@triton.jit
def normalise(points, versine, frame, t):
    m, m_factor, b, b_factor, _mm, _mb, _bb, _inverse = frame
    centred, delta, sinh_delta, _cosh_delta = centre_points(points, versine, m, m_factor)
    stretch, _sinh_tau, cosh_tau = _scaled_distance(delta, sinh_delta, t)
    placed, time = translate(_rotate(centred, frame) * stretch, cosh_tau, b, b_factor)
    return placed, time - 1.0


@triton.jit
def normalise_backward(grad, grad_versine, points, versine, frame, t):
    """Return Y's gradient at fixed statistics, and the terms for t and for unit steps of β and μ."""
    m, m_factor, b, b_factor, mm, mb, bb, inverse = frame
    centred, delta, sinh_delta, cosh_delta = centre_points(points, versine, m, m_factor)
    stretch, sinh_tau, cosh_tau = _scaled_distance(delta, sinh_delta, t)
    # A translation's matrix is symmetric, and the rotation's transpose swaps the roles of m and b.
    grad_rotated, grad_cosh = translate(grad, grad_versine, b, b_factor)
    grad_scaled = _rotate(grad_rotated, (b, b_factor, m, m_factor, bb, mb, mm, inverse))
    grad_stretch = dot(grad_scaled, centred) / sinh_delta
    grad_tau = tl.where(t * delta < MAX_EXPONENT, grad_stretch * cosh_tau + grad_cosh * sinh_tau, 0.0)
    radial = (grad_tau * t - grad_stretch * stretch * cosh_delta) / sinh_delta
    grad_centred = grad_scaled * stretch + centred * (radial / cosh_delta)

    lever = (0.5 * inverse) * (b * (2.0 / m_factor) - m * (1.0 - 2.0 * mb + bb))
    turn = (grad_scaled * dot(centred, lever) - centred * dot(grad_scaled, lever)) * stretch
    bias_terms = turn + grad_scaled * cosh_tau + centred * (grad_cosh * stretch)
    return grad_centred, grad_tau * delta, bias_terms, turn - grad_centred * cosh_delta


@triton.jit
def bias_gradient(step_gradient, tangent, frame, two_s, MAX_THETA: tl.constexpr):
    """Return the bias's gradient, from that for a unit step of its point as seen from the mean."""
    rotated = _rotate(step_gradient, frame)
    length = at_least(tl.sqrt(dot(tangent, tangent)), 1e-15)
    theta = at_most(two_s * length, MAX_THETA)
    sideways = sinhc(theta) * theta / (two_s * length)
    direction = tangent / length
    radial = tl.where(two_s * length < MAX_THETA, 1.0 - sideways, -sideways) * dot(direction, rotated)
    return two_s * (rotated * sideways + direction * radial)


@triton.jit
def bend_of(delta, sinh_delta, cosh_delta):
    """(δ coth δ − 1)/sinh² δ: how much less the Fréchet mean's Hessian is along Y than across it."""
    return at_least(delta * cosh_delta / sinh_delta - 1.0, 0.0) / (sinh_delta * sinh_delta)
