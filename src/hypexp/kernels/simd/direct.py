"""Lays out the buffers and arguments for the kernels of `convolution`, forward and backward."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hypexp.kernels.simd import convolution
from hypexp.kernels.simd.convolution import BLOCK_ROWS, block_columns
from hypexp.kernels.simd.launch import Bound, bind
from hypexp.kernels.simd.plan import CHUNK_PIXELS, MIN_CHUNKS, Plan, ceil_div
from hypexp.kernels.simd.stencil import Axis, stencil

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
        """The transposed stencil wastes all but one product in stride², so long strides do not suit it."""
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


class DirectConvolution:
    """Of the buffers "inputs" and "weight". The `plan` is the output's, in whole images."""

    def __init__(self, geometry: Geometry, plan: Plan) -> None:
        self.geometry, self.plan, self.taps = geometry, plan, math.prod(geometry.weight[2:])
        self.channels, self.pixels = geometry.inputs[1], math.prod(geometry.inputs[2:])
        self.inputs = plan.planes("inputs", self.channels, self.pixels)
        self.places = np.arange(math.prod(geometry.weight)).reshape(plan.channels, self.channels, self.taps)

    def forward(self, into: Bound) -> list[Bound]:
        """Kernels that write the convolution `into` planes, and each patch's squared norm as one more."""
        unfold, unfolded = self._unfold(self.inputs, self.channels, self.geometry.axes(), with_squares=True)
        return [unfold, self._convolve(unfolded, self.places, self.plan.pixels, into, None)]

    def backward(
        self, gradients: Bound, for_inputs: bool, filters: Plan | None
    ) -> tuple[list[Bound], list[Bound]]:
        """Kernels for "grad_inputs", and others that then fill "grad_weight", on a plan over the `filters`.

        The last of the `gradients` planes is each patch's multiple in its own gradient.
        """
        axes = [axis.transposed() for axis in self.geometry.axes()]
        unfold, unfolded = self._unfold(gradients, self.plan.channels + 1, axes, with_squares=False)
        kernels = [unfold]
        if for_inputs:
            into = self.plan.planes("grad_inputs", self.channels, self.pixels)
            kernels.append(
                self._convolve(unfolded, self.places.swapaxes(0, 1), self.pixels, into, self.inputs)
            )
        if filters is None:
            return kernels, []
        *products, gather = self._filter_gradient(unfolded, filters)
        return kernels + products, [gather]

    def _unfold(
        self, source: Bound, channels: int, axes: list[Axis], with_squares: bool
    ) -> tuple[Bound, Bound]:
        """The kernel, and the planes that it fills."""
        plan, written = self.plan, channels + with_squares
        tables = stencil(axes[0], axes[1], written, plan.lanes)
        image_stride = written * tables.channel_stride
        unfolded = bind(
            convolution.Unfolded,
            start=plan.scratch(plan.images_per_chunk * image_stride),
            image_stride=image_stride,
            channel_stride=tables.channel_stride,
            offsets=tables.offsets,
            images_per_chunk=plan.images_per_chunk,
            batch=plan.batch,
        )
        kernel = bind(
            convolution.unfold,
            source=source,
            channels=channels,
            indices=tables.indices,
            starts=tables.starts,
            length=len(tables.indices),
            into=unfolded,
            with_squares=with_squares,
        )
        return kernel, unfolded

    def _convolve(
        self, unfolded: Bound, places: np.ndarray, pixels: int, into: Bound, boxed_times: Bound | None
    ) -> Bound:
        """`places` is (rows, channels, taps): where each weight lies."""
        return bind(
            convolution.convolve,
            unfolded=unfolded,
            filters=self.plan.buffer("weight"),
            row_stride=places.strides[0] // places.itemsize,
            places=places[0].flatten(),
            rows=len(places),
            depth=places[0].size,
            taps=self.taps,
            pixels=pixels,
            into=into,
            boxed_times=boxed_times,
        )

    def _filter_gradient(self, unfolded: Bound, filters: Plan) -> list[Bound]:
        # The inputs as they are, but with zeros in their dead lanes.
        same = [Axis(side, side, (0,)) for side in self.geometry.inputs[2:]]
        copy, inputs = self._unfold(self.inputs, self.channels, same, with_squares=False)
        rows, width = self.plan.channels * self.taps, block_columns()
        height = ceil_div(rows, BLOCK_ROWS) * BLOCK_ROWS
        size = ceil_div(self.channels, width) * height * width
        parts = self.plan.work.take(self.plan.chunks * size)
        output, channel, tap = np.indices(self.places.shape, np.int32)
        places = (channel // width * height + output * self.taps + tap) * width + channel % width
        return [
            copy,
            bind(
                convolution.correlate,
                left=unfolded,
                rows=rows,
                right=inputs,
                columns=self.channels,
                pixels=self.pixels,
                into=parts,
                size=size,
            ),
            bind(
                convolution.gather_products,
                filters=filters.tiles,
                parts=parts,
                count=self.plan.chunks,
                size=size,
                places=places,
                into=filters.planes("grad_weight"),
            ),
        ]
