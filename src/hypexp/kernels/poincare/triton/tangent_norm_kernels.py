"""The chain with the tangent norm, after the convolution: two kernels each way, with the sums between them.

With v = log₀ of the convolution's point and z = (v − mean)/√(variance + eps), the norm gives
n = UNIT·(γz + β). The two rows of `sums` hold Σ v and the count, then Σ v². The first two rows of `totals`
hold Σ ∇n and Σ z∇n, and the others are as in `backward_kernels`.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.poincare.triton.epilogue import (
    accumulate_filter_terms,
    load_points,
    no_filter_terms,
    store_grad_source,
)
from hypexp.kernels.poincare.triton.residual import residual, residual_backward, store_output
from hypexp.kernels.poincare.triton.tangents import expmap0, expmap0_backward, logmap0, logmap0_backward
from hypexp.kernels.poincare.triton.tiles import (
    SPARE,
    accumulate,
    load_vector,
    locate,
    store_vector,
    sum_rows,
)
from hypexp.kernels.triton_math import at_least


@triton.jit
def _load_statistics(statistics, EPS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    """Return the mean and 1/√(variance + eps)."""
    variance = load_vector(statistics + CHANNELS, CHANNELS, BLOCK)
    return load_vector(statistics, CHANNELS, BLOCK), 1.0 / tl.sqrt(variance + EPS)


@triton.jit(do_not_specialize=["count"])
def moments_kernel(
    source, patch_squares, filter_table, c, stored_tangents, sums, count,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Store v, and add up v and v². Both sums are float64 throughout, since the variance is a difference."""
    two_s = 2.0 * tl.sqrt(tl.load(c))
    total, squares = tl.zeros((ROWS, BLOCK), tl.float64), tl.zeros((ROWS, BLOCK), tl.float64)
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        _row, _row_exists, cell, exists = tile
        points, versine = load_points(
            source, patch_squares, filter_table, tile, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE
        )
        tangents = logmap0(points, versine, two_s, MAX_THETA)
        tl.store(stored_tangents + cell, tangents, exists)
        exact = tl.where(exists, tangents, 0.0).to(tl.float64)
        total += exact
        squares += exact * exact
        start += tl.num_programs(0) * ROWS
    accumulate(sums, sum_rows(total))
    accumulate(sums + (BLOCK + SPARE), sum_rows(squares))
    if tl.program_id(0) == 0:
        tl.store(sums + BLOCK, count)


