"""The forward pass after the convolution. Batch statistics take three kernels; anything else takes the last.

A kernel that sums over the batch walks over many tiles, so that few programs add to the same address. The
walks are `while` loops because Triton 3.6's interpreter cannot run a `for` loop with run-time bounds.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.poincare.triton.batch_norm import (
    centre_points,
    load_frame,
    mean_of,
    normalise,
    scale_of,
    translate,
)
from hypexp.kernels.poincare.triton.epilogue import load_points
from hypexp.kernels.poincare.triton.residual import residual, store_output
from hypexp.kernels.poincare.triton.tangents import logmap0
from hypexp.kernels.poincare.triton.tiles import (
    SPARE,
    accumulate,
    dot,
    load_vector,
    locate,
    store_vector,
    sum_rows,
)


@triton.jit
def _reload(stored_points, tile):
    _row, _row_exists, cell, exists = tile
    points = tl.load(stored_points + cell, exists, 0.0)
    return points, tl.sqrt(1.0 + dot(points, points)) - 1.0


@triton.jit(do_not_specialize=["count"])
def points_kernel(
    source, patch_squares, filter_table, c, stored_points, sums, count,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Store the points, and add them up."""
    two_s = 2.0 * tl.sqrt(tl.load(c))
    space, time = tl.zeros((ROWS, BLOCK), two_s.dtype), tl.zeros((ROWS, 1), tl.float64)
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        _row, row_exists, cell, exists = tile
        points, _versine = load_points(
            source, patch_squares, filter_table, tile, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE
        )
        tl.store(stored_points + cell, points, exists)
        space += tl.where(row_exists, points, 0.0)
        # A GPU's float32 root is approximate, and m₀² − ‖m‖² would magnify any bias in it.
        time += tl.where(row_exists, tl.sqrt(1.0 + dot(points, points).to(tl.float64)), 0.0)
        start += tl.num_programs(0) * ROWS
    accumulate(sums, sum_rows(space))
    accumulate(sums + BLOCK, sum_rows(time))


@triton.jit(do_not_specialize=["count"])
def distances_kernel(
    stored_points, sums, count,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Fill the next row of sums, with w = δ/sinh δ: the variance, and one step towards the Fréchet mean."""
    dtype: tl.constexpr = stored_points.dtype.element_ty
    m, m_factor, _length = mean_of(sums, BLOCK, MAX_VERSINE)
    space, time = tl.zeros((ROWS, BLOCK), dtype), tl.zeros((ROWS, 1), dtype)
    squares, seen = tl.zeros((ROWS, 1), dtype), tl.zeros((ROWS, 1), tl.int32)
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        row_exists = tile[1]
        points, versine = _reload(stored_points, tile)
        centred, delta, sinh_delta, cosh_delta = centre_points(
            points, versine, m.to(dtype), m_factor.to(dtype)
        )
        weight = tl.where(row_exists, delta / sinh_delta, 0.0)
        space += centred * weight
        time += cosh_delta * weight
        squares += tl.where(row_exists, delta * delta, 0.0)
        seen += row_exists.to(tl.int32)
        start += tl.num_programs(0) * ROWS
    # Summed as seen from the mean, where nothing cancels, and only then moved back.
    space_sum, time_sum = translate(sum_rows(space), sum_rows(time), m, m_factor)
    following = sums + (BLOCK + SPARE)
    accumulate(following, space_sum)
    accumulate(following + BLOCK, time_sum)
    accumulate(following + BLOCK + 1, sum_rows(squares))
    accumulate(following + BLOCK + 2, sum_rows(seen))


@triton.jit(do_not_specialize=["count"])
def output_kernel(
    source, patch_squares, filter_table, c, gamma, bias, sums, mean, variance, shortcut,
    output, statistics, count,
    EPS: tl.constexpr, RELU: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    MAX_THETA: tl.constexpr, MAX_VERSINE: tl.constexpr,
):  # fmt: skip
    """Norm, ⊕, log₀ and ReLU. With `sums`, the points wait in `output` itself."""
    two_s = 2.0 * tl.sqrt(tl.load(c))
    if gamma is not None:
        frame = load_frame(sums, mean, bias, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE)
        if sums is None:
            used_mean, used_variance = load_vector(mean, CHANNELS, BLOCK), tl.load(variance)
        else:
            used_mean = logmap0(frame[0] * frame[1], frame[1] - 2.0, two_s, MAX_THETA)
            scalars = sums + (2 * BLOCK + SPARE)
            used_variance = (tl.load(scalars + 1) / tl.load(scalars + 2)).to(two_s.dtype) / tl.load(c)
        t = scale_of(gamma, used_variance + EPS)
        if tl.program_id(0) == 0:
            store_vector(statistics, used_mean, CHANNELS, BLOCK)
            tl.store(statistics + CHANNELS, used_variance)
    start = tl.program_id(0) * ROWS
    while start < count:
        tile = locate(start, count, CHANNELS, ROWS, BLOCK)
        if sums is None:
            points, versine = load_points(
                source, patch_squares, filter_table, tile, two_s, CHANNELS, BLOCK, MAX_THETA, MAX_VERSINE
            )
        else:
            points, versine = _reload(output, tile)
        if gamma is not None:
            points, versine = normalise(points, versine, frame, t)
        tangents = residual(points, versine, shortcut, tile, two_s, MAX_THETA, MAX_VERSINE)
        store_output(output, tangents, tile, RELU)
        start += tl.num_programs(0) * ROWS
