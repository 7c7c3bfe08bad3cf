"""What fills a layer's record, and takes its gradient back to the inputs: a convolution, or exp₀ alone.

`forward` and `backward` give kernels over the output's pixels, which run among the norm's.
"""

import math

import torch
from torch import Tensor

from hypexp.kernels.poincare.arguments import concatenation_scale
from hypexp.kernels.poincare.cpu import epilogue, filters
from hypexp.kernels.poincare.cpu.layout import MemoryLayout, products_dtype
from hypexp.kernels.poincare.cpu.products import LibraryConvolution, OwnConvolution
from hypexp.kernels.poincare.cpu.record import EXTRA_ROWS
from hypexp.kernels.simd.launch import Bound, Buffer, bind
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
                epilogue.expmap,
                **self.shared,
                tangents=self.plan.feature_map("inputs"),
                record=self.layout.record,
            )
        ]

    def before_forward(self, buffers: dict[str, Tensor]) -> None:
        pass

    def backward(self, for_inputs: bool, for_parameters: bool, incoming: Buffer) -> list[Bound]:
        """Return the backward kernels. `incoming` is the gradient that the first one of their job reads."""
        planes = {"tangents": self.plan.feature_map("inputs"), "into": self.plan.feature_map("grad_inputs")}
        kernel = bind(epilogue.expmap_backward, **self.shared, **planes, gradients=self.layout.gradients)
        return [kernel] if for_inputs else []

    def before_backward(self, buffers: dict[str, Tensor]) -> None:
        buffers["grad_inputs"] = torch.empty_like(buffers["inputs"])

    def after_backward(self, buffers: dict[str, Tensor]) -> None:
        pass


class Convolution(PixelSource):
    """An ordinary convolution gives ⟨p, z⟩ and a box filter ‖p‖². The epilogue makes points of them."""

    def __init__(self, layout: MemoryLayout) -> None:
        super().__init__(layout)
        plan, weight = self.plan, layout.operands.weight
        assert weight is not None and layout.geometry is not None
        size = math.prod(weight.shape[1:])
        self.filters = ChunkPlan(
            (plan.channels, 1, size), layout.work, plan.threads, max(CHUNK_WEIGHTS // size, 1)
        )
        self.products = (
            OwnConvolution(layout, layout.geometry, self.filters)
            if layout.narrow
            else LibraryConvolution(layout, layout.geometry)
        )
        table = bind(
            filters.FilterTable,
            start=plan.buffer("table"),
            count=plan.channels,
            rho=concatenation_scale(weight),
            has_offsets=layout.operands.offset is not None,
        )
        self.shared |= {"record": layout.record, "filters": table}
        self.per_filter = {
            "tiles": self.filters.tiles,
            "weight": self.filters.planes("weight"),
            "ball": layout.ball,
            "table": table,
        }

    def forward(self) -> list[Bound]:
        offset = None if self.layout.operands.offset is None else self.plan.buffer("offset")
        self.fill_table = self.filters.job(bind(filters.filter_table, **self.per_filter, offset=offset))
        linear, squares, kernels = self.products.lay_out_forward()
        return [*kernels, bind(epilogue.epilogue, **self.shared, linear=linear, patch_squares=squares)]

    def before_forward(self, buffers: dict[str, Tensor]) -> None:
        self.fill_table(buffers)
        self.products.forward(buffers)

    def backward(self, for_inputs: bool, for_parameters: bool, incoming: Buffer) -> list[Bound]:
        self.for_inputs, self.for_parameters = for_inputs, for_parameters
        if not (for_inputs or for_parameters):
            return []
        plan = self.plan
        grad_linear, multiples, kernels = self.products.lay_out_backward(for_inputs, for_parameters)
        totals = plan.totals(self.layout.sums, 2 * plan.channels + 1) if for_parameters else None
        first = bind(
            epilogue.epilogue_backward,
            **self.shared,
            gradients=self.layout.gradients,
            grad_linear=grad_linear,
            multiples=multiples,
            totals=totals,
            next_saved=self._next_saved() if plan.channels_last else None,
            next_incoming=plan.next_chunk(incoming, plan.channels) if plan.channels_last else None,
        )
        if for_parameters:
            results = {
                "grad_weight": self.filters.planes("grad_weight"),
                "grad_offset": plan.buffer("grad_offset"),
                "inputs_scale": plan.buffer("grad_inputs_scale"),
            }
            last = bind(filters.filter_gradients, **self.per_filter, totals=totals, **results)
            self.finish = self.filters.job(last)
        return [first, *kernels]

    def before_backward(self, buffers: dict[str, Tensor]) -> None:
        self.products.before_backward(buffers, self.for_inputs)

    def after_backward(self, buffers: dict[str, Tensor]) -> None:
        if self.for_inputs or self.for_parameters:
            self.products.backward(buffers, self.for_inputs, self.for_parameters)
        if self.for_parameters:
            buffers["grad_offset"] = buffers["weight"].new_empty(self.plan.channels)
            buffers["grad_inputs_scale"] = buffers["weight"].new_empty(())
            self.finish(buffers)

    def _next_saved(self) -> Bound:
        """Return the next chunk's part of the feature map that the forward pass kept."""
        layout, plan = self.layout, self.plan
        if layout.whole_record:
            return plan.next_chunk(plan.buffer("record"), plan.channels + EXTRA_ROWS)
        return plan.next_chunk(
            Buffer("linear", products_dtype(layout.operands, layout.options)), plan.channels
        )


def source_of(layout: MemoryLayout) -> PixelSource:
    return PixelSource(layout) if layout.geometry is None else Convolution(layout)
