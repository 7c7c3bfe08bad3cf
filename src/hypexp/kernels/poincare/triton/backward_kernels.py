"""The backward pass up to the convolution: one kernel, or with a norm two, and the batch's sums between them.

All rebuild the points from the convolution's output. `totals` is None if nothing needs its four rows:

    0  a unit step of μ, then t and Σ δ coth δ; ranks add this row up
    1  a unit step of β, then t again
    2  2‖z‖, then ⟨input, its gradient⟩
    3  sinh φ
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.poincare.triton.batch_norm import (
    bend_of,
    bias_gradient,
    centre_points,
    load_frame,
    mean_of,
    normalise,
    normalise_backward,
    scale_of,
    translate,
)
from hypexp.kernels.poincare.triton.epilogue import (
    accumulate_filter_terms,
    load_points,
    no_filter_terms,
    store_grad_source,
)
from hypexp.kernels.poincare.triton.residual import residual_backward
from hypexp.kernels.poincare.triton.tiles import (
    SPARE,
    accumulate,
    dot,
    load_vector,
    locate,
    store_vector,
    sum_rows,
)


@triton.jit(do_not_specialize=["count"])
def normless_backward_kernel(
    source, patch_squares, filter_table, c, shortcut, grad_output, grad_shortcut, totals,
    grad_source, patch_radial, count,
    RELU: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Go all the way from the output to the shortcut and the source."""
    two_s = 2.0 * tl.sqrt(tl.load(c))
    terms = no_filter_terms(two_s, ROWS, BLOCK)
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        _row, _row_exists, cell, exists = tile
        points, versine = load_points(
            source, patch_squares, filter_table, tile, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE
        )
        grad = tl.load(grad_output + cell, exists, 0.0).to(two_s.dtype)
        grad, grad_versine = residual_backward(
            grad, points, versine, shortcut, grad_shortcut, tile, two_s, RELU, MAX_THETA, MAX_VERSINE
        )
        terms = store_grad_source(
            grad, grad_versine, terms, source, patch_squares, filter_table, grad_source, patch_radial, tile,
            two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE,
        )  # fmt: skip
        start += tl.num_programs(0) * ROWS
    if patch_squares is not None and totals is not None:
        accumulate_filter_terms(totals, terms, BLOCK)


