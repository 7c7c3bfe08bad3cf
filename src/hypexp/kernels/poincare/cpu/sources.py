"""What fills a layer's record, and takes its gradient back to the inputs: a convolution, or exp₀ alone."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.kernels.poincare.arguments import Gradients, Operands, Options, output_shape
from hypexp.kernels.poincare.cpu import epilogue
from hypexp.kernels.poincare.cpu.filters import Filters
from hypexp.kernels.poincare.cpu.record import EXTRA_ROWS, PATCH_SQUARES
from hypexp.kernels.poincare.cpu.tangents import Ball
from hypexp.kernels.simd.direct import DirectConvolution, suits
from hypexp.kernels.simd.launch import Bound, bind
from hypexp.kernels.simd.plan import Plan, ceil_div, planes, tile_lanes, tiled_planes


def empty_record(operands: Operands, options: Options) -> Tensor:
    (batch, channels, height, width), lanes = (
        output_shape(operands, options),
        tile_lanes(operands.inputs.dtype),
    )
    return operands.inputs.new_empty(batch, ceil_div(height * width, lanes), channels + EXTRA_ROWS, lanes)


class Source(ABC):
    plan: Plan

    def __init__(self, operands: Operands, options: Options, record: Tensor) -> None:
        self.inputs, self.options, self.shape = operands.inputs, options, output_shape(operands, options)
        self.record, self.record_planes = record, tiled_planes(record)
        self.two_s, cap = 2 * float(np.sqrt(operands.c.item())), options.max_theta
        self.ball = bind(
            Ball,
            two_s=self.two_s,
            max_theta=float(cap),
            max_sinh=math.sinh(cap),
            max_versine=math.cosh(cap) - 1,
        )

    @abstractmethod
    def forward(self) -> list[Bound]:
        """The kernels that fill the record."""

    @abstractmethod
    def backward(
        self, first: list[Bound], gradients: Tensor, for_inputs: bool, for_parameters: bool
    ) -> Gradients:
        """Run the `first` kernels, which leave the points' `gradients`, and go on from there."""


class Tangents(Source):
    def __init__(self, operands: Operands, options: Options, record: Tensor) -> None:
        super().__init__(operands, options, record)
        self.plan = Plan(self.shape, record.dtype)
        self.shared = {"tiles": self.plan.tiles, "tangents": planes(self.inputs), "ball": self.ball}

    def forward(self) -> list[Bound]:
        return [bind(epilogue.expmap, **self.shared, record=self.record_planes)]

    def backward(
        self, first: list[Bound], gradients: Tensor, for_inputs: bool, for_parameters: bool
    ) -> Gradients:
        grad = self.inputs.new_empty(self.shape)
        last = bind(
            epilogue.expmap_backward, **self.shared, gradients=planes(gradients, True), into=planes(grad)
        )
        self.plan.run(*first, last)
        return Gradients(inputs=grad)


class Convolution(Source):
    """An ordinary convolution gives ⟨p, z⟩ and a box filter ‖p‖². The epilogue makes points of them."""

    def __init__(self, operands: Operands, options: Options, record: Tensor) -> None:
        super().__init__(operands, options, record)
        self.filters = Filters(operands, self.two_s)

    def _epilogue(self, linear: Bound, patch_squares: Bound) -> Bound:
        return bind(
            epilogue.epilogue,
            tiles=self.plan.tiles,
            linear=linear,
            patch_squares=patch_squares,
            filters=self.filters.table,
            ball=self.ball,
            record=self.record_planes,
        )

    def backward(
        self, first: list[Bound], gradients: Tensor, for_inputs: bool, for_parameters: bool
    ) -> Gradients:
        sums = self.plan.sums(2 * self.plan.channels) if for_parameters else None
        last = bind(
            epilogue.epilogue_backward,
            tiles=self.plan.tiles,
            record=self.record_planes,
            filters=self.filters.table,
            ball=self.ball,
            gradients=planes(gradients, True),
            totals=sums and sums.argument,
        )
        grad_inputs, grad_filters = self._transpose([*first, last], gradients, for_inputs, for_parameters)
        if sums is None or grad_filters is None:
            return Gradients(inputs=grad_inputs)
        return self.filters.gradients(grad_filters, sums.result())._replace(inputs=grad_inputs)

    @abstractmethod
    def _transpose(
        self, first: list[Bound], gradients: Tensor, for_inputs: bool, for_filters: bool
    ) -> tuple[Tensor | None, np.ndarray | None]:
        """Run the `first` kernels. Then the inputs' gradient and the filters', where they are wanted."""


