"""The kernels in order, and back. They stop for the host only where the batch's statistics are needed.

Besides its input, a layer with a convolution keeps its record: one feature map and three numbers a pixel.
"""

import numpy as np
import torch
from torch import Tensor

from hypexp.kernels.poincare.arguments import Gradients, Operands, Options, output_shape
from hypexp.kernels.poincare.cpu import output as kernels
from hypexp.kernels.poincare.cpu.sources import Source, empty_record, source_of
from hypexp.kernels.poincare.cpu.statistics import Statistics
from hypexp.kernels.simd.launch import Bound, bind
from hypexp.kernels.simd.plan import planes


def _single_pixels(operands: Operands, options: Options) -> bool:
    """Such a batch, as a linear layer has, runs as one image, so that its pixels fill the lanes."""
    pointwise = operands.weight is None or (operands.weight.shape[2:] == (1, 1) and not any(options.padding))
    return pointwise and operands.inputs.shape[2:] == (1, 1) and operands.inputs.shape[0] > 0


def _swap(maps: Tensor | None) -> Tensor | None:
    """(batch, channels, 1, 1) ↔ (1, channels, 1, batch)."""
    return None if maps is None else maps.transpose(0, 3).clone(memory_format=torch.contiguous_format)


def _as_one_image(operands: Operands, options: Options) -> tuple[Operands, Options]:
    swapped = {name: _swap(getattr(operands, name)) for name in ("inputs", "shortcut")}
    return operands._replace(**swapped), options._replace(stride=[1, 1])  # type: ignore[arg-type]


def describe_saved(operands: Operands, options: Options) -> list[Tensor]:
    """Empty tensors like those that `forward` saves: the record, and the norm's moments."""
    if _single_pixels(operands, options):
        operands, options = _as_one_image(operands, options)
    saved = [] if operands.weight is None else [empty_record(operands, options)]
    if operands.gamma is not None:
        saved.append(operands.c.new_empty(2 * output_shape(operands, options)[1] + 3, dtype=torch.float64))
    return saved


def forward(operands: Operands, options: Options) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The output, the norm's statistics, and what `backward` needs."""
    if not _single_pixels(operands, options):
        return _forward(operands, options)
    output, statistics, saved = _forward(*_as_one_image(operands, options))
    return _swap(output), statistics, saved  # type: ignore[return-value]


def backward(
    grad_output: Tensor,
    results: list[Tensor],
    operands: Operands,
    options: Options,
    for_inputs: bool,
    for_parameters: bool,
) -> Gradients:
    if not _single_pixels(operands, options):
        return _backward(grad_output, results, operands, options, for_inputs, for_parameters)
    image = _as_one_image(operands, options)
    gradients = _backward(_swap(grad_output), results, *image, for_inputs, for_parameters)  # type: ignore[arg-type]
    return gradients._replace(inputs=_swap(gradients.inputs), shortcut=_swap(gradients.shortcut))


def _norm(operands: Operands, options: Options, source: Source) -> Statistics | None:
    if operands.gamma is None:
        return None
    return Statistics(operands, options, source.plan, source.record_planes, source.ball)


def _planes(maps: Tensor | None) -> Bound | None:
    return None if maps is None else planes(maps)


def _stages(operands: Operands, options: Options, source: Source, norm: Statistics | None) -> Bound:
    return bind(
        kernels.Stages,
        record=source.record_planes,
        ball=source.ball,
        frame=norm and norm.frame(),
        shortcut=_planes(operands.shortcut),
        relu=bool(options.relu),
    )


# As in PyTorch, a NaN or an infinity goes on silently, to whoever checks the result.
@np.errstate(all="ignore")
def _forward(operands: Operands, options: Options) -> tuple[Tensor, Tensor, list[Tensor]]:
    source = source_of(operands, options, empty_record(operands, options))
    norm, pending = _norm(operands, options, source), source.forward()
    statistics, saved = operands.c.new_empty(0), [] if operands.weight is None else [source.record]
    if norm:
        statistics = norm.measure(pending)
        saved.append(norm.moments.packed())
        pending = [] if norm.from_batch else pending
    output, stages = operands.inputs.new_empty(source.shape), _stages(operands, options, source, norm)
    source.plan.run(
        *pending, bind(kernels.output, tiles=source.plan.tiles, stages=stages, into=planes(output))
    )
    return output, statistics, saved


@np.errstate(all="ignore")
def _backward(
    grad_output: Tensor,
    results: list[Tensor],
    operands: Operands,
    options: Options,
    for_inputs: bool,
    for_parameters: bool,
) -> Gradients:
    _, statistics, *saved = results
    convolves = operands.weight is not None
    source = source_of(operands, options, saved[0] if convolves else empty_record(operands, options))
    plan, norm = source.plan, _norm(operands, options, source)
    sums = hessian_rows = None
    if norm:
        norm.restore(statistics, saved[-1])
        if norm.from_batch or for_parameters:
            sums = plan.sums(2 * plan.channels + 2)
        if options.statistics == "frechet":
            hessian_rows = grad_output.new_empty(plan.batch, plan.channels, plan.pixels)
    gradients = plan.padded(plan.channels + 1)
    grad_shortcut = None if operands.shortcut is None else grad_output.new_empty(source.shape)
    first = bind(
        kernels.output_backward,
        tiles=plan.tiles,
        stages=_stages(operands, options, source, norm),
        grad_output=planes(grad_output),
        gradients=planes(gradients, True),
        grad_shortcut=_planes(grad_shortcut),
        totals=sums and sums.argument,
        hessian_rows=_planes(hessian_rows),
    )
    # exp₀ is quicker to compute again than its record is to keep.
    pending = [first] if convolves else [*source.forward(), first]
    if norm and sums and norm.from_batch:
        plan.run(*pending)
        pending = [norm.centring_backward(planes(gradients, True), sums.result(), hessian_rows)]
    elif norm:
        pending.append(norm.centring_backward(planes(gradients, True), None, None))
    found = source.backward(pending, gradients, for_inputs, for_parameters)._replace(shortcut=grad_shortcut)
    if not (norm and sums and for_parameters):
        return found
    own = norm.gradients(sums.result())
    return found._replace(gamma=own.gamma, bias=own.bias, centre=own.centre)
