"""The kernels on either side of cuDNN's convolution and its backward pass.

Each does two small jobs in one launch: its first `filter_count` programs take a filter each, and the rest
take a tile of pixels. CHANNELS counts the input's. cuDNN's filters are channels last, whatever the weight is.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.kernels.poincare import arguments
from hypexp.kernels.poincare.triton.tiles import dot, locate
from hypexp.kernels.triton_math import at_least, cosh, sinh

MIN_FILTER_NORM = tl.constexpr(arguments.MIN_FILTER_NORM)
SPAN = tl.constexpr(512)
# One compilation serves every batch, image size and number of filters.
_SIZES = [
    "filter_count", "count", "height", "width", "out_height", "out_width",
    "row_pad", "column_pad", "row_dilation", "column_dilation",
]  # fmt: skip


@triton.jit
def _span(start, CHANNELS: tl.constexpr, TAPS: tl.constexpr, CHANNELS_LAST: tl.constexpr):
    """A stretch of this program's filter: its places for cuDNN and in the weight, and which exist."""
    first = tl.program_id(0).to(tl.int64) * (CHANNELS * TAPS)
    index = start + tl.arange(0, SPAN)
    own = index if CHANNELS_LAST else index % CHANNELS * TAPS + index // CHANNELS
    return first + index, first + own, index < CHANNELS * TAPS


@triton.jit
def _describe_filter(weight, offset, two_s, CHANNELS: tl.constexpr, TAPS: tl.constexpr):
    """‖z‖, sinh φ and cosh φ."""
    squares = tl.zeros((SPAN,), two_s.dtype)
    for start in range(0, CHANNELS * TAPS, SPAN):
        place, _own, exists = _span(start, CHANNELS, TAPS, True)
        values = tl.load(weight + place, exists, 0.0)
        squares += values * values
    phi = 0.0 * two_s if offset is None else tl.load(offset + tl.program_id(0)) * two_s
    return at_least(tl.sqrt(tl.sum(squares)), MIN_FILTER_NORM), sinh(phi), cosh(phi)


