"""The fused activation's one entry point."""

import torch
from torch import Tensor

from hypexp.kernels.activation import plain
from hypexp.kernels.activation.plain import Norm
from hypexp.kernels.backend import chosen_backend
from hypexp.kernels.recording import recordable

_CPU_DTYPES = (torch.bfloat16, torch.float32, torch.float64)


@recordable
def pool_norm_gelu(inputs: Tensor, pool: bool, norm: Norm | None, gain: float) -> Tensor:
    """2 × 2 max-pool if asked → batch norm if given → GELU → times `gain`, in the precision of the inputs."""
    is_fused = chosen_backend(inputs.device) == "cpu" and inputs.dtype in _CPU_DTYPES
    if not is_fused or torch.compiler.is_compiling() or not inputs.numel():
        return plain.forward(inputs, pool, norm, gain)
    from hypexp.kernels.activation import cpu  # Only this backend needs the compiler.

    return cpu.forward(inputs, pool, norm, gain)