class NarrowConvolution(Convolution):
    """On our own kernels, which hand each image to the epilogue while it is in the cache."""

    def __init__(self, operands: Operands, options: Options, record: Tensor) -> None:
        super().__init__(operands, options, record)
        geometry = (options.stride, options.padding, options.dilation)
        self.direct = DirectConvolution(self.inputs, self.shape, self.filters.weight.shape[2:], *geometry)
        self.plan = self.direct.plan

    def forward(self) -> list[Bound]:
        patch_squares = tiled_planes(self.record[:, :, self.plan.channels + PATCH_SQUARES :])
        kernels = self.direct.forward(self.filters.forward(), self.record_planes)
        return [*kernels, self._epilogue(self.record_planes, patch_squares)]

    def _transpose(
        self, first: list[Bound], gradients: Tensor, for_inputs: bool, for_filters: bool
    ) -> tuple[Tensor | None, np.ndarray | None]:
        return self.direct.backward(
            first, gradients, self.filters.backward() if for_inputs else None, for_filters
        )


class LibraryConvolution(Convolution):
    """On PyTorch's, which are the faster ones for wide layers, large images and lower precisions."""

    def __init__(self, operands: Operands, options: Options, record: Tensor) -> None:
        super().__init__(operands, options, record)
        self.plan = Plan(self.shape, record.dtype)
        self.geometry = (options.stride, options.padding, options.dilation)
        self.box = record.new_ones(1, 1, *self.filters.weight.shape[2:])

    def forward(self) -> list[Bound]:
        inputs, filters = self.inputs.to(self.options.convolution_dtype), self._cast(self.filters.forward())
        linear = F.conv2d(inputs, filters, None, *self.geometry).to(self.record.dtype).contiguous()
        squares = F.conv2d(self.inputs.square().sum(1, keepdim=True), self.box, None, *self.geometry)
        return [self._epilogue(planes(linear), planes(squares.contiguous()))]

    def _transpose(
        self, first: list[Bound], gradients: Tensor, for_inputs: bool, for_filters: bool
    ) -> tuple[Tensor | None, np.ndarray | None]:
        self.plan.run(*first)
        if not (for_inputs or for_filters):
            return None, None
        maps, dtype = gradients[:, :, : self.plan.pixels].unflatten(2, self.shape[2:]), self.record.dtype
        filters = self._cast(self.filters.backward())
        grad_inputs, grad_filters = self._gradients(
            maps[:, :-1], self.inputs, filters, for_inputs, for_filters
        )
        if for_inputs:
            radial, _ = self._gradients(maps[:, -1:], self.inputs[:, :1], self.box, True, False)
            grad_inputs = grad_inputs.to(dtype).contiguous().addcmul_(self.inputs, radial)
        return grad_inputs, grad_filters.to(dtype).flatten(1).numpy() if for_filters else None

    def _gradients(
        self, grad: Tensor, inputs: Tensor, filters: Tensor, *wanted: bool
    ) -> tuple[Tensor, Tensor]:
        grad, inputs = (tensor.to(filters.dtype).contiguous() for tensor in (grad, inputs))
        return torch.ops.aten.convolution_backward(
            grad, inputs, filters, None, *self.geometry, False, [0, 0], 1, [*wanted, False]
        )[:2]

    def _cast(self, filters: np.ndarray) -> Tensor:
        return torch.from_numpy(filters).view(self.filters.weight.shape).to(self.options.convolution_dtype)


def source_of(operands: Operands, options: Options, record: Tensor) -> Source:
    if operands.weight is None:
        return Tangents(operands, options, record)
    narrow = options.convolution_dtype == record.dtype and suits(
        operands.inputs, operands.weight, options.stride
    )
    return (NarrowConvolution if narrow else LibraryConvolution)(operands, options, record)
