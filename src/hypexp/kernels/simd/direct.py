"""Lays out the buffers and arguments for the kernels of `convolution`, forward and backward."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hypexp.kernels.simd import convolution
from hypexp.kernels.simd.box import pixel_squares
from hypexp.kernels.simd.convolution import BLOCK_ROWS, block_columns
from hypexp.kernels.simd.launch import ELEMENTS, Bound, Pipeline, bind
from hypexp.kernels.simd.plan import CHUNK_PIXELS, MIN_CHUNKS, ChunkPlan, ceil_div
from hypexp.kernels.simd.stencil import Axis, stencil
from hypexp.kernels.simd.tiles import register_lanes

# Past these, the unfolded planes leave the cache, and PyTorch's convolution is the faster one.
MAX_CHANNELS = 64
MAX_IMAGE_ELEMENTS = 1 << 16


class Geometry(NamedTuple):
    inputs: Sequence[int]  # the shapes, of four axes each
    weight: Sequence[int]
    output: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    def is_narrow(self) -> bool:
        """Tell whether these kernels suit the layer. Backward takes two for each phase of the stride."""
        channels = max(self.weight[:2])
        small = channels * math.prod(self.inputs[2:]) <= MAX_IMAGE_ELEMENTS
        return small and channels <= MAX_CHANNELS and max(self.stride) <= 2

    def images_per_chunk(self) -> int:
        pixels = max(math.prod(self.inputs[2:]), math.prod(self.output[2:]), CHUNK_PIXELS // 8)
        return max(min(CHUNK_PIXELS // pixels, self.inputs[0] // MIN_CHUNKS), 1)

    def axes(self) -> list[Axis]:
        sides = zip(self.inputs[2:], self.weight[2:], self.output[2:], *self[3:], strict=True)
        return [
            Axis(before, after, tuple(range(-pad, size * dilation - pad, dilation)), stride)
            for before, size, after, stride, pad, dilation in sides
        ]


class _Unfolded(NamedTuple):
    planes: Bound
    offsets: np.ndarray  # of the taps: (channels, rows, columns)
    fill: Callable[..., Bound]  # returns the kernel that unfolds a `source` of some `channels` into them


class _Phase(NamedTuple):
    """The inputs at one phase of the stride, and the taps that reach them."""

    inputs: np.ndarray  # their offsets among the unfolded inputs: (channels,)
    gradients: np.ndarray  # the taps' among the unfolded gradients: (outputs + 1, taps)
    weights: np.ndarray  # the taps' among the weights: (outputs, channels, taps)


class DirectConvolution:
    """Convolves the buffers "inputs" and "weight". The `plan` is the output's, in whole images."""

    def __init__(self, geometry: Geometry, plan: ChunkPlan) -> None:
        self.geometry, self.plan, self.axes = geometry, plan, geometry.axes()
        self.channels, self.pixels = geometry.inputs[1], math.prod(geometry.inputs[2:])
        self.inputs = plan.planes("inputs", self.channels, self.pixels)
        size = plan.images_per_chunk * self.channels * self.pixels
        self.upcoming = bind(
            convolution.Upcoming, start=plan.buffer("inputs"), size=size, workers=plan.workers
        )
        self.weights = np.arange(math.prod(geometry.weight)).reshape(geometry.weight)

    def forward(self, into: Bound) -> list[Bound]:
        """Kernels that write the convolution `into` planes, and each patch's squared norm as one more."""
        plan = self.plan
        inputs_plan = ChunkPlan(self.geometry.inputs, plan.work, plan.threads, plan.images_per_chunk)
        squares = inputs_plan.chunk_planes(1)
        planes, offsets, fill = self._unfolded(self.channels + 1, self.axes)
        weights = self.weights.reshape(*self.weights.shape[:2], -1)
        return [
            fill(source=self.inputs, channels=self.channels),
            bind(pixel_squares, tiles=inputs_plan.tiles, inputs=self.inputs, into=squares),
            fill(source=squares, channels=1, first_channel=self.channels),
            self._convolve(planes, offsets, weights, plan.pixels, into, None),
        ]

    def backward(
        self, gradients: Bound, for_inputs: bool, filters: ChunkPlan | None
    ) -> tuple[list[Bound], list[Pipeline]]:
        """Kernels for "grad_inputs"; and, given a plan over the `filters`, jobs that then fill "grad_weight".

        The last of the `gradients` planes is each patch's multiple in its own gradient.
        """
        (rows, row_phases), (columns, column_phases) = (axis.transposed() for axis in self.axes)
        grads = self._unfolded(self.plan.channels + 1, [rows, columns])
        inputs = self._unfolded(self.channels, [axis.phases() for axis in self.axes])
        phases = [
            _Phase(
                inputs.offsets[:, row, column].copy(),
                grads.offsets[:, down[1]][:, :, across[1]].reshape(self.plan.channels + 1, -1),
                self.weights[:, :, down[0]][..., across[0]].reshape(self.plan.channels, self.channels, -1),
            )
            for (row, down), (column, across) in itertools.product(
                enumerate(row_phases), enumerate(column_phases)
            )
        ]
        pixels, strided = rows.outputs * columns.outputs, len(phases) > 1
        kernels = [grads.fill(source=gradients, channels=self.plan.channels + 1)]
        if strided or filters is not None:
            kernels.append(inputs.fill(source=self.inputs, channels=self.channels))
        jobs: list[Pipeline] = []
        if filters is not None:
            products, jobs = self._filter_gradient(grads.planes, inputs.planes, phases, pixels, filters)
            kernels += products
        if for_inputs:
            result = self.plan.planes("grad_inputs", self.channels, self.pixels)
            for phase in phases:
                # A phase's gradient takes the place of its inputs.
                own = bind(convolution.planes_at, unfolded=inputs.planes, offset=int(phase.inputs[0]))
                into, times = (own, own) if strided else (result, self.inputs)
                weights = phase.weights.swapaxes(0, 1)
                kernels.append(self._convolve(grads.planes, phase.gradients, weights, pixels, into, times))
            if strided:
                kernels.append(self._interleave(inputs, columns.outputs, result))
        return kernels, jobs

    def _unfolded(self, channels: int, axes: list[Axis]) -> _Unfolded:
        plan = self.plan
        tables = stencil(axes[0], axes[1], channels, plan.lanes, register_lanes(ELEMENTS[plan.dtype]))
        image_stride = channels * tables.channel_stride
        planes = bind(
            convolution.Unfolded,
            start=plan.scratch(plan.images_per_chunk * image_stride),
            image_stride=image_stride,
            channel_stride=tables.channel_stride,
            images_per_chunk=plan.images_per_chunk,
            batch=plan.batch,
        )
        fill = partial(
            bind,
            convolution.unfold,
            **tables.runs._asdict(),
            runs=len(tables.runs.places),
            into=planes,
            first_channel=0,
            strided=axes[1].stride == 2,
        )
        return _Unfolded(planes, tables.offsets, fill)

    def _interleave(self, phases: _Unfolded, phase_width: int, into: Bound) -> Bound:
        (height, width), (row_stride, column_stride) = self.geometry.inputs[2:], self.geometry.stride
        row, row_phase = np.divmod(np.arange(height), row_stride)
        return bind(
            convolution.interleave,
            unfolded=phases.planes,
            channels=self.channels,
            places=(phases.offsets[0, row_phase] + row[:, None] * phase_width).ravel(),
            height=height,
            width=width,
            into=into,
            strided=column_stride == 2,
        )

    def _convolve(
        self,
        planes: Bound,
        offsets: np.ndarray,
        weights: np.ndarray,
        pixels: int,
        into: Bound,
        times: Bound | None,
    ) -> Bound:
        """Return a kernel that convolves. `weights` (rows, channels, taps) holds where each weight lies."""
        return bind(
            convolution.convolve,
            unfolded=planes,
            offsets=offsets.flatten(),
            filters=self.plan.buffer("weight"),
            row_stride=int(np.ptp(weights[:2, 0, :1])) if weights.size else 0,
            places=weights[0].flatten(),
            rows=len(weights),
            depth=weights[0].size,
            taps=weights.shape[2],
            pixels=pixels,
            into=into,
            boxed_times=times,
            upcoming=self.upcoming,
        )

    def _filter_gradient(
        self, grads: Bound, inputs: Bound, phases: list[_Phase], pixels: int, filters: ChunkPlan
    ) -> tuple[list[Bound], list[Pipeline]]:
        plan, width = self.plan, block_columns()
        heights = [ceil_div(phase.gradients[:-1].size, BLOCK_ROWS) * BLOCK_ROWS for phase in phases]
        starts = [
            0,
            *itertools.accumulate(height * ceil_div(self.channels, width) * width for height in heights),
        ]
        summing = ChunkPlan((1, plan.chunks, starts[-1]), plan.work, plan.threads)
        parts = plan.work.take(max(plan.chunks, 1) * starts[-1])
        kernels, places = [], np.empty(self.weights.size, np.int32)
        for phase, height, start in zip(phases, heights, starts, strict=False):
            output, channel, tap = np.indices(phase.weights.shape)
            row = channel // width * height + output * phase.weights.shape[2] + tap
            places[phase.weights] = start + row * width + channel % width
            correlate = bind(
                convolution.correlate,
                left=grads,
                left_offsets=phase.gradients.flatten(),
                rows=phase.gradients[:-1].size,
                right=inputs,
                right_offsets=phase.inputs,
                columns=self.channels,
                pixels=pixels,
                into=parts.at(start),
                size=starts[-1],
            )
            kernels.append(correlate)
        total = bind(convolution.sum_parts, tiles=summing.tiles, parts=summing.planes(parts))
        weights = filters.planes("grad_weight")
        gather = bind(
            convolution.gather_weights, filters=filters.tiles, products=parts, places=places, into=weights
        )
        return kernels, [summing.job(total), filters.job(gather)]