@triton.jit(do_not_specialize=["count"])
def tangent_output_kernel(
    source, patch_squares, filter_table, c, gamma, bias, sums, mean, variance, shortcut,
    output, statistics, count,
    UNIT: tl.constexpr, EPS: tl.constexpr, RELU: tl.constexpr,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Apply the norm, ⊕ and ReLU. With `sums`, v waits in `output` itself."""
    two_s = 2.0 * tl.sqrt(tl.load(c))
    if sums is None:
        used_mean, used_variance = load_vector(mean, CHANNELS, BLOCK), load_vector(variance, CHANNELS, BLOCK)
        unbiased = used_variance
    else:
        pixels = tl.load(sums + BLOCK)
        exact_mean = load_vector(sums, BLOCK, BLOCK) * (1.0 / pixels)
        mean_square = load_vector(sums + (BLOCK + SPARE), BLOCK, BLOCK) * (1.0 / pixels)
        used_mean = exact_mean.to(two_s.dtype)
        used_variance = at_least(mean_square - exact_mean * exact_mean, 0.0).to(two_s.dtype)
        unbiased = used_variance * (pixels / at_least(pixels - 1.0, 1.0)).to(two_s.dtype)
    if tl.program_id(0) == 0:
        store_vector(statistics, used_mean, CHANNELS, BLOCK)
        store_vector(statistics + CHANNELS, used_variance, CHANNELS, BLOCK)
        store_vector(statistics + 2 * CHANNELS, unbiased, CHANNELS, BLOCK)
    scale = load_vector(gamma, CHANNELS, BLOCK) * UNIT / tl.sqrt(used_variance + EPS)
    shift = load_vector(bias, CHANNELS, BLOCK) * UNIT
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        _row, _row_exists, cell, exists = tile
        if sums is None:
            points, versine = load_points(
                source, patch_squares, filter_table, tile, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE
            )
            tangents = logmap0(points, versine, two_s, MAX_THETA)
        else:
            tangents = tl.load(output + cell, exists, 0.0)
        tangents = (tangents - used_mean) * scale + shift
        if shortcut is not None:
            left, left_versine = expmap0(tangents, two_s, MAX_THETA)
            tangents = residual(left, left_versine, shortcut, tile, two_s, MAX_THETA, MAX_VERSINE)
        store_output(output, tangents, tile, RELU)
        start += tl.num_programs(0) * ROWS


@triton.jit(do_not_specialize=["count"])
def tangent_output_backward_kernel(
    source, patch_squares, filter_table, c, gamma, bias, statistics, shortcut, grad_output,
    grad_normalised, grad_shortcut, totals, count,
    UNIT: tl.constexpr, EPS: tl.constexpr, RELU: tl.constexpr,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Turn the output's gradient into the shortcut's and ∇n, and add up ∇n and z∇n."""
    two_s = 2.0 * tl.sqrt(tl.load(c))
    mean, inverse_deviation = _load_statistics(statistics, EPS, CHANNELS, BLOCK)
    scale = load_vector(gamma, CHANNELS, BLOCK) * UNIT * inverse_deviation
    shift = load_vector(bias, CHANNELS, BLOCK) * UNIT
    total, moment = tl.zeros((ROWS, BLOCK), two_s.dtype), tl.zeros((ROWS, BLOCK), two_s.dtype)
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        _row, _row_exists, cell, exists = tile
        points, versine = load_points(
            source, patch_squares, filter_table, tile, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE
        )
        centred = logmap0(points, versine, two_s, MAX_THETA) - mean
        normalised = centred * scale + shift
        grad = tl.load(grad_output + cell, exists, 0.0)
        if shortcut is not None:
            left, left_versine = expmap0(normalised, two_s, MAX_THETA)
            grad, grad_versine = residual_backward(
                grad, left, left_versine, shortcut, grad_shortcut, tile, two_s, RELU, MAX_THETA, MAX_VERSINE
            )
            grad = expmap0_backward(grad, grad_versine, normalised, two_s, MAX_THETA)
        elif RELU:
            grad = tl.where(normalised <= 0.0, 0.0, grad)
        tl.store(grad_normalised + cell, grad, exists)
        total += grad
        moment += grad * centred
        start += tl.num_programs(0) * ROWS
    if totals is not None:
        accumulate(totals, sum_rows(total))
        accumulate(totals + (BLOCK + SPARE), sum_rows(moment * inverse_deviation))


@triton.jit(do_not_specialize=["count"])
def tangent_points_backward_kernel(
    source, patch_squares, filter_table, c, gamma, sums, statistics, grad_normalised, totals, batch_totals,
    grad_source, patch_radial, grad_gamma, grad_bias, count,
    UNIT: tl.constexpr, EPS: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Add the statistics' share, and go back to the source. The first program also finishes γ and β.

    `batch_totals` are the first two rows of `totals`, added up over all ranks.
    """
    two_s = 2.0 * tl.sqrt(tl.load(c))
    mean, inverse_deviation = _load_statistics(statistics, EPS, CHANNELS, BLOCK)
    scale = load_vector(gamma, CHANNELS, BLOCK) * UNIT * inverse_deviation
    if totals is not None:  # noqa: SIM102 (the outer test is made at compile time)
        if tl.program_id(0) == 0:
            own_total, own_moment = (
                load_vector(totals, BLOCK, BLOCK),
                load_vector(totals + (BLOCK + SPARE), BLOCK, BLOCK),
            )
            store_vector(grad_bias, own_total * UNIT, CHANNELS, BLOCK)
            store_vector(grad_gamma, own_moment * UNIT, CHANNELS, BLOCK)
    if sums is not None:
        share = 1.0 / tl.load(sums + BLOCK)
        mean_grad = (load_vector(batch_totals, BLOCK, BLOCK) * share).to(two_s.dtype)
        mean_moment = (load_vector(batch_totals + (BLOCK + SPARE), BLOCK, BLOCK) * share).to(two_s.dtype)
        slope = mean_moment * inverse_deviation
    terms = no_filter_terms(two_s, ROWS, BLOCK)
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        _row, row_exists, cell, exists = tile
        points, versine = load_points(
            source, patch_squares, filter_table, tile, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE
        )
        grad = tl.load(grad_normalised + cell, exists, 0.0)
        if sums is not None:
            centred = logmap0(points, versine, two_s, MAX_THETA) - mean
            grad = tl.where(row_exists, grad - mean_grad - centred * slope, 0.0)
        grad, grad_versine = logmap0_backward(grad * scale, points, versine, two_s, False, MAX_THETA)
        terms = store_grad_source(
            grad, grad_versine, terms, source, patch_squares, filter_table, grad_source, patch_radial, tile,
            two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE,
        )  # fmt: skip
        start += tl.num_programs(0) * ROWS
    if totals is not None:
        accumulate_filter_terms(totals, terms, BLOCK)
