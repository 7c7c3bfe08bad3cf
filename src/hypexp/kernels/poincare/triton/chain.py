"""The launches in order, and back. None waits for the host, so a CUDA graph can capture them all.

The backward pass keeps the convolution's output, in the convolution's dtype, and one number a pixel.
"""

import math
from typing import Any, NamedTuple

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
    statistics_shape,
    tangent_unit,
    total_over_ranks,
)
from hypexp.kernels.poincare.frechet import solve_hessian
from hypexp.kernels.poincare.linear import convolution_gradients
from hypexp.kernels.poincare.triton.backward_kernels import (
    normless_backward_kernel,
    output_backward_kernel,
    points_backward_kernel,
)
from hypexp.kernels.poincare.triton.convolution import finish_kernel, prepare_kernel
from hypexp.kernels.poincare.triton.forward_kernels import distances_kernel, output_kernel, points_kernel
from hypexp.kernels.poincare.triton.tangent_norm_kernels import (
    moments_kernel,
    tangent_output_backward_kernel,
    tangent_output_kernel,
    tangent_points_backward_kernel,
)
from hypexp.kernels.poincare.triton.tiles import SPARE

# A program holds whole pixels in its registers.
MAX_CHANNELS = 8192
# Sixteen on each of an H100's 132 multiprocessors.
MAX_WARPS = 2112


class _Source(NamedTuple):
    """What the points are made from: a convolution's results, or else tangent vectors and None twice."""

    values: Tensor
    patch_squares: Tensor | None = None
    filter_table: Tensor | None = None


class _Targets(NamedTuple):
    """What the backward kernels write before the convolution's backward pass."""

    points: Tensor | None  # the gradient that a norm's first kernel hands to its second
    source: Tensor
    patch_radial: Tensor | None
    shortcut: Tensor | None
    gamma: Tensor | None
    bias: Tensor | None
    totals: Tensor | None


