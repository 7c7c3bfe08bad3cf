"""The CPU backend: two passes over the map in each direction, with the statistics in between."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hypexp.errors import SINGLE_VALUE
from hypexp.kernels.activation import cpu_kernels as kernels
from hypexp.kernels.activation.plain import Norm
from hypexp.kernels.derivatives import NoSecondDerivative
from hypexp.kernels.simd.launch import ELEMENTS, Buffer, Pipeline, bind
from hypexp.kernels.simd.plan import MIN_CHUNKS, ceil_div


class _Launcher:
    """Runs the kernels on inputs of one shape and precision."""

    def __init__(self, inputs: Tensor, pool: bool) -> None:
        self.input_shape, self.storage = inputs.shape, inputs.dtype
        self.dtype = torch.promote_types(inputs.dtype, torch.float32)
        images, self.channels, height, width = inputs.shape
        step = 2 if pool else 1
        self.output_shape = (images, self.channels, height // step, width // step)
        self.count = images * (height // step) * (width // step)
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

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(
            shape, dtype=dtype or self.storage, device="cpu", memory_format=torch.channels_last
        )

    def run(self, kernel: Callable[..., None], **arguments: Any) -> None:
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        buffers = {name: Buffer(name, tensor.dtype) for name, tensor in tensors.items()}
        bound = bind(kernel, maps=self.maps, **(arguments | buffers))
        Pipeline([bound], self.dtype, self.chunks, min(torch.get_num_threads(), self.chunks))(tensors)

    def sum(self, kernel: Callable[..., None], **arguments: Any) -> Tensor:
        """Run a kernel that sums, and return its two rows of sums, in float64."""
        sums = torch.zeros(self.chunks, 2, self.channels, dtype=torch.float64, device="cpu")
        self.run(kernel, sums=sums, **arguments)
        return sums.sum(0)


def forward(inputs: Tensor, pool: bool, norm: Norm | None, gain: float) -> Tensor:
    if norm is None:
        zeros, ones = inputs.new_zeros(inputs.shape[1]), inputs.new_ones(inputs.shape[1])
        norm = Norm(zeros, ones, ones, zeros, training=False, momentum=0.0, eps=0.0)
    inputs = inputs.contiguous(memory_format=torch.channels_last)
    return _PoolNormGelu.apply(inputs, norm.weight, norm.bias, pool, norm, float(gain))


def _batch_statistics(sums: Tensor, count: int, norm: Norm) -> tuple[Tensor, Tensor]:
    """Return the batch's mean and variance, and move the running ones as `F.batch_norm` does."""
    if count == 1:
        raise ValueError(SINGLE_VALUE)
    mean, mean_square = sums / count
    variance = (mean_square - mean.square()).clamp_min(0)
    if norm.running_mean is not None and norm.running_var is not None:
        norm.running_mean.lerp_(mean.to(norm.running_mean), norm.momentum)
        norm.running_var.lerp_(variance.to(norm.running_var) * (count / (count - 1)), norm.momentum)
    return mean, variance


class _PoolNormGelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, pool: bool, norm: Norm, gain: float
    ) -> Tensor:
        launcher = _Launcher(inputs, pool)
        pooled, positions = inputs, None
        mean, variance = norm.running_mean, norm.running_var
        if pool:
            pooled = launcher.empty(launcher.output_shape)
            positions = launcher.empty(launcher.output_shape, torch.uint8)
        if pool or norm.training:
            into = pooled if pool else None
            sums = launcher.sum(kernels.pool_and_sum, inputs=inputs, pooled=into, positions=positions)
        if norm.training:
            mean, variance = _batch_statistics(sums, launcher.count, norm)
        assert mean is not None and variance is not None
        rows = (mean, (variance + norm.eps).rsqrt(), weight, bias)
        table = torch.stack([row.to(launcher.dtype) for row in rows])
        outputs = launcher.empty(launcher.output_shape)
        launcher.run(kernels.activate, pooled=pooled, table=table, gain=gain, outputs=outputs)
        ctx.save_for_backward(pooled, positions, table, outputs)
        ctx.launcher, ctx.gain, ctx.from_batch = launcher, gain, norm.training
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradients = _gradients(ctx, grad_outputs)
        if torch.is_grad_enabled():
            dependencies = (grad_outputs, ctx.saved_tensors[-1])
            gradients = tuple(NoSecondDerivative.apply(each, *dependencies) for each in gradients)
        return *gradients, None, None, None


@torch.no_grad()
def _gradients(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor, ...]:
    """Return the gradients of the inputs, the weight and the bias."""
    pooled, positions, table, _ = ctx.saved_tensors
    launcher: _Launcher = ctx.launcher
    grad_z = launcher.empty(launcher.output_shape)
    sums = launcher.sum(
        kernels.activate_backward,
        pooled=pooled,
        table=table,
        gain=ctx.gain,
        grad_outputs=grad_outputs.contiguous(memory_format=torch.channels_last),
        grad_z=grad_z,
    ).to(launcher.dtype)
    grad_inputs = grad_z if positions is None else launcher.empty(launcher.input_shape)
    launcher.run(
        kernels.pool_backward,
        pooled=pooled,
        positions=positions,
        table=table,
        shares=sums / launcher.count if ctx.from_batch else torch.zeros_like(sums),
        grad_z=grad_z,
        grad_inputs=grad_inputs,
    )
    grad_bias, grad_weight = sums
    return grad_inputs, grad_weight, grad_bias
