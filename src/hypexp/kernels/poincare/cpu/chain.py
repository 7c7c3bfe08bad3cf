"""The kernels in order, and back. They stop for the host only where the batch's statistics are needed.

Besides its input, a layer with a convolution keeps one feature map and up to three numbers a pixel: its
record, or what that is made from.
"""

from functools import lru_cache

import torch
from torch import Tensor

from hypexp.kernels.poincare.arguments import (
    Gradients,
    Operands,
    Options,
    filter_layout,
    has_single_pixels,
    statistics_shape,
)
from hypexp.kernels.poincare.cpu import output as kernels
from hypexp.kernels.poincare.cpu.layout import Case, MemoryLayout, saved_shapes
from hypexp.kernels.poincare.cpu.norm_jobs import NormBackward, NormForward
from hypexp.kernels.poincare.cpu.sources import source_of
from hypexp.kernels.simd.launch import Bound, Buffer, bind

# Laying out a layer's jobs takes longer than running them on a small batch, so they are kept.
KEPT_CASES = 512


def _stages(layout: MemoryLayout, frame: Bound | None) -> Bound:
    shortcut = None if layout.operands.shortcut is None else layout.plan.feature_map("shortcut")
    relu = bool(layout.options.relu)
    return bind(
        kernels.Stages, record=layout.record, ball=layout.ball, frame=frame, shortcut=shortcut, relu=relu
    )


@lru_cache(KEPT_CASES)
class _Forward:
    def __init__(self, case: Case) -> None:
        self.layout = layout = MemoryLayout(case)
        self.source, plan = source_of(layout), layout.plan
        pending = self.source.forward()
        self.norm = None if layout.operands.gamma is None else NormForward(layout, pending)
        stages = _stages(layout, self.norm.frame if self.norm else None)
        into = plan.feature_map("output", layout.output_dtype)
        output = bind(kernels.output, tiles=plan.tiles, stages=stages, into=into)
        self.statistics_shape = statistics_shape(layout.operands, layout.options)
        self.output = plan.job(*(self.norm.pending if self.norm else pending), output)

    def __call__(self, operands: Operands) -> tuple[Tensor, Tensor, list[Tensor]]:
        layout, like = self.layout, operands.c
        saved = {name: like.new_empty(shape, dtype=dtype) for name, (shape, dtype) in layout.saved.items()}
        output, statistics = layout.empty_map(layout.output_dtype), like.new_empty(self.statistics_shape)
        buffers = layout.buffers(operands) | saved | {"output": output, "statistics": statistics}
        self.source.before_forward(buffers)
        if self.norm:
            self.norm(buffers)
        self.output(buffers)
        return output, statistics, [buffers[name] for name in saved]


@lru_cache(KEPT_CASES)
class _Backward:
    def __init__(self, case: Case, for_inputs: bool, for_parameters: bool) -> None:
        self.layout = layout = MemoryLayout(case)
        self.source, plan = source_of(layout), layout.plan
        self.norm = norm = None if layout.operands.gamma is None else NormBackward(layout, for_parameters)
        output = bind(
            kernels.output_backward,
            tiles=plan.tiles,
            stages=_stages(layout, norm.frame if norm else None),
            grad_output=plan.feature_map("grad_output", layout.output_dtype),
            gradients=norm.incoming if norm else layout.gradients,
            grad_shortcut=None if layout.operands.shortcut is None else plan.feature_map("grad_shortcut"),
            totals=norm.totals if norm else None,
            hessian_rows=plan.planes("hessian_rows") if norm and norm.frechet else None,
        )
        first = [output] if "record" in layout.saved else [*self.source.forward(), output]
        incoming = Buffer("grad_output", layout.output_dtype)
        if norm and norm.keeps_incoming:
            incoming = plan.buffer("incoming")
        second = [norm.to_points] if norm else []
        second += self.source.backward(for_inputs, for_parameters, incoming)
        # The batch's statistics take their share only once all the pixels have been summed.
        stages = [first, second] if norm and norm.from_batch else [first + second]
        self.jobs = [plan.job(*stage) for stage in stages]

    def __call__(self, grad_output: Tensor, saved: list[Tensor], operands: Operands) -> Gradients:
        layout, plan, norm = self.layout, self.layout.plan, self.norm
        buffers = layout.buffers(operands) | {"grad_output": grad_output}
        buffers.update(zip(layout.saved, map(Tensor.contiguous, saved), strict=True))
        if norm and norm.keeps_incoming:
            buffers["incoming"] = operands.c.new_empty(plan.tiled_shape(plan.channels))
        if operands.shortcut is not None:
            buffers["grad_shortcut"] = layout.empty_map(plan.dtype)
        if norm and norm.frechet:
            buffers["hessian_rows"] = operands.c.new_empty(plan.batch, plan.channels, plan.pixels)
        self.source.before_backward(buffers)
        self.jobs[0](buffers)
        if norm and norm.totals:
            norm.total(buffers)
        if norm and norm.from_batch:
            norm.respond(buffers)
            self.jobs[1](buffers)
        self.source.after_backward(buffers)
        if operands.weight is not None and "grad_weight" in buffers:
            buffers["grad_weight"] = buffers["grad_weight"].contiguous(
                memory_format=filter_layout(operands.weight)
            )
        return Gradients(*(buffers.get(f"grad_{name}") for name in Gradients._fields))


def _swap(maps: Tensor | None) -> Tensor | None:
    """(batch, channels, 1, 1) ↔ (1, channels, 1, batch)."""
    return None if maps is None else maps.transpose(0, 3).clone(memory_format=torch.contiguous_format)


def _as_one_image(operands: Operands, options: Options) -> tuple[Operands, Options]:
    """Return a batch of single pixels as one image, which fills the lanes."""
    swapped = {name: _swap(getattr(operands, name)) for name in ("inputs", "shortcut")}
    return operands._replace(**swapped), options._replace(stride=[1, 1])  # type: ignore[arg-type]


def describe_saved(operands: Operands, options: Options) -> list[Tensor]:
    """Return empty tensors like those that `forward` saves."""
    if has_single_pixels(operands, options):
        operands, options = _as_one_image(operands, options)
    shapes = saved_shapes(operands, options).values()
    return [operands.c.new_empty(shape, dtype=dtype) for shape, dtype in shapes]


def forward(operands: Operands, options: Options) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the output, the norm's statistics, and what `backward` needs."""
    if not has_single_pixels(operands, options):
        return _Forward(Case.of(operands, options))(operands)
    image, options = _as_one_image(operands, options)
    output, statistics, saved = _Forward(Case.of(image, options))(image)
    return _swap(output), statistics, saved  # type: ignore[return-value]


def backward(
    grad_output: Tensor,
    results: list[Tensor],
    operands: Operands,
    options: Options,
    for_inputs: bool,
    for_parameters: bool,
) -> Gradients:
    if not has_single_pixels(operands, options):
        jobs = _Backward(Case.of(operands, options), for_inputs, for_parameters)
        return jobs(grad_output, results[2:], operands)
    image, options = _as_one_image(operands, options)
    jobs = _Backward(Case.of(image, options), for_inputs, for_parameters)
    gradients = jobs(_swap(grad_output), results[2:], image)  # type: ignore[arg-type]
    return gradients._replace(inputs=_swap(gradients.inputs), shortcut=_swap(gradients.shortcut))
