"""Which number format a device convolves fastest in."""

import torch

from hypexp.kernels.simd.compiler import processor

# Without such instructions bfloat16 is emulated, which is slower than float32.
_BFLOAT16_FEATURES = {"+avx512bf16", "+amx-bf16"}
_FIRST_GPU_WITH_BFLOAT16 = (8, 0)


def fastest_precision(device: torch.device) -> str:
    """Return "bfloat16" if the device has instructions for it, and otherwise "float32"."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= _FIRST_GPU_WITH_BFLOAT16
    else:
        native = device.type == "cpu" and not _BFLOAT16_FEATURES.isdisjoint(processor().features.split(","))
    return "bfloat16" if native else "float32"
