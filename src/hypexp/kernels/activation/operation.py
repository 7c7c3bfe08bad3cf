"""The fused activation's one entry point."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from hypexp.errors import SINGLE_VALUE
from hypexp.kernels.activation import plain
from hypexp.kernels.activation.plain import Norm, pooled_shape
from hypexp.kernels.backend import chosen_backend
from hypexp.kernels.derivatives import first_derivatives
from hypexp.kernels.recording import recordable


@recordable
def pool_norm_gelu(inputs: Tensor, pool: bool, norm: Norm | None, gain: float) -> Tensor:
    """2 × 2 max-pool if asked → batch norm if given → GELU → times `gain`, in the precision of the inputs."""
    backend = chosen_backend(inputs.device)
    # Without a norm, a GPU has next to nothing to fuse.
    is_fused = {"cpu": inputs.dtype != torch.float16, "triton": norm is not None}.get(backend)
    images, channels, height, width = pooled_shape(inputs, pool)
    if not is_fused or torch.compiler.is_compiling() or not images * height * width:
        return plain.forward(inputs, pool, norm, gain)
    if norm is None:
        zeros, ones = inputs.new_zeros(channels), inputs.new_ones(channels)
        norm = Norm(zeros, ones, ones, zeros, training=False, momentum=0.0, eps=0.0)
    if norm.training and images * height * width == 1:
        raise ValueError(SINGLE_VALUE)
    inputs = inputs.contiguous(memory_format=torch.channels_last)
    # Each backend imports its compiler, which may be absent where the other backend runs.
    launcher = import_module(f"hypexp.kernels.activation.{backend}").Launcher(inputs, pool, norm, float(gain))
    return _PoolNormGelu.apply(inputs, norm.weight, norm.bias, norm, launcher)


class _PoolNormGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, norm: Norm, launcher: Any) -> Tensor:
        with torch.cuda.device_of(inputs):
            outputs, saved = launcher.forward(inputs, norm)
        ctx.save_for_backward(*saved, outputs)
        ctx.launcher = launcher
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        *saved, outputs = ctx.saved_tensors
        with torch.no_grad(), torch.cuda.device_of(grad_outputs):
            incoming = grad_outputs.contiguous(memory_format=torch.channels_last)
            gradients = ctx.launcher.backward(incoming, saved, for_parameters=any(ctx.needs_input_grad[1:]))
        return *first_derivatives(gradients, grad_outputs, outputs), None, None
