"""All that a call's kernels depend on but the tensors' addresses, and the arguments that they share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hypexp.kernels.poincare.arguments import Operands, Options, filter_layout, output_shape
from hypexp.kernels.poincare.cpu.filters import FilterTable
from hypexp.kernels.poincare.cpu.record import EXTRA_ROWS
from hypexp.kernels.poincare.cpu.statistics import Frame, Moments
from hypexp.kernels.poincare.cpu.tangent_norm import TangentFrame
from hypexp.kernels.poincare.cpu.tangents import BallConstants
from hypexp.kernels.simd.direct import Geometry
from hypexp.kernels.simd.launch import bind
from hypexp.kernels.simd.plan import Arena, ChunkPlan, ceil_div, images_and_pixels, tile_lanes


class Case(NamedTuple):
    """The key under which a layer's jobs are kept."""

    shapes: tuple[Sequence[int] | None, ...]  # of the operands
    dtype: torch.dtype
    inputs_dtype: torch.dtype
    options: Options
    threads: int

    @classmethod
    def of(cls, operands: Operands, options: Options) -> "Case":
        inputs, dtype = operands.inputs, operands.c.dtype
        assert all(tensor is None or (tensor.dtype == dtype and tensor.is_cpu) for tensor in operands[1:])
        shapes = tuple(None if tensor is None else tensor.shape for tensor in operands)
        stride, padding, dilation = map(tuple, options[:3])
        hashable = options._replace(stride=stride, padding=padding, dilation=dilation)  # type: ignore[arg-type]
        return cls(shapes, dtype, inputs.dtype, hashable, torch.get_num_threads())


def needs_whole_record(operands: Operands, options: Options) -> bool:
    """Tell whether the record goes to memory. Otherwise each chunk's stays in the cache, and is made anew.

    Making it from channels-last products is quicker than writing it and reading it back.
    """
    return options.from_batch or (operands.weight is not None and not options.channels_last)


def products_dtype(operands: Operands, options: Options) -> torch.dtype:
    """Return the dtype in which the kernels meet PyTorch's convolution. They cannot convert float16."""
    return torch.bfloat16 if options.convolution_dtype == torch.bfloat16 else operands.c.dtype


def saved_shapes(operands: Operands, options: Options) -> dict[str, tuple[Sequence[int], torch.dtype]]:
    """Return the buffers that the forward pass leaves for the backward pass."""
    batch, channels, pixels = images_and_pixels(output_shape(operands, options), options.channels_last)
    dtype = operands.c.dtype
    lanes = tile_lanes(dtype)
    record = (batch, ceil_div(pixels, lanes), channels + EXTRA_ROWS, lanes)
    shapes: dict[str, tuple[Sequence[int], torch.dtype]] = {}
    if operands.weight is not None:
        shapes["table"] = (FilterTable.ROWS, channels), dtype
        if needs_whole_record(operands, options):
            shapes["record"] = record, dtype
        else:
            shapes["linear"] = (pixels, channels), products_dtype(operands, options)
            shapes["patch_squares"] = (batch, pixels), dtype
    if options.tangent_norm:
        shapes["frame"] = (TangentFrame.VECTORS * channels + TangentFrame.SCALARS,), dtype
    elif operands.gamma is not None:
        shapes["frame"] = (Frame.VECTORS * channels + Frame.SCALARS,), dtype
        shapes["moments"] = (Moments.VECTORS * channels + Moments.SCALARS,), torch.float64
    return shapes


class MemoryLayout:
    def __init__(self, case: Case) -> None:
        stand_ins = [
            None if shape is None else torch.empty(shape, dtype=case.dtype, device="meta")
            for shape in case.shapes
        ]
        self.operands = operands = Operands(*stand_ins)  # type: ignore[arg-type]
        self.options, self.shape = case.options, output_shape(operands, case.options)
        self._check_shapes()
        self.memory_format, channels_last = self.options.layout, self.options.channels_last
        self.inputs_dtype, self.output_dtype = case.inputs_dtype, case.options.output_dtype or case.dtype
        self.saved = saved_shapes(operands, self.options)
        self.work, self.sums = Arena("work", case.dtype), Arena("sums", torch.float64)
        self.geometry, self.narrow = None, False
        if operands.weight is not None:
            self.geometry = Geometry(
                operands.inputs.shape, operands.weight.shape, self.shape, *self.options[:3]
            )
            self.narrow = not channels_last and self.geometry.is_narrow()
        images = self.geometry.images_per_chunk() if self.geometry and self.narrow else 0
        self.plan = plan = ChunkPlan(self.shape, self.work, case.threads, images, channels_last)
        self.whole_record, rows = needs_whole_record(operands, self.options), plan.channels + EXTRA_ROWS
        self.record = plan.tiled_planes("record", rows) if self.whole_record else plan.chunk_planes(rows)
        self.gradients = plan.chunk_planes(plan.channels + 1)
        cap = float(self.options.max_theta)
        self.ball = bind(
            BallConstants,
            c=plan.buffer("c"),
            max_theta=cap,
            max_sinh=math.sinh(cap),
            max_versine=math.cosh(cap) - 1,
        )

    def buffers(self, operands: Operands) -> dict[str, Tensor]:
        """Return the operands by name, and room to work in."""
        layouts = {"inputs": self.memory_format, "shortcut": self.memory_format}
        if operands.weight is not None and not self.narrow:
            layouts["weight"] = filter_layout(operands.weight)
        buffers = {
            name: tensor.contiguous(memory_format=layouts.get(name, torch.contiguous_format))
            for name, tensor in zip(operands._fields, operands, strict=True)
            if tensor is not None
        }
        buffers |= {"work": self.work.empty(), "sums": self.sums.empty()}
        if operands.weight is None and self.whole_record:
            buffers["record"] = operands.c.new_empty(self.plan.tiled_shape(self.plan.channels + EXTRA_ROWS))
        return buffers

    def empty_map(self, dtype: torch.dtype) -> Tensor:
        """Return a tensor of the output's shape and layout."""
        return torch.empty(self.shape, dtype=dtype, device="cpu", memory_format=self.memory_format)

    def _check_shapes(self) -> None:
        """Refuse operands of the wrong shape, since the kernels check no bounds."""
        inputs, weight, vector = self.operands.inputs, self.operands.weight, self.shape[1:2]
        expected = dict.fromkeys(("offset", "bias", "mean"), vector)
        expected |= dict.fromkeys(("gamma", "variance"), vector if self.options.tangent_norm else ())
        expected |= {"c": (), "inputs": inputs.shape, "shortcut": self.shape}
        if weight is not None:
            expected["weight"] = (*vector, inputs.shape[1], *weight.shape[2:])
        for name, tensor in self.operands._asdict().items():
            if tensor is not None and tensor.shape != expected[name]:
                raise ValueError(
                    f"The layer's {name} has the shape {tuple(tensor.shape)}, not {expected[name]}."
                )
