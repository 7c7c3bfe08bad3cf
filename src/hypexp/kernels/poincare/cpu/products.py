"""The two ways to a convolution's products ⟨p, z⟩ and its ‖p‖², and back from their gradients.

Each lays out kernels that run beside the epilogue's, and does the rest before and after them.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.kernels.poincare.arguments import filter_layout
from hypexp.kernels.poincare.cpu.layout import MemoryLayout, products_dtype
from hypexp.kernels.poincare.cpu.record import PATCH_SQUARES
from hypexp.kernels.poincare.linear import convolution_gradients
from hypexp.kernels.simd.box import box_job, pixel_squares
from hypexp.kernels.simd.direct import DirectConvolution, Geometry
from hypexp.kernels.simd.launch import Bound, Pipeline, bind
from hypexp.kernels.simd.plan import ChunkPlan
from hypexp.kernels.simd.tiles import FeatureMap, Planes, Tiles, from_channel, register_lanes
from hypexp.kernels.simd.tracing import real_type


class Products(NamedTuple):
    """Two maps, for ⟨p, z⟩ and for one number a patch, with the kernels that fill or read them."""

    linear: Bound
    per_patch: Bound
    kernels: list[Bound]


class OwnConvolution:
    """Our own kernels, for narrow layers. They hand each image on while it is in the cache.

    They are as fast as PyTorch's bfloat16 ones, so they ignore autocast.
    """

    def __init__(self, layout: MemoryLayout, geometry: Geometry, filters: ChunkPlan) -> None:
        self.layout, self.plan, self.filters = layout, layout.plan, filters
        self.direct = DirectConvolution(geometry, layout.plan)

    def lay_out_forward(self) -> Products:
        record = self.layout.record
        squares = bind(from_channel, planes=record, first=self.plan.channels + PATCH_SQUARES)
        return Products(record, squares, self.direct.forward(record))

    def forward(self, buffers: dict[str, Tensor]) -> None:
        pass

    def lay_out_backward(self, for_inputs: bool, for_parameters: bool) -> Products:
        gradients, filters = self.layout.gradients, self.filters if for_parameters else None
        kernels, self.backward_jobs = self.direct.backward(gradients, for_inputs, filters)
        return Products(gradients, bind(from_channel, planes=gradients, first=self.plan.channels), kernels)

    def before_backward(self, buffers: dict[str, Tensor], for_inputs: bool) -> None:
        if for_inputs:
            buffers["grad_inputs"] = torch.empty_like(buffers["inputs"])

    def backward(self, buffers: dict[str, Tensor], for_inputs: bool, for_parameters: bool) -> None:
        """Fill "grad_weight" with the ordinary convolution's share."""
        if for_parameters:
            buffers["grad_weight"] = torch.empty_like(buffers["weight"])
            for job in self.backward_jobs:
                job(buffers)


def add_radial(
    tiles: Tiles, linear_part: FeatureMap, inputs: FeatureMap, multiples: Planes, into: FeatureMap
) -> None:
    """Add a multiple of each input pixel to the ordinary convolution's gradient."""
    if isinstance(inputs, Planes):
        for tile in tiles:
            radial = tile.read_once(inputs) * multiples.load(tile, 0)
            tile.evaluate(tile.written(into, tile.read_once(linear_part) + radial))
        return
    # So little arithmetic would not repay transposing the tiles.
    lanes = register_lanes(real_type())
    for pixel in tiles.pixel_indices():
        multiple = multiples.start[pixel]
        for channel, mask in tiles.channel_runs():
            place = pixel * tiles.channels + channel
            linear, values = ((maps.start + place).load(lanes, mask) for maps in (linear_part, inputs))
            (into.start + place).store(linear + values * multiple, mask)


