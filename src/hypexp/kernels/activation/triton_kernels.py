"""Kernels on tiles of ROWS pixels and BLOCK channels, channels last. The grid's second axis is the channels'.

With x̂ = (x − mean)/deviation and z = weight·x̂ + bias, the output is GAIN·GELU(z). `statistics` holds the rows
mean and variance. Each program stores its own two rows of sums, so their order is fixed.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.activation import plain
from hypexp.kernels.triton_math import at_most

LINEAR, CUBIC = tl.constexpr(plain.LINEAR), tl.constexpr(plain.CUBIC)
MAX_EXPONENT = tl.constexpr(80.0)
_SIZES = ["count", "height", "width"]


@triton.jit
def _columns(BLOCK: tl.constexpr):
    return tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]


@triton.jit
def _cells(pixel, is_pixel, channels, BLOCK: tl.constexpr):
    """The elements of a column of pixels, and which of them exist."""
    return pixel.to(tl.int64) * channels + _columns(BLOCK), is_pixel & (_columns(BLOCK) < channels)


@triton.jit
def _load_row(table, row, channels, BLOCK: tl.constexpr):
    return tl.load(table + row * channels + _columns(BLOCK), _columns(BLOCK) < channels, 0.0)


@triton.jit
def _store_row(table, row, values, channels, BLOCK: tl.constexpr):
    tl.store(table + row * channels + _columns(BLOCK), values, _columns(BLOCK) < channels)


@triton.jit
def _store_sums(partial_sums, first, second, channels, BLOCK: tl.constexpr):
    _store_row(partial_sums, 2 * tl.program_id(0), tl.sum(first, 0)[None, :], channels, BLOCK)
    _store_row(partial_sums, 2 * tl.program_id(0) + 1, tl.sum(second, 0)[None, :], channels, BLOCK)


@triton.jit
def _load_norm(statistics, weight, bias, channels, EPS: tl.constexpr, BLOCK: tl.constexpr):
    """The mean, the inverse deviation, the weight and the bias."""
    mean, variance = _load_row(statistics, 0, channels, BLOCK), _load_row(statistics, 1, channels, BLOCK)
    scale, shift = _load_row(weight, 0, channels, BLOCK), _load_row(bias, 0, channels, BLOCK)
    return mean, 1.0 / tl.sqrt(variance + EPS), scale.to(mean.dtype), shift.to(mean.dtype)


@triton.jit
def _normalise(pooled, cell, exists, norm):
    """x̂, z, and GELU(z)/z."""
    mean, inverse_deviation, weight, bias = norm
    normalised = (tl.load(pooled + cell, exists, 0.0).to(mean.dtype) - mean) * inverse_deviation
    z = normalised * weight + bias
    return normalised, z, 1.0 / (1.0 + tl.exp(at_most(-z * (z * z * CUBIC + LINEAR), MAX_EXPONENT)))


@triton.jit
def _gelu_backward(pooled, grad_outputs, cell, exists, norm, GAIN: tl.constexpr):
    """x̂, and the gradient of z."""
    normalised, z, gate = _normalise(pooled, cell, exists, norm)
    slope = gate + gate * (1.0 - gate) * z * (z * z * (3 * CUBIC) + LINEAR)
    return normalised, tl.load(grad_outputs + cell, exists, 0.0).to(z.dtype) * slope * GAIN


@triton.jit(do_not_specialize=_SIZES)
def pool_kernel(
    inputs, pooled, positions, partial_sums, count, height, width, channels,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Pool if there are `positions`, and add up the values and their squares if there are `partial_sums`."""
    total, squares = tl.zeros((ROWS, BLOCK), tl.float64), tl.zeros((ROWS, BLOCK), tl.float64)
    exact: tl.constexpr = tl.float64 if inputs.dtype.element_ty == tl.float64 else tl.float32
    start = tl.program_id(0) * ROWS
    while start < count:
        pixel = start + tl.arange(0, ROWS)[:, None]
        cell, exists = _cells(pixel, pixel < count, channels, BLOCK)
        if positions is None:
            best = tl.load(inputs + cell, exists, 0.0).to(exact)
        else:
            line, x = pixel // (width // 2), pixel % (width // 2)
            image, y = line // (height // 2), line % (height // 2)
            first, _exists = _cells((image * height + 2 * y) * width + 2 * x, pixel < count, channels, BLOCK)
            best, position = tl.load(inputs + first, exists, 0.0).to(exact), tl.zeros((ROWS, BLOCK), tl.int32)
            for corner in tl.static_range(1, 4):
                step = (corner // 2 * width + corner % 2) * channels
                rival = tl.load(inputs + first + step, exists, 0.0).to(exact)
                wins = (rival > best) | (rival != rival)
                best, position = tl.where(wins, rival, best), tl.where(wins, corner, position)
            tl.store(pooled + cell, best, exists)
            tl.store(positions + cell, position, exists)
        total += best.to(tl.float64)
        squares += best.to(tl.float64) * best.to(tl.float64)
        start += tl.num_programs(0) * ROWS
    if partial_sums is not None:
        _store_sums(partial_sums, total, squares, channels, BLOCK)


@triton.jit(do_not_specialize=["programs", "count"])
def totals_kernel(
    partial_sums, table, programs, count, channels,
    STATISTICS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Add up the programs' sums. As STATISTICS they give the mean, the variance and its unbiased estimate."""
    first, second = tl.zeros((1, BLOCK), tl.float64), tl.zeros((1, BLOCK), tl.float64)
    start = 0 * programs
    while start < programs:
        program = start + tl.arange(0, ROWS)[:, None]
        cell, exists = _cells(2 * program, program < programs, channels, BLOCK)
        first += tl.sum(tl.load(partial_sums + cell, exists, 0.0), 0)[None, :]
        second += tl.sum(tl.load(partial_sums + cell + channels, exists, 0.0), 0)[None, :]
        start += ROWS
    if STATISTICS:
        values = count.to(tl.float64)
        first = first / values
        second = tl.abs(second / values - first * first)  # Rounding may take it below 0.
        _store_row(table, 2, second * values / (values - 1.0), channels, BLOCK)
    _store_row(table, 0, first, channels, BLOCK)
    _store_row(table, 1, second, channels, BLOCK)


@triton.jit(do_not_specialize=["count"])
def activate_kernel(
    pooled, statistics, weight, bias, outputs, count, channels,
    EPS: tl.constexpr, GAIN: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    norm = _load_norm(statistics, weight, bias, channels, EPS, BLOCK)
    start = tl.program_id(0) * ROWS
    while start < count:
        pixel = start + tl.arange(0, ROWS)[:, None]
        cell, exists = _cells(pixel, pixel < count, channels, BLOCK)
        _normalised, z, gate = _normalise(pooled, cell, exists, norm)
        tl.store(outputs + cell, z * gate * GAIN, exists)
        start += tl.num_programs(0) * ROWS


@triton.jit(do_not_specialize=["count"])
def activate_backward_kernel(
    pooled, statistics, weight, bias, grad_outputs, partial_sums, count, channels,
    EPS: tl.constexpr, GAIN: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Add up the gradients of the bias and the weight."""
    norm = _load_norm(statistics, weight, bias, channels, EPS, BLOCK)
    dtype: tl.constexpr = statistics.dtype.element_ty
    grad_bias, grad_weight = tl.zeros((ROWS, BLOCK), dtype), tl.zeros((ROWS, BLOCK), dtype)
    start = tl.program_id(0) * ROWS
    while start < count:
        pixel = start + tl.arange(0, ROWS)[:, None]
        cell, exists = _cells(pixel, pixel < count, channels, BLOCK)
        normalised, grad_z = _gelu_backward(pooled, grad_outputs, cell, exists, norm, GAIN)
        grad_bias += grad_z
        grad_weight += grad_z * normalised
        start += tl.num_programs(0) * ROWS
    _store_sums(partial_sums, grad_bias, grad_weight, channels, BLOCK)


@triton.jit(do_not_specialize=["images", *_SIZES])
def pool_backward_kernel(
    pooled, statistics, weight, bias, grad_outputs, positions, totals, grad_inputs,
    count, images, height, width, channels,
    EPS: tl.constexpr, GAIN: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Store the inputs' gradient. `totals` are the bias's and the weight's, if the norm used the batch."""
    norm = _load_norm(statistics, weight, bias, channels, EPS, BLOCK)
    if totals is not None:
        share = 1.0 / count.to(statistics.dtype.element_ty)
        offset = _load_row(totals, 0, channels, BLOCK) * share
        slope = _load_row(totals, 1, channels, BLOCK) * share
    # An odd last row or column is in no window, and its gradient of 0 is stored by a window that juts out.
    down, across = (height + 1) // 2, (width + 1) // 2
    windows = count if positions is None else images * down * across
    start = tl.program_id(0) * ROWS
    while start < windows:
        window = start + tl.arange(0, ROWS)[:, None]
        pixel, is_pixel = window, window < windows
        if positions is not None:
            image, y, x = window // across // down, window // across % down, window % across
            pixel = (image * (height // 2) + y) * (width // 2) + x
            is_pixel &= (y < height // 2) & (x < width // 2)
        cell, exists = _cells(pixel, is_pixel, channels, BLOCK)
        normalised, grad = _gelu_backward(pooled, grad_outputs, cell, exists, norm, GAIN)
        if totals is not None:
            grad -= offset + normalised * slope
        grad *= norm[1] * norm[2]
        if positions is None:
            tl.store(grad_inputs + cell, grad, exists)
        else:
            position = tl.load(positions + cell, exists, 4)
            for corner in tl.static_range(4):
                row, column = 2 * y + corner // 2, 2 * x + corner % 2
                inside = (window < windows) & (row < height) & (column < width)
                place, is_place = _cells((image * height + row) * width + column, inside, channels, BLOCK)
                tl.store(grad_inputs + place, tl.where(position == corner, grad, 0.0), is_place)
        start += tl.num_programs(0) * ROWS
