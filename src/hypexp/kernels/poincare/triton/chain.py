"""The launches in order, and back. None waits for the host, so a CUDA graph can capture them all.

The backward pass keeps the convolution's output, in the convolution's dtype, and one number a pixel.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.errors import UserError
from hypexp.kernels.launch import launch
from hypexp.kernels.poincare.arguments import (
    FRECHET_STEPS,
    Gradients,
    Operands,
    Options,
    concatenation_scale,
    filter_layout,
    output_shape,
    total_over_ranks,
)
from hypexp.kernels.poincare.frechet import solve_hessian
from hypexp.kernels.poincare.linear import convolution_gradients
from hypexp.kernels.poincare.triton.backward_kernels import output_backward_kernel, points_backward_kernel
from hypexp.kernels.poincare.triton.convolution import finish_kernel, prepare_kernel
from hypexp.kernels.poincare.triton.forward_kernels import distances_kernel, output_kernel, points_kernel
from hypexp.kernels.poincare.triton.tiles import SPARE

# A program holds whole pixels in its registers.
MAX_CHANNELS = 8192
# Sixteen on each of an H100's 132 multiprocessors.
MAX_WARPS = 2112


def _tiling(channels: int) -> dict[str, int]:
    """Choose a tiling of four elements a thread or more. Up to 512 channels, a pixel stays in one warp."""
    if channels > MAX_CHANNELS:
        raise UserError(
            f"The Triton kernels take up to {MAX_CHANNELS} channels, not {channels}. Pass kernels=torch."
        )
    block = max(1 << (channels - 1).bit_length(), 2)
    rows, warps = (512 // block, 4) if block < 256 else (1, max(block // 512, 1))
    return {"CHANNELS": channels, "ROWS": rows, "BLOCK": block, "num_warps": warps}


def _walk(shape: tuple[int, ...], options: Options) -> tuple[tuple[int], dict[str, Any]]:
    """The grid of a kernel that walks over the output's pixels, and the arguments that all such share."""
    count, tiling = shape[0] * shape[2] * shape[3], _tiling(shape[1])
    programs = min(-(-count // tiling["ROWS"]), MAX_WARPS // tiling["num_warps"])
    cap = {"MAX_THETA": options.max_theta, "MAX_VERSINE": math.cosh(options.max_theta) - 1}
    return (max(programs, 1),), {"count": count, **tiling, **cap}


def _patches(
    operands: Operands, options: Options, filter_count: int, count: int
) -> tuple[tuple[int], dict[str, Any]]:
    """Return the grid and arguments for `filter_count` filters and then `count` pixels or patches."""
    assert operands.weight is not None
    tiling = _tiling(operands.inputs.shape[1])
    pairs = {
        ("height", "width"): operands.inputs.shape[2:],
        ("out_height", "out_width"): output_shape(operands, options)[2:],
        ("ROW_STEP", "COLUMN_STEP"): options.stride,
        ("row_pad", "column_pad"): options.padding,
        ("row_dilation", "column_dilation"): options.dilation,
        ("KERNEL_HEIGHT", "KERNEL_WIDTH"): operands.weight.shape[2:],
    }
    arguments = {
        name: value for names, values in pairs.items() for name, value in zip(names, values, strict=True)
    }
    return (filter_count + -(-count // tiling["ROWS"]),), arguments | tiling | {
        "filter_count": filter_count,
        "count": count,
        "RHO": concatenation_scale(operands.weight),
        "CHANNELS_LAST": filter_layout(operands.weight) == torch.channels_last,
    }


def _empty(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty(
        shape, dtype=dtype or like.dtype, device=like.device, memory_format=torch.channels_last
    )


def _dense(operands: Operands) -> Operands:
    dense = {name: getattr(operands, name) for name in ("offset", "bias", "mean")}
    dense = {name: tensor.contiguous() for name, tensor in dense.items() if tensor is not None}
    if operands.weight is not None:
        dense["weight"] = operands.weight.contiguous(memory_format=filter_layout(operands.weight))
    return operands._replace(**dense)


def _uses_batch(operands: Operands, options: Options) -> bool:
    return operands.gamma is not None and options.statistics != "given"


def _sum_rows(rows: int, channels: int, like: Tensor) -> Tensor:
    if (
        torch.are_deterministic_algorithms_enabled()
        and not torch.is_deterministic_algorithms_warn_only_enabled()
    ):
        raise UserError(
            "The Triton kernels add their sums in no fixed order. For determinism, pass kernels=torch."
        )
    return like.new_zeros(rows, _tiling(channels)["BLOCK"] + SPARE.value, dtype=torch.float64)


def _convolution_buffers(operands: Operands, options: Options) -> list[Tensor]:
    """Allocate the patches' squared norms, the filters' table, and the backward pass's filters."""
    assert operands.weight is not None
    batch, channels, height, width = output_shape(operands, options)
    filters = _empty(operands.weight.shape, operands.weight, options.convolution_dtype)
    return [operands.c.new_empty(batch * height * width), operands.c.new_empty(2, channels), filters]


def _forward_sums(operands: Operands, options: Options) -> Tensor:
    steps = FRECHET_STEPS[operands.c.dtype] if options.statistics == "frechet" else 0
    return _sum_rows(steps + 2, output_shape(operands, options)[1], operands.c)


def describe_saved(operands: Operands, options: Options) -> list[Tensor]:
    """Return empty tensors like those that `forward` saves."""
    saved = []
    if operands.weight is not None:
        linear = _empty(output_shape(operands, options), operands.inputs, options.convolution_dtype)
        saved = [linear, *_convolution_buffers(operands, options)]
    return [*saved, _forward_sums(operands, options)] if _uses_batch(operands, options) else saved


def forward(operands: Operands, options: Options) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the output, the norm's statistics, and what `backward` needs."""
    operands, shape = _dense(operands), output_shape(operands, options)
    inputs, c, weight, offset, gamma, bias, shortcut, mean, variance = operands
    grid, shared = _walk(shape, options)
    saved: list[Tensor] = []
    source: tuple[Tensor | None, ...] = (inputs, None, None)
    if weight is not None:
        patch_squares, table, backward_filters = _convolution_buffers(operands, options)
        filters = torch.empty_like(backward_filters)
        patch_grid, patches = _patches(operands, options, shape[1], shared["count"])
        launch(
            prepare_kernel,
            patch_grid,
            inputs,
            weight,
            offset,
            c,
            patch_squares,
            filters,
            backward_filters,
            table,
            **patches,
        )
        linear = F.conv2d(
            inputs.to(filters.dtype), filters, None, options.stride, options.padding, options.dilation
        )
        linear = linear.contiguous(memory_format=torch.channels_last)
        source, saved = (linear, patch_squares, table), [linear, patch_squares, table, backward_filters]

    output, statistics, last_sums = (
        _empty(shape, inputs),
        c.new_empty(0 if gamma is None else shape[1] + 1),
        None,
    )
    if _uses_batch(operands, options):
        sums = _forward_sums(operands, options)
        launch(points_kernel, grid, *source, c, output, sums, **shared)
        for row in sums[:-1]:
            launch(distances_kernel, grid, output, total_over_ranks(row, options), **shared)
        total_over_ranks(sums[-1], options)
        source, last_sums, saved = (None, None, None), sums[-2], [*saved, sums]
    launch(
        output_kernel, grid,
        *source, c, gamma, bias, last_sums, mean, variance, shortcut, output, statistics,
        EPS=options.eps, RELU=options.relu, **shared,
    )  # fmt: skip
    return output, statistics, saved


def backward(
    grad_output: Tensor,
    results: list[Tensor],
    operands: Operands,
    options: Options,
    for_inputs: bool,
    for_parameters: bool,
) -> Gradients:
    operands, (_, statistics, *saved) = _dense(operands), results
    inputs, c, weight, _, gamma, bias, shortcut, _, _ = operands
    shape, channels, from_batch = grad_output.shape, grad_output.shape[1], _uses_batch(operands, options)
    grid, shared = _walk(shape, options)
    source, patch_squares, table = (inputs, None, None) if weight is None else saved[:3]
    known = (source, patch_squares, table, c, gamma, bias, saved[-1][-2] if from_batch else None, statistics)
    totals = _sum_rows(4, channels, c) if from_batch or for_parameters else None

    grad_points, grad_shortcut = _empty(shape, c), None if shortcut is None else _empty(shape, c)
    hessian_rows = (
        c.new_empty(shared["count"], channels) if from_batch and options.statistics == "frechet" else None
    )
    launch(
        output_backward_kernel, grid,
        *known, shortcut, grad_output, grad_points, grad_shortcut, totals, hessian_rows,
        EPS=options.eps, RELU=options.relu, **shared,
    )  # fmt: skip
    response, gradients = None, Gradients(shortcut=grad_shortcut)
    if gamma is not None and totals is not None:
        centre = total_over_ranks(totals[0], options)[:channels]
        gradients = gradients._replace(
            gamma=torch.empty_like(gamma), bias=c.new_empty(channels), centre=centre
        )
        if hessian_rows is not None:
            radial = total_over_ranks((hessian_rows.T @ hessian_rows).double(), options)
            response = solve_hessian(totals[0, shared["BLOCK"] + 1], radial, centre)

    grad_source = grad_points if source.dtype == c.dtype else torch.empty_like(source)
    patch_radial = None if patch_squares is None else torch.empty_like(patch_squares)
    launch(
        points_backward_kernel, grid,
        *known, grad_points, totals, response, grad_source, patch_radial, gradients.gamma, gradients.bias,
        EPS=options.eps, **shared,
    )  # fmt: skip
    if weight is None:
        return gradients._replace(inputs=grad_source)
    if not (for_inputs or for_parameters):
        return gradients

    linear_grads = convolution_gradients(
        grad_source, inputs.to(source.dtype), saved[3], options, for_inputs, for_parameters
    )
    grad_inputs = grad_filters = filter_totals = None
    if for_inputs:
        grad_inputs = linear_grads[0].contiguous(memory_format=torch.channels_last)
        gradients = gradients._replace(
            inputs=grad_inputs if source.dtype == c.dtype else _empty(inputs.shape, c)
        )
    if for_parameters and totals is not None:
        grad_filters, filter_totals = linear_grads[1].contiguous(memory_format=torch.channels_last), totals[2]
        gradients = gradients._replace(
            weight=torch.empty_like(weight),
            offset=c.new_empty(channels),
            inputs_scale=filter_totals[shared["BLOCK"]],
        )
    pixels = inputs.numel() // inputs.shape[1]
    patch_grid, patches = _patches(operands, options, channels * for_parameters, pixels * for_inputs)
    launch(
        finish_kernel, patch_grid,
        inputs, weight, operands.offset, c, patch_radial, grad_inputs, grad_filters, filter_totals,
        gradients.inputs, gradients.weight, gradients.offset, shared["BLOCK"] + SPARE.value, **patches,
    )  # fmt: skip
    return gradients