def _tiling(channels: int) -> dict[str, int]:
    """Choose a tiling. Up to 512 channels, a pixel stays in one warp.

    Eight warps to a program were fastest on an H100, with four elements a thread, or eight in wide layers.
    """
    if channels > MAX_CHANNELS:
        raise UserError(
            f"The Triton kernels take up to {MAX_CHANNELS} channels, not {channels}. Pass kernels=torch."
        )
    block = max(1 << (channels - 1).bit_length(), 2)
    elements = 1024 if block < 64 else 2048
    rows, warps = (max(elements // block, 8), 8) if block <= 512 else (1, block // 512)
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
    dense = {name: getattr(operands, name) for name in ("offset", "gamma", "bias", "mean", "variance")}
    dense = {name: tensor.contiguous() for name, tensor in dense.items() if tensor is not None}
    if operands.weight is not None:
        dense["weight"] = operands.weight.contiguous(memory_format=filter_layout(operands.weight))
    return operands._replace(**dense)


def _uses_batch(operands: Operands, options: Options) -> bool:
    return operands.gamma is not None and options.from_batch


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
    _, c, weight, _, gamma, bias, shortcut, mean, variance = operands
    grid, shared = _walk(shape, options)
    saved = [] if weight is None else _convolve(operands, options, shared["count"])
    source: tuple[Tensor | None, ...] = _source_of(operands, saved)
    output, statistics = (
        _empty(shape, c, options.output_dtype),
        c.new_empty(statistics_shape(operands, options)),
    )

    last_sums = None
    if _uses_batch(operands, options):
        sums = _forward_sums(operands, options)
        if options.tangent_norm:
            launch(moments_kernel, grid, *source, c, output, sums, **shared)
            total_over_ranks(sums, options)
        else:
            launch(points_kernel, grid, *source, c, output, sums, **shared)
            for row in sums[:-1]:
                launch(distances_kernel, grid, output, total_over_ranks(row, options), **shared)
            total_over_ranks(sums[-1], options)
        source, last_sums, saved = (None, None, None), sums[-2], [*saved, sums]

    arguments = (*source, c, gamma, bias, last_sums, mean, variance, shortcut, output, statistics)
    shared |= {"EPS": options.eps, "RELU": options.relu}
    if options.tangent_norm:
        launch(tangent_output_kernel, grid, *arguments, UNIT=tangent_unit(shape[1]), **shared)
    else:
        launch(output_kernel, grid, *arguments, **shared)
    return output, statistics, saved


def _convolve(operands: Operands, options: Options, count: int) -> list[Tensor]:
    """Return the convolution's output for `count` patches, and then the filled `_convolution_buffers`."""
    inputs, c, weight, offset, *_ = operands
    patch_squares, table, backward_filters = _convolution_buffers(operands, options)
    filters = torch.empty_like(backward_filters)
    grid, patches = _patches(operands, options, len(filters), count)
    launch(
        prepare_kernel, grid,
        inputs, weight, offset, c, patch_squares, filters, backward_filters, table, **patches,
    )  # fmt: skip
    linear = F.conv2d(
        inputs.to(filters.dtype), filters, None, options.stride, options.padding, options.dilation
    )
    return [linear.contiguous(memory_format=torch.channels_last), patch_squares, table, backward_filters]


def _source_of(operands: Operands, saved: list[Tensor]) -> _Source:
    return _Source(operands.inputs) if operands.weight is None else _Source(*saved[:3])


def backward(
    grad_output: Tensor,
    results: list[Tensor],
    operands: Operands,
    options: Options,
    for_inputs: bool,
    for_parameters: bool,
) -> Gradients:
    operands, (_, statistics, *saved) = _dense(operands), results
    source, from_batch = _source_of(operands, saved), _uses_batch(operands, options)
    targets = _allocate_targets(grad_output, source, operands, with_totals=from_batch or for_parameters)
    sums = saved[-1][-2] if from_batch else None
    if operands.gamma is None:
        _normless_backward(grad_output, source, operands, options, targets)
    else:
        to_source = _tangent_norm_backward if options.tangent_norm else _points_backward
        to_source(grad_output, source, sums, statistics, operands, options, targets)

    gradients = Gradients(shortcut=targets.shortcut, gamma=targets.gamma, bias=targets.bias)
    if targets.totals is not None and operands.gamma is not None and not options.tangent_norm:
        gradients = gradients._replace(centre=targets.totals[0, : grad_output.shape[1]])
    if operands.weight is None:
        return gradients._replace(inputs=targets.source)
    if not (for_inputs or for_parameters):
        return gradients
    found = _convolution_backward(targets, saved[3], operands, options, for_inputs, for_parameters)
    return gradients._replace(**found)


def _allocate_targets(
    grad_output: Tensor, source: _Source, operands: Operands, with_totals: bool
) -> _Targets:
    def like(tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else torch.empty_like(tensor)

    shape, c = grad_output.shape, operands.c
    points = None if operands.gamma is None else _empty(shape, c)
    return _Targets(
        points=points,
        source=points
        if points is not None and source.values.dtype == c.dtype
        else _empty(shape, source.values),
        patch_radial=like(source.patch_squares),
        shortcut=None if operands.shortcut is None else _empty(shape, c),
        gamma=like(operands.gamma) if with_totals else None,
        bias=like(operands.bias) if with_totals else None,
        totals=_sum_rows(4, shape[1], c) if with_totals else None,
    )


def _normless_backward(
    grad_output: Tensor, source: _Source, operands: Operands, options: Options, targets: _Targets
) -> None:
    grid, shared = _walk(grad_output.shape, options)
    launch(
        normless_backward_kernel, grid,
        *source, operands.c, operands.shortcut, grad_output, targets.shortcut, targets.totals,
        targets.source, targets.patch_radial, RELU=options.relu, **shared,
    )  # fmt: skip


def _points_backward(
    grad_output: Tensor,
    source: _Source,
    sums: Tensor | None,
    statistics: Tensor,
    operands: Operands,
    options: Options,
    targets: _Targets,
) -> None:
    """Fill the targets of a chain that has a Poincaré norm."""
    channels, totals = grad_output.shape[1], targets.totals
    grid, shared = _walk(grad_output.shape, options)
    known = (*source, operands.c, operands.gamma, operands.bias, sums, statistics)
    hessian_rows = response = None
    if sums is not None and options.statistics == "frechet":
        hessian_rows = operands.c.new_empty(shared["count"], channels)
    launch(
        output_backward_kernel, grid,
        *known, operands.shortcut, grad_output, targets.points, targets.shortcut, totals, hessian_rows,
        EPS=options.eps, RELU=options.relu, **shared,
    )  # fmt: skip
    if totals is not None:
        centre = total_over_ranks(totals[0], options)[:channels]
        if hessian_rows is not None:
            radial = total_over_ranks((hessian_rows.T @ hessian_rows).double(), options)
            response = solve_hessian(totals[0, shared["BLOCK"] + 1], radial, centre)
    launch(
        points_backward_kernel, grid,
        *known, targets.points, totals, response, targets.source, targets.patch_radial,
        targets.gamma, targets.bias, EPS=options.eps, **shared,
    )  # fmt: skip


def _tangent_norm_backward(
    grad_output: Tensor,
    source: _Source,
    sums: Tensor | None,
    statistics: Tensor,
    operands: Operands,
    options: Options,
    targets: _Targets,
) -> None:
    """Fill the targets of a chain that has the tangent norm."""
    grid, shared = _walk(grad_output.shape, options)
    shared |= {"UNIT": tangent_unit(grad_output.shape[1]), "EPS": options.eps}
    launch(
        tangent_output_backward_kernel, grid,
        *source, operands.c, operands.gamma, operands.bias, statistics, operands.shortcut, grad_output,
        targets.points, targets.shortcut, targets.totals, RELU=options.relu, **shared,
    )  # fmt: skip
    batch_totals = targets.totals
    if batch_totals is not None and options.synchronise:
        # A copy, since the gradients of γ and β are this rank's alone.
        batch_totals = total_over_ranks(batch_totals[:2].clone(), options)
    launch(
        tangent_points_backward_kernel, grid,
        *source, operands.c, operands.gamma, sums, statistics, targets.points, targets.totals, batch_totals,
        targets.source, targets.patch_radial, targets.gamma, targets.bias, **shared,
    )  # fmt: skip


def _convolution_backward(
    targets: _Targets,
    filters: Tensor,
    operands: Operands,
    options: Options,
    for_inputs: bool,
    for_parameters: bool,
) -> dict[str, Tensor]:
    """Return the wanted gradients of the inputs and the filters, by their names in `Gradients`."""
    inputs, c, weight, offset, *_ = operands
    assert weight is not None
    linear_grads = convolution_gradients(
        targets.source, inputs.to(filters.dtype), filters, options, for_inputs, for_parameters
    )
    block, found = _tiling(len(weight))["BLOCK"], {}
    linear_grad_inputs = grad_filters = filter_totals = None
    pixel_count = filter_count = 0
    if for_inputs:
        pixel_count = inputs.numel() // inputs.shape[1]
        linear_grad_inputs = linear_grads[0].contiguous(memory_format=torch.channels_last)
        found["inputs"] = (
            linear_grad_inputs if filters.dtype == inputs.dtype else _empty(inputs.shape, inputs)
        )
    if for_parameters and targets.totals is not None:
        filter_count, filter_totals = len(weight), targets.totals[2]
        grad_filters = linear_grads[1].contiguous(memory_format=torch.channels_last)
        found["weight"], found["offset"] = torch.empty_like(weight), c.new_empty(filter_count)
        found["inputs_scale"] = filter_totals[block]
    grid, patches = _patches(operands, options, filter_count, pixel_count)
    launch(
        finish_kernel, grid,
        inputs, weight, offset, c, targets.patch_radial, linear_grad_inputs, grad_filters, filter_totals,
        found.get("inputs"), found.get("weight"), found.get("offset"), block + SPARE.value, **patches,
    )  # fmt: skip
    return found
