"""The CPU backend: two passes over the map in each direction, with the statistics in between."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hypexp.kernels.activation import cpu_kernels as kernels
from hypexp.kernels.activation.plain import Norm, pooled_shape
from hypexp.kernels.simd.launch import ELEMENTS, Buffer, Pipeline, bind
from hypexp.kernels.simd.plan import MIN_CHUNKS, ceil_div


class Launcher:
    """Runs the kernels on inputs of one shape and precision."""

    def __init__(self, inputs: Tensor, pool: bool, norm: Norm, gain: float) -> None:
        self.pool, self.from_batch, self.gain = pool, norm.training, gain
        self.input_shape, self.storage = inputs.shape, inputs.dtype
        self.dtype = torch.promote_types(inputs.dtype, torch.float32)
        images, self.channels, height, width = inputs.shape
        self.output_shape = pooled_shape(inputs, pool)
        self.count = images * self.output_shape[2] * self.output_shape[3]
        per_chunk = ceil_div(images, MIN_CHUNKS)
        self.chunks = ceil_div(images, per_chunk)
        self.maps = bind(
            kernels.Maps,
            images=images,
            per_chunk=per_chunk,
            channels=self.channels,
            height=height,
            width=width,
            pool=pool,
            ragged=self.channels % kernels.block_lanes(ELEMENTS[self.dtype]) > 0,
        )

    def forward(self, inputs: Tensor, norm: Norm) -> tuple[Tensor, tuple[Tensor | None, ...]]:
        pooled, positions = inputs, None
        mean, variance = norm.running_mean, norm.running_var
        if self.pool:
            pooled, positions = self._empty(self.output_shape), self._empty(self.output_shape, torch.uint8)
        if self.pool or self.from_batch:
            into = pooled if self.pool else None
            sums = self._sum(kernels.pool_and_sum, inputs=inputs, pooled=into, positions=positions)
        if self.from_batch:
            mean, mean_square = sums / self.count
            variance = (mean_square - mean.square()).clamp_min(0)
            norm.follow(mean, variance.to(self.dtype) * (self.count / (self.count - 1)))
        assert mean is not None and variance is not None
        rows = (mean, (variance + norm.eps).rsqrt(), norm.weight, norm.bias)
        table = torch.stack([row.to(self.dtype) for row in rows])
        outputs = self._empty(self.output_shape)
        self._run(kernels.activate, pooled=pooled, table=table, gain=self.gain, outputs=outputs)
        return outputs, (pooled, positions, table)

    def backward(
        self, grad_outputs: Tensor, saved: tuple[Any, ...], for_parameters: bool
    ) -> tuple[Tensor | None, ...]:
        pooled, positions, table = saved
        grad_z = self._empty(self.output_shape)
        sums = self._sum(
            kernels.activate_backward,
            pooled=pooled,
            table=table,
            gain=self.gain,
            grad_outputs=grad_outputs,
            grad_z=grad_z,
        ).to(self.dtype)
        grad_inputs = grad_z if positions is None else self._empty(self.input_shape)
        self._run(
            kernels.pool_backward,
            pooled=pooled,
            positions=positions,
            table=table,
            shares=sums / self.count if self.from_batch else torch.zeros_like(sums),
            grad_z=grad_z,
            grad_inputs=grad_inputs,
        )
        grad_bias, grad_weight = sums
        return grad_inputs, grad_weight, grad_bias

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(
            shape, dtype=dtype or self.storage, device="cpu", memory_format=torch.channels_last
        )

    def _run(self, kernel: Callable[..., None], **arguments: Any) -> None:
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        buffers = {name: Buffer(name, tensor.dtype) for name, tensor in tensors.items()}
        bound = bind(kernel, maps=self.maps, **(arguments | buffers))
        Pipeline([bound], self.dtype, self.chunks, min(torch.get_num_threads(), self.chunks))(tensors)

    def _sum(self, kernel: Callable[..., None], **arguments: Any) -> Tensor:
        """Run a kernel that sums, and return its two rows of sums, in float64."""
        sums = torch.zeros(self.chunks, 2, self.channels, dtype=torch.float64, device="cpu")
        self._run(kernel, sums=sums, **arguments)
        return sums.sum(0)