@triton.jit(do_not_specialize=_SIZES)
def prepare_kernel(
    inputs, weight, offset, c, patch_squares, forward_filters, backward_filters, filter_table,
    filter_count, count, height, width, out_height, out_width,
    row_pad, column_pad, row_dilation, column_dilation, ROW_STEP: tl.constexpr, COLUMN_STEP: tl.constexpr,
    KERNEL_HEIGHT: tl.constexpr, KERNEL_WIDTH: tl.constexpr, RHO: tl.constexpr, CHANNELS_LAST: tl.constexpr,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Write the filters for both passes, the table of 2‖z‖ and sinh φ, and ρ²‖p‖² for `count` patches."""
    TAPS: tl.constexpr = KERNEL_HEIGHT * KERNEL_WIDTH
    program = tl.program_id(0)
    if program < filter_count:
        norm, sinh_phi, cosh_phi = _describe_filter(weight, offset, 2.0 * tl.sqrt(tl.load(c)), CHANNELS, TAPS)
        tl.store(filter_table + program, 2.0 * norm)
        tl.store(filter_table + filter_count + program, sinh_phi)
        for start in range(0, CHANNELS * TAPS, SPAN):
            place, own, present = _span(start, CHANNELS, TAPS, CHANNELS_LAST)
            scaled = tl.load(weight + own, present, 0.0) * (cosh_phi * RHO)
            tl.store(forward_filters + place, scaled / norm, present)
            tl.store(backward_filters + place, 2.0 * scaled, present)
    else:
        patch, patch_exists, _cell, exists = locate(
            (program - filter_count) * ROWS, count, CHANNELS, ROWS, BLOCK
        )
        image = patch // (out_height * out_width)
        top = patch // out_width % out_height * ROW_STEP - row_pad
        left = patch % out_width * COLUMN_STEP - column_pad
        squares = tl.zeros((ROWS, BLOCK), c.dtype.element_ty)
        for down in range(KERNEL_HEIGHT):
            for across in tl.static_range(KERNEL_WIDTH):
                y, x = top + down * row_dilation, left + across * column_dilation
                inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
                pixel = ((image * height + y) * width + x).to(tl.int64)
                values = tl.load(
                    inputs + pixel * CHANNELS + tl.arange(0, BLOCK)[None, :], exists & inside, 0.0
                ).to(squares.dtype)
                squares += values * values
        tl.store(patch_squares + patch, dot(squares, RHO * RHO), patch_exists)


@triton.jit(do_not_specialize=[*_SIZES, "totals_width"])
def finish_kernel(
    inputs, weight, offset, c, patch_radial, linear_grad_inputs, grad_filters, filter_totals,
    grad_inputs, grad_weight, grad_offset, totals_width,
    filter_count, count, height, width, out_height, out_width,
    row_pad, column_pad, row_dilation, column_dilation, ROW_STEP: tl.constexpr, COLUMN_STEP: tl.constexpr,
    KERNEL_HEIGHT: tl.constexpr, KERNEL_WIDTH: tl.constexpr, RHO: tl.constexpr, CHANNELS_LAST: tl.constexpr,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Turn cuDNN's gradients into those of the parameters and of `count` input pixels. Either may be None."""
    TAPS: tl.constexpr = KERNEL_HEIGHT * KERNEL_WIDTH
    program = tl.program_id(0)
    if program < filter_count:
        if grad_weight is not None:
            two_s = 2.0 * tl.sqrt(tl.load(c))
            norm, sinh_phi, cosh_phi = _describe_filter(weight, offset, two_s, CHANNELS, TAPS)
            products = tl.zeros((SPAN,), two_s.dtype)
            for start in range(0, CHANNELS * TAPS, SPAN):
                place, own, present = _span(start, CHANNELS, TAPS, CHANNELS_LAST)
                products += tl.load(grad_filters + place, present, 0.0) * tl.load(weight + own, present, 0.0)
            along = tl.sum(products) * RHO / norm
            grad_power = tl.load(filter_totals + program).to(two_s.dtype)
            grad_sinh_phi = tl.load(filter_totals + totals_width + program).to(two_s.dtype)
            grad_phi = 2.0 * norm * (sinh_phi * along + cosh_phi * grad_sinh_phi)
            tl.store(grad_offset + program, grad_phi * two_s)
            outward = tl.where(norm > MIN_FILTER_NORM, (grad_power - cosh_phi * along) / norm, 0.0)
            for start in range(0, CHANNELS * TAPS, SPAN):
                place, own, present = _span(start, CHANNELS, TAPS, CHANNELS_LAST)
                direct = tl.load(grad_filters + place, present, 0.0) * (cosh_phi * RHO)
                tl.store(
                    grad_weight + own, 2.0 * (direct + tl.load(weight + own, present, 0.0) * outward), present
                )
    elif grad_inputs is not None:
        pixel, pixel_exists, cell, exists = locate(
            (program - filter_count) * ROWS, count, CHANNELS, ROWS, BLOCK
        )
        image = pixel // (height * width)
        y, x = pixel // width % height + row_pad, pixel % width + column_pad
        radial = tl.zeros((ROWS, 1), c.dtype.element_ty)
        for down in range(KERNEL_HEIGHT):
            for across in tl.static_range(KERNEL_WIDTH):
                top, left = y - down * row_dilation, x - across * column_dilation
                out_y, out_x = top // ROW_STEP, left // COLUMN_STEP
                holds = (top >= 0) & (out_y * ROW_STEP == top) & (out_y < out_height)
                holds &= (left >= 0) & (out_x * COLUMN_STEP == left) & (out_x < out_width)
                patch = (image * out_height + out_y) * out_width + out_x
                radial += tl.load(patch_radial + patch, pixel_exists & holds, 0.0)
        through_norms = tl.load(inputs + cell, exists, 0.0).to(radial.dtype) * (radial * (RHO * RHO))
        tl.store(grad_inputs + cell, tl.load(linear_grad_inputs + cell, exists, 0.0) + through_norms, exists)