class LibraryConvolution:
    """PyTorch's convolution, for wide layers and large images, with a box filter of our own for ‖p‖²."""

    def __init__(self, layout: MemoryLayout, geometry: Geometry) -> None:
        self.layout, self.plan, self.axes = layout, layout.plan, geometry.axes()
        self.inputs_plan = ChunkPlan(
            geometry.inputs, layout.work, self.plan.threads, channels_last=self.plan.channels_last
        )
        self.inputs = self.inputs_plan.feature_map("inputs", layout.inputs_dtype)
        self.convolution_dtype = layout.options.convolution_dtype
        self.dtype = products_dtype(layout.operands, layout.options)

    def lay_out_forward(self) -> Products:
        plan, inputs_plan = self.plan, self.inputs_plan
        into = inputs_plan.planes("per_pixel", 1)
        self.forward_jobs = [
            inputs_plan.job(bind(pixel_squares, tiles=inputs_plan.tiles, inputs=self.inputs, into=into)),
            self._box("per_pixel", "patch_squares", transposed=False),
        ]
        return Products(plan.feature_map("linear", self.dtype), plan.planes("patch_squares", 1), [])

    def forward(self, buffers: dict[str, Tensor]) -> None:
        self._allocate(buffers, "patch_squares")
        for job in self.forward_jobs:
            job(buffers)
        inputs, weight = self._rounded(buffers, "inputs", "weight")
        linear = self._for_kernels(F.conv2d(inputs, weight, None, *self.layout.options[:3]))
        buffers["linear"] = linear.movedim(1, -1).flatten(0, 2) if self.plan.channels_last else linear

    def lay_out_backward(self, for_inputs: bool, for_parameters: bool) -> Products:
        plan, inputs_plan = self.plan, self.inputs_plan
        if for_inputs:
            radial = bind(
                add_radial,
                tiles=inputs_plan.tiles,
                linear_part=inputs_plan.feature_map("linear_part", self.dtype),
                inputs=self.inputs,
                multiples=inputs_plan.planes("per_pixel", 1),
                into=inputs_plan.feature_map("grad_inputs", self.layout.inputs_dtype),
            )
            self.backward_jobs = [
                self._box("multiples", "per_pixel", transposed=True),
                inputs_plan.job(radial),
            ]
        return Products(plan.feature_map("grad_linear", self.dtype), plan.planes("multiples", 1), [])

    def before_backward(self, buffers: dict[str, Tensor], for_inputs: bool) -> None:
        self._allocate(buffers, "multiples")
        buffers["grad_linear"] = self.layout.empty_map(self.dtype)

    def backward(self, buffers: dict[str, Tensor], for_inputs: bool, for_parameters: bool) -> None:
        """Fill "grad_inputs", and "grad_weight" with the ordinary convolution's share."""
        inputs, weight = buffers["inputs"], buffers["weight"]
        grad, maps, filters = self._rounded(buffers, "grad_linear", "inputs", "weight")
        grad_inputs, grad_weight = convolution_gradients(
            grad, maps, filters, self.layout.options, for_inputs, for_parameters
        )
        if for_inputs:
            buffers["linear_part"] = grad_inputs = self._for_kernels(grad_inputs)
            buffers["grad_inputs"] = (
                grad_inputs if grad_inputs.dtype == inputs.dtype else torch.empty_like(inputs)
            )
            for job in self.backward_jobs:
                job(buffers)
        if for_parameters:
            buffers["grad_weight"] = grad_weight.to(weight.dtype).contiguous(
                memory_format=filter_layout(weight)
            )

    def _box(self, source: str, into: str, transposed: bool) -> Pipeline:
        plan, batch = self.plan, self.layout.shape[0]
        return box_job(plan.buffer(source), plan.buffer(into), self.axes, batch, plan.threads, transposed)

    def _allocate(self, buffers: dict[str, Tensor], per_patch: str) -> None:
        """Make room for one number for each input pixel, and one for each patch."""
        for name, plan in (("per_pixel", self.inputs_plan), (per_patch, self.plan)):
            buffers[name] = buffers["c"].new_empty(plan.batch, plan.pixels)

    def _rounded(self, buffers: dict[str, Tensor], *names: str) -> list[Tensor]:
        """Return these buffers as PyTorch's convolution takes them."""
        return [
            buffers[name].to(self.convolution_dtype, memory_format=self.layout.memory_format)
            for name in names
        ]

    def _for_kernels(self, maps: Tensor) -> Tensor:
        return maps.to(self.dtype).contiguous(memory_format=self.layout.memory_format)
