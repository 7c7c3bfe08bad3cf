"""What fills a layer's record, and takes its gradient back to the inputs: a convolution, or exp₀ alone.

`forward` and `backward` give kernels over the output's pixels, which run among the norm's.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.kernels.poincare.arguments import concatenation_scale
from hypexp.kernels.poincare.cpu import epilogue, filters
from hypexp.kernels.poincare.cpu.layout import MemoryLayout
from hypexp.kernels.poincare.cpu.record import EXTRA_ROWS, PATCH_SQUARES
from hypexp.kernels.poincare.linear import convolution_gradients
from hypexp.kernels.simd.direct import DirectConvolution
from hypexp.kernels.simd.launch import Bound, Pipeline, bind
from hypexp.kernels.simd.plan import ChunkPlan

# Fewer weights than this are not worth a second thread.
CHUNK_WEIGHTS = 1 << 14


class PixelSource:
    """exp₀ of each pixel."""

    def __init__(self, layout: MemoryLayout) -> None:
        self.layout, self.plan = layout, layout.plan
        self.shared = {"tiles": self.plan.tiles, "ball": layout.ball}

    def forward(self) -> list[Bound]:
        return [
            bind(
                epilogue.expmap, **self.shared, tangents=self.plan.planes("inputs"), record=self.layout.record
            )
        ]

    def before_forward(self, buffers: dict[str, Tensor]) -> None:
        pass

    def backward(self, for_inputs: bool, for_parameters: bool) -> list[Bound]:
        planes = {"tangents": self.plan.planes("inputs"), "into": self.plan.planes("grad_inputs")}
        kernel = bind(epilogue.expmap_backward, **self.shared, **planes, gradients=self.layout.gradients)
        return [kernel] if for_inputs else []

    def before_backward(self, buffers: dict[str, Tensor]) -> None:
        buffers["grad_inputs"] = torch.empty_like(buffers["inputs"])

    def after_backward(self, buffers: dict[str, Tensor]) -> None:
        pass


class Convolution(PixelSource):
    """An ordinary convolution gives ⟨p, z⟩ and a box filter ‖p‖². The epilogue makes points of them.

    Narrow ones run on our own kernels, which hand each image on while it is in the cache. PyTorch's are the
    faster ones for wide layers, large images and lower precisions.
    """

    def __init__(self, layout: MemoryLayout) -> None:
        super().__init__(layout)
        plan, weight = self.plan, layout.operands.weight
        assert weight is not None and layout.geometry is not None
        self.direct = DirectConvolution(layout.geometry, plan) if layout.narrow else None
        self.box = torch.ones(1, 1, *weight.shape[2:], dtype=plan.dtype, device="cpu")
        size = math.prod(weight.shape[1:])
        self.filters = ChunkPlan(
            (plan.channels, 1, size), layout.work, plan.threads, max(CHUNK_WEIGHTS // size, 1)
        )
        table = bind(
            filters.FilterTable,
            start=plan.buffer("table"),
            count=plan.channels,
            rho=concatenation_scale(weight),
        )
        self.shared |= {"record": layout.record, "filters": table}
        self.per_filter = {
            "tiles": self.filters.tiles,
            "weight": self.filters.planes("weight"),
            "ball": layout.ball,
            "table": table,
        }

    def forward(self) -> list[Bound]:
        plan, offset = self.plan, None if self.layout.operands.offset is None else self.plan.buffer("offset")
        self.fill_table = self.filters.job(bind(filters.filter_table, **self.per_filter, offset=offset))
        kernels, linear, squares = [], plan.planes("linear"), plan.planes("patch_squares", 1)
        if self.direct:
            kernels, linear = self.direct.forward(self.layout.record), self.layout.record
            squares = plan.tiled_planes("record", plan.channels + EXTRA_ROWS, plan.channels + PATCH_SQUARES)
        return [*kernels, bind(epilogue.epilogue, **self.shared, linear=linear, patch_squares=squares)]

    def before_forward(self, buffers: dict[str, Tensor]) -> None:
        self.fill_table(buffers)
        if not self.direct:
            inputs, geometry = buffers["inputs"], self.layout.options[:3]
            linear = F.conv2d(self._cast(inputs), self._cast(buffers["weight"]), None, *geometry)
            buffers["linear"] = linear.to(inputs.dtype).contiguous()
            squares = (inputs * inputs).sum(1, keepdim=True)
            buffers["patch_squares"] = F.conv2d(squares, self.box, None, *geometry).contiguous()

    def backward(self, for_inputs: bool, for_parameters: bool) -> list[Bound]:
        self.for_inputs, self.for_parameters = for_inputs, for_parameters
        if not (for_inputs or for_parameters):
            return []
        plan, gradients = self.plan, self.layout.gradients
        self.finish: list[Pipeline] = []
        totals = plan.totals(self.layout.sums, 2 * plan.channels + 1) if for_parameters else None
        kernels = [bind(epilogue.epilogue_backward, **self.shared, gradients=gradients, totals=totals)]
        if self.direct:
            transposed, self.finish = self.direct.backward(
                gradients, for_inputs, self.filters if for_parameters else None
            )
            kernels += transposed
        if for_parameters:
            results = {
                "grad_weight": self.filters.planes("grad_weight"),
                "grad_offset": plan.buffer("grad_offset"),
            }
            last = bind(filters.filter_gradients, **self.per_filter, totals=totals, **results)
            scale = bind(filters.inputs_scale, totals=totals, into=plan.buffer("grad_inputs_scale"))
            self.finish += [self.filters.job(last), Pipeline([scale], plan.dtype)]
        return kernels

    def before_backward(self, buffers: dict[str, Tensor]) -> None:
        if self.direct and self.for_inputs:
            super().before_backward(buffers)

    def after_backward(self, buffers: dict[str, Tensor]) -> None:
        if not self.direct and (self.for_inputs or self.for_parameters):
            self._library_backward(buffers)
        if self.for_parameters:
            if self.direct:
                buffers["grad_weight"] = torch.empty_like(buffers["weight"])
            buffers["grad_offset"] = buffers["weight"].new_empty(self.plan.channels)
            buffers["grad_inputs_scale"] = buffers["weight"].new_empty(())
            for job in self.finish:
                job(buffers)

    def _library_backward(self, buffers: dict[str, Tensor]) -> None:
        inputs, dtype, options = buffers["inputs"], self.plan.dtype, self.layout.options
        maps = buffers["gradients"][:, :, : self.plan.pixels].unflatten(2, self.layout.shape[2:])
        tensors = self._cast(maps[:, :-1]), self._cast(inputs), self._cast(buffers["weight"])
        grad_inputs, grad_weight = convolution_gradients(
            *tensors, options, self.for_inputs, self.for_parameters
        )
        if self.for_inputs:
            radial, _ = convolution_gradients(
                maps[:, -1:].contiguous(), inputs[:, :1].contiguous(), self.box, options, True, False
            )
            buffers["grad_inputs"] = grad_inputs.to(dtype).contiguous().addcmul_(inputs, radial)
        if self.for_parameters:
            buffers["grad_weight"] = grad_weight.to(dtype).contiguous()

    def _cast(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.layout.options.convolution_dtype).contiguous()


def source_of(layout: MemoryLayout) -> PixelSource:
    return PixelSource(layout) if layout.geometry is None else Convolution(layout)
