"""The Triton backend: two passes over the map in each direction, with a small kernel in between."""

from typing import Any

import torch
from torch import Tensor

from hypexp.kernels.activation import triton_kernels as kernels
from hypexp.kernels.activation.plain import Norm, pooled_shape
from hypexp.kernels.launch import launch

# Eight elements a thread, and four programs on each of an H100's 132 multiprocessors.
TILE, MAX_PROGRAMS = 1024, 528
TOTALS_TILING = {"ROWS": 512, "BLOCK": 4}


class Launcher:
    """Runs the kernels on inputs of one shape and precision."""

    def __init__(self, inputs: Tensor, pool: bool, norm: Norm, gain: float) -> None:
        self.input_shape, self.pool, self.from_batch = inputs.shape, pool, norm.training
        self.output_shape = images, channels, height, width = pooled_shape(inputs, pool)
        self.storage, self.device = inputs.dtype, inputs.device
        self.dtype = torch.promote_types(inputs.dtype, torch.float32)
        self.sizes = {"count": images * height * width, "channels": channels}
        self.sides = {"height": inputs.shape[2], "width": inputs.shape[3]}
        self.constants = {"EPS": norm.eps, "GAIN": gain}
        block = 32 if channels % 64 else 64
        self.tiling = {"ROWS": TILE // block, "BLOCK": block}
        blocks, tiles = -(-channels // block), -(-self.sizes["count"] // self.tiling["ROWS"])
        self.grid = max(min(tiles, MAX_PROGRAMS // blocks), 1), blocks

    def forward(self, inputs: Tensor, norm: Norm) -> tuple[Tensor, tuple[Tensor | None, ...]]:
        pooled, positions = inputs, None
        if self.pool:
            pooled, positions = self._empty(self.output_shape), self._empty(self.output_shape, torch.uint8)
        sums = self._partial_sums() if self.from_batch else None
        if self.pool or self.from_batch:
            self._run(kernels.pool_kernel, inputs, pooled, positions, sums, **self.sides)
        if sums is None:
            assert norm.running_mean is not None and norm.running_var is not None
            statistics = torch.stack([norm.running_mean, norm.running_var]).to(self.dtype)
        else:
            statistics = self._totals(sums, as_statistics=True)
            norm.follow(statistics[0], statistics[2])
        known = (pooled, statistics, norm.weight.contiguous(), norm.bias.contiguous())
        outputs = self._empty(self.output_shape)
        self._run(kernels.activate_kernel, *known, outputs, **self.constants)
        return outputs, (*known, positions)

    def backward(
        self, grad_outputs: Tensor, saved: tuple[Any, ...], for_parameters: bool
    ) -> tuple[Tensor | None, ...]:
        *known, positions = saved
        totals = grad_weight = grad_bias = None
        if self.from_batch or for_parameters:
            sums = self._partial_sums()
            self._run(kernels.activate_backward_kernel, *known, grad_outputs, sums, **self.constants)
            grad_bias, grad_weight = totals = self._totals(sums, as_statistics=False)
        grad_inputs = self._empty(self.input_shape)
        self._run(
            kernels.pool_backward_kernel,
            *known, grad_outputs, positions, totals if self.from_batch else None, grad_inputs,
            images=len(grad_inputs), **self.sides, **self.constants,
        )  # fmt: skip
        return grad_inputs, grad_weight, grad_bias

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(
            shape, dtype=dtype or self.storage, device=self.device, memory_format=torch.channels_last
        )

    def _partial_sums(self) -> Tensor:
        return torch.empty(self.grid[0], 2, self.sizes["channels"], dtype=torch.float64, device=self.device)

    def _run(self, kernel: Any, *tensors: Tensor | None, **numbers: float) -> None:
        launch(kernel, self.grid, *tensors, **self.sizes, **self.tiling, **numbers)

    def _totals(self, sums: Tensor, as_statistics: bool) -> Tensor:
        programs, _, channels = sums.shape
        table = sums.new_empty(3 if as_statistics else 2, channels, dtype=self.dtype)
        launch(
            kernels.totals_kernel, (1, -(-channels // TOTALS_TILING["BLOCK"])),
            sums, table, programs, **self.sizes, STATISTICS=as_statistics, **TOTALS_TILING,
        )  # fmt: skip
        return table
