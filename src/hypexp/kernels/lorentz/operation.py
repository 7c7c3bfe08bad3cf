"""The entry points of the Lorentz layers. Their tensors are space parts (batch, channels, height, width)."""

from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from hypexp.kernels.backend import chosen_backend
from hypexp.kernels.lorentz import plain
from hypexp.kernels.pointwise import without_pointwise_stride
from hypexp.kernels.recording import recordable


def _backend(inputs: Tensor, module: str) -> ModuleType:
    # There are no Triton kernels, and torch.compile and torch.export can follow only the plain backend.
    if inputs.is_cpu and chosen_backend(inputs.device) == "cpu" and not torch.compiler.is_compiling():
        return import_module(f"hypexp.kernels.lorentz.cpu.{module}")
    return plain


@recordable
def lorentz_convolution(inputs: Tensor, c: Tensor, filters: plain.Filters, windows: plain.Windows) -> Tensor:
    """Return conv(x) + `time_weight`·√(1/c + Σ‖x‖²), with the sum over each patch."""
    inputs, stride, padding = without_pointwise_stride(
        inputs, filters.weight, windows.stride, windows.padding
    )
    windows = windows._replace(stride=stride, padding=padding)
    with torch.autocast(inputs.device.type, enabled=False):
        return _backend(inputs, "convolution").convolve(inputs, c, filters, windows)


@recordable
def lorentz_norm(operands: plain.NormOperands, options: plain.NormOptions) -> tuple[Tensor, Tensor]:
    """Batch norm → + shortcut if given → ReLU if asked.

    Also returns the statistics that the norm used: √c times the mean, then the spread.
    """
    with torch.autocast(operands.inputs.device.type, enabled=False):
        return _backend(operands.inputs, "norm").normalise(operands, options)
