"""Lays out the buffers and arguments for the kernels of `convolution`, forward and backward."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from hypexp.kernels.simd import convolution
from hypexp.kernels.simd.convolution import BLOCK_ROWS, block_columns
from hypexp.kernels.simd.launch import Bound, bind
from hypexp.kernels.simd.plan import Plan, ceil_div, planes
from hypexp.kernels.simd.stencil import Axis, stencil

# Past these, the unfolded planes leave the cache, and PyTorch's convolution is the faster one.
MAX_CHANNELS = 64
MAX_IMAGE_ELEMENTS = 1 << 16


def suits(inputs: Tensor, weight: Tensor, stride: Sequence[int]) -> bool:
    """The transposed stencil wastes all but one product in stride², so long strides do not."""
    channels = max(weight.shape[:2])
    small = channels * math.prod(inputs.shape[2:]) <= MAX_IMAGE_ELEMENTS
    return small and channels <= MAX_CHANNELS and max(stride) <= 2


class DirectConvolution:
    """Of contiguous `inputs`, into maps of this `shape`. Filters are (outputs, inputs × taps)."""

    def __init__(
        self,
        inputs: Tensor,
        shape: Sequence[int],
        kernel: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
    ) -> None:
        self.inputs, self.taps = inputs, math.prod(kernel)
        self.channels, self.pixels = inputs.shape[1], math.prod(inputs.shape[2:])
        self.plan = Plan(shape, inputs.dtype, max(self.pixels, math.prod(shape[2:])))
        sides = zip(inputs.shape[2:], shape[2:], kernel, stride, padding, dilation, strict=True)
        self.axes = [
            Axis(before, after, tuple(range(-pad, size * spacing - pad, spacing)), step)
            for before, after, size, step, pad, spacing in sides
        ]

    def forward(self, filters: np.ndarray, into: Bound) -> list[Bound]:
        """Kernels that write the convolution `into` planes, and each patch's squared norm as one more."""
        unfold, unfolded = self._unfold(planes(self.inputs), self.channels, self.axes, with_squares=True)
        return [unfold, self._convolve(unfolded, filters, self.plan.pixels, into, None)]

    def backward(
        self, first: list[Bound], gradients: Tensor, filters: np.ndarray | None, for_filters: bool
    ) -> tuple[Tensor | None, np.ndarray | None]:
        """Run the `first` kernels, which fill `gradients`; then the inputs' gradient and the filters'.

        The former is given `filters` to go back through. The last of the `gradients` planes is each patch's
        multiple in its own gradient.
        """
        outputs, grad_inputs, parts = self.plan.channels, None, None
        axes = [axis.transposed() for axis in self.axes]
        unfold, unfolded = self._unfold(planes(gradients, True), outputs + 1, axes, with_squares=False)
        kernels = [*first, unfold]
        if filters is not None:
            grad_inputs = self.inputs.new_empty(self.inputs.shape)
            transposed = filters.reshape(outputs, self.channels, -1).swapaxes(0, 1).reshape(self.channels, -1)
            arguments = (self.pixels, planes(grad_inputs), planes(self.inputs))
            kernels.append(self._convolve(unfolded, np.ascontiguousarray(transposed), *arguments))
        if for_filters:
            parts = self._correlate(unfolded, kernels)
        self.plan.run(*kernels)
        if parts is None:
            return grad_inputs, None
        blocks = parts.sum(0).transpose(1, 2, 0, 3)
        products = blocks.reshape(len(blocks) * BLOCK_ROWS, -1)[: outputs * self.taps, : self.channels]
        return grad_inputs, products.reshape(outputs, self.taps, -1).swapaxes(1, 2).reshape(outputs, -1)

    def _unfold(
        self, source: Bound, channels: int, axes: list[Axis], with_squares: bool
    ) -> tuple[Bound, Bound]:
        """The kernel, and the planes that it fills."""
        plan, written = self.plan, channels + with_squares
        tables = stencil(*axes, written, plan.lanes)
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
        self, unfolded: Bound, filters: np.ndarray, pixels: int, into: Bound, boxed_times: Bound | None
    ) -> Bound:
        return bind(
            convolution.convolve,
            unfolded=unfolded,
            filters=filters,
            rows=filters.shape[0],
            depth=filters.shape[1],
            taps=self.taps,
            pixels=pixels,
            into=into,
            boxed_times=boxed_times,
        )

    def _correlate(self, unfolded: Bound, kernels: list[Bound]) -> np.ndarray:
        """Add the kernels for the filters' gradient, and return the array of each chunk's part."""
        # The inputs as they are, but with zeros in their dead lanes.
        same = [Axis(side, side, (0,)) for side in self.inputs.shape[2:]]
        copy, inputs = self._unfold(planes(self.inputs), self.channels, same, with_squares=False)
        rows, width = self.plan.channels * self.taps, block_columns()
        blocks = (ceil_div(self.channels, width), ceil_div(rows, BLOCK_ROWS), BLOCK_ROWS, width)
        parts = self.inputs.new_empty(self.plan.chunks, *blocks)
        correlate = bind(
            convolution.correlate,
            left=unfolded,
            rows=rows,
            right=inputs,
            columns=self.channels,
            pixels=self.pixels,
            into=parts,
            size=math.prod(blocks),
        )
        kernels += [copy, correlate]
        return parts.numpy()