@triton.jit(do_not_specialize=["count"])
def output_backward_kernel(
    source, patch_squares, filter_table, c, gamma, bias, sums, statistics, shortcut, grad_output,
    grad_points, grad_shortcut, totals, hessian_rows, count,
    EPS: tl.constexpr, RELU: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Turn the output's gradient into the shortcut's, and that of the centred points."""
    two_s = 2.0 * tl.sqrt(tl.load(c))
    frame = load_frame(sums, statistics, bias, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE)
    t = scale_of(gamma, tl.load(statistics + CHANNELS) + EPS)
    centre_step, bias_step = tl.zeros((ROWS, BLOCK), two_s.dtype), tl.zeros((ROWS, BLOCK), two_s.dtype)
    grad_t, isotropic = tl.zeros((ROWS, 1), two_s.dtype), tl.zeros((ROWS, 1), two_s.dtype)
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        _row, row_exists, cell, exists = tile
        points, versine = load_points(
            source, patch_squares, filter_table, tile, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE
        )
        left, left_versine = normalise(points, versine, frame, t)
        grad = tl.load(grad_output + cell, exists, 0.0)
        grad, grad_versine = residual_backward(
            grad, left, left_versine, shortcut, grad_shortcut, tile, two_s, RELU, MAX_THETA, MAX_VERSINE
        )
        grad, t_terms, bias_terms, centre_terms = normalise_backward(
            grad, grad_versine, points, versine, frame, t
        )
        grad_t += t_terms
        bias_step += bias_terms
        centre_step += centre_terms
        tl.store(grad_points + cell, grad, exists)
        if hessian_rows is not None:
            centred, delta, sinh_delta, cosh_delta = centre_points(points, versine, frame[0], frame[1])
            tl.store(hessian_rows + cell, centred * tl.sqrt(bend_of(delta, sinh_delta, cosh_delta)), exists)
            isotropic += tl.where(row_exists, delta * cosh_delta / sinh_delta, 0.0)
        start += tl.num_programs(0) * ROWS
    if totals is not None:
        accumulate(totals, sum_rows(centre_step))
        accumulate(totals + BLOCK, sum_rows(grad_t))
        accumulate(totals + (BLOCK + SPARE), sum_rows(bias_step))
        accumulate(totals + (2 * BLOCK + SPARE), sum_rows(grad_t))
        if hessian_rows is not None:
            accumulate(totals + BLOCK + 1, sum_rows(isotropic))


@triton.jit
def _midpoint_response(sums, totals, rate, BLOCK: tl.constexpr, MAX_VERSINE: tl.constexpr):
    """What every centred point's gradient gains through the midpoint, the variance's pull on it included."""
    m, m_factor, length = mean_of(sums, BLOCK, MAX_VERSINE)
    weighted = sums + (BLOCK + SPARE)
    logs, _time = translate(load_vector(weighted, BLOCK, BLOCK), tl.load(weighted + BLOCK), -m, m_factor)
    return (load_vector(totals, BLOCK, BLOCK) + rate * logs) * (1.0 / length)


@triton.jit(do_not_specialize=["count"])
def points_backward_kernel(
    source, patch_squares, filter_table, c, gamma, bias, sums, statistics, grad_points, totals,
    frechet_response, grad_source, patch_radial, grad_gamma, grad_bias, count,
    EPS: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Add the statistics' share, and go back to the source. The first program also finishes γ and β."""
    two_s = 2.0 * tl.sqrt(tl.load(c))
    frame = load_frame(sums, statistics, bias, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE)
    m, m_factor = frame[0], frame[1]
    spread = tl.load(statistics + CHANNELS) + EPS
    t = scale_of(gamma, spread)
    if totals is not None:  # noqa: SIM102 (the outer test is made at compile time)
        if tl.program_id(0) == 0:
            step = load_vector(totals + (BLOCK + SPARE), BLOCK, BLOCK).to(two_s.dtype)
            tangent = load_vector(bias, CHANNELS, BLOCK)
            store_vector(grad_bias, bias_gradient(step, tangent, frame, two_s, MAX_THETA), CHANNELS, BLOCK)
            grad_size = tl.load(totals + (2 * BLOCK + SPARE)) / (2.0 * t * spread)
            value = tl.load(gamma)
            tl.store(grad_gamma, tl.where(value == 0.0, 0.0, tl.where(value < 0.0, -grad_size, grad_size)))
    if sums is not None:
        exact_rate = (
            tl.load(totals + BLOCK) / tl.load(sums + (2 * BLOCK + SPARE + 2)) * t / (spread * tl.load(c))
        )
        rate = exact_rate.to(two_s.dtype)
        if frechet_response is None:
            response = _midpoint_response(sums, totals, exact_rate, BLOCK, MAX_VERSINE).to(two_s.dtype)
        else:
            response = load_vector(frechet_response, CHANNELS, BLOCK).to(two_s.dtype)
    terms = no_filter_terms(two_s, ROWS, BLOCK)
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        _row, row_exists, cell, exists = tile
        grad, grad_versine = tl.load(grad_points + cell, exists, 0.0), tl.zeros((ROWS, 1), two_s.dtype)
        if sums is not None:
            points, versine = load_points(
                source, patch_squares, filter_table, tile, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE
            )
            centred, delta, sinh_delta, cosh_delta = centre_points(points, versine, m, m_factor)
            weight, radial = delta / sinh_delta, rate * delta / sinh_delta
            if frechet_response is None:
                grad += response
            else:
                grad += response * weight
                radial += bend_of(delta, sinh_delta, cosh_delta) * dot(centred, response)
            grad = tl.where(row_exists, grad - centred * (radial / cosh_delta), 0.0)
        grad, grad_versine = translate(grad, grad_versine, -m, m_factor)
        terms = store_grad_source(
            grad, grad_versine, terms, source, patch_squares, filter_table, grad_source, patch_radial, tile,
            two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE,
        )  # fmt: skip
        start += tl.num_programs(0) * ROWS
    if patch_squares is not None and totals is not None:
        accumulate_filter_terms(totals, terms, BLOCK)
