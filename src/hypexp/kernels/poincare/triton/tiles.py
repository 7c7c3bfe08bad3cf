"""Tiles of whole pixels, channels last.

A tile of points is (ROWS, BLOCK), a number for each pixel is (ROWS, 1), and a vector that all pixels share
is (1, BLOCK). Sums over the batch are rows of BLOCK + SPARE float64 numbers: a vector, then a few scalars.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.triton_math import at_least

SPARE = tl.constexpr(4)


@triton.jit
def locate(start, count, CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """The tile's pixels, which of them exist, its elements, and which of those exist."""
    row = start + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, BLOCK)[None, :]
    return row, row < count, row.to(tl.int64) * CHANNELS + column, (row < count) & (column < CHANNELS)


@triton.jit
def load_vector(pointer, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)[None, :]
    return tl.load(pointer + column, column < CHANNELS, 0.0)


@triton.jit
def store_vector(pointer, vector, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)[None, :]
    tl.store(pointer + column, vector, column < CHANNELS)


@triton.jit
def dot(x, y):
    return tl.sum(x * y, axis=1)[:, None]


@triton.jit
def sum_rows(tile):
    return tl.sum(tile.to(tl.float64), axis=0)[None, :]


@triton.jit
def accumulate(pointer, row):
    """Add a program's (1, n) share to the batch's sums. In float64 the order hardly ever shows in float32."""
    tl.atomic_add(pointer + tl.arange(0, row.shape[1])[None, :], row, sem="relaxed")


@triton.jit
def above_rounding(x):
    """x, or the dtype's epsilon if that is more."""
    return at_least(x, 2.0**-52 if x.dtype == tl.float64 else 2.0**-23)
