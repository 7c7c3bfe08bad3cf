"""All that a call's kernels depend on but the tensors' addresses, and the arguments that they share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hypexp.kernels.poincare.arguments import Operands, Options, output_shape
from hypexp.kernels.poincare.cpu.filters import FilterTable
from hypexp.kernels.poincare.cpu.record import EXTRA_ROWS
from hypexp.kernels.poincare.cpu.statistics import Frame, Moments
from hypexp.kernels.poincare.cpu.tangents import BallConstants
from hypexp.kernels.simd.direct import Geometry
from hypexp.kernels.simd.launch import bind
from hypexp.kernels.simd.plan import Arena, ChunkPlan, ceil_div, tile_lanes


class Case(NamedTuple):
    """The key under which a layer's jobs are kept."""

    shapes: tuple[Sequence[int] | None, ...]  # of the operands
    dtype: torch.dtype
    options: Options
    threads: int

    @classmethod
    def of(cls, operands: Operands, options: Options) -> "Case":
        dtype = operands.inputs.dtype
        assert all(tensor is None or (tensor.dtype == dtype and tensor.is_cpu) for tensor in operands)
        shapes = tuple(None if tensor is None else tensor.shape for tensor in operands)
        lists = {name: tuple(value) for name, value in options._asdict().items() if isinstance(value, list)}
        hashable = options._replace(**lists)  # type: ignore[arg-type]
        return cls(shapes, dtype, hashable, torch.get_num_threads())


def saved_shapes(operands: Operands, options: Options) -> dict[str, tuple[Sequence[int], torch.dtype]]:
    """Return the buffers that the forward pass leaves for the backward pass."""
    (batch, channels, height, width), dtype = output_shape(operands, options), operands.inputs.dtype
    lanes = tile_lanes(dtype)
    record = (batch, ceil_div(height * width, lanes), channels + EXTRA_ROWS, lanes)
    shapes: dict[str, tuple[Sequence[int], torch.dtype]] = {}
    if operands.weight is not None:
        shapes |= {"record": (record, dtype), "table": ((FilterTable.ROWS, channels), dtype)}
    if operands.gamma is not None:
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
        self.saved = saved_shapes(operands, self.options)
        self.work, self.sums = Arena("work", case.dtype), Arena("sums", torch.float64)
        self.geometry, self.narrow = None, False
        if operands.weight is not None:
            self.geometry = Geometry(
                operands.inputs.shape, operands.weight.shape, self.shape, *self.options[:3]
            )
            self.narrow = self.options.convolution_dtype == case.dtype and self.geometry.is_narrow()
        images = self.geometry.images_per_chunk() if self.geometry and self.narrow else 0
        self.plan = plan = ChunkPlan(self.shape, self.work, case.threads, images)
        self.record = plan.tiled_planes("record", plan.channels + EXTRA_ROWS)
        self.gradients = plan.padded_planes("gradients", plan.channels + 1)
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
        buffers = {
            name: tensor.contiguous()
            for name, tensor in zip(operands._fields, operands, strict=True)
            if tensor is not None
        }
        buffers |= {"work": self.work.empty(), "sums": self.sums.empty().zero_()}
        if operands.weight is None:
            plan = self.plan
            buffers["record"] = operands.inputs.new_empty(
                plan.batch, plan.tiles_per_image, plan.channels + EXTRA_ROWS, plan.lanes
            )
        return buffers

    def _check_shapes(self) -> None:
        """Refuse operands of the wrong shape, since the kernels check no bounds."""
        inputs, weight, vector = self.operands.inputs, self.operands.weight, self.shape[1:2]
        expected = dict.fromkeys(("offset", "bias", "mean"), vector) | dict.fromkeys(
            ("c", "gamma", "variance"), ()
        )
        expected |= {"inputs": inputs.shape, "shortcut": self.shape}
        if weight is not None:
            expected["weight"] = (*vector, inputs.shape[1], *weight.shape[2:])
        for name, tensor in self.operands._asdict().items():
            if tensor is not None and tensor.shape != expected[name]:
                raise ValueError(
                    f"The layer's {name} has the shape {tuple(tensor.shape)}, not {expected[name]}."
                )
