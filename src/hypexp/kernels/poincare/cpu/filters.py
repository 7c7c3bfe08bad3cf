"""A convolution's parameters as the kernels take them, and their gradients from the kernels' sums."""

import numpy as np
import torch

from hypexp.kernels.poincare.arguments import (
    MIN_FILTER_NORM,
    Gradients,
    Operands,
    concatenation_scale,
    filter_layout,
)
from hypexp.kernels.poincare.cpu.epilogue import FilterTable
from hypexp.kernels.simd.launch import bind


class Filters:
    """Arrays of filters are (outputs, inputs × taps), and each filter's own numbers are (outputs, 1)."""

    def __init__(self, operands: Operands, two_s: float) -> None:
        assert operands.weight is not None
        self.weight, self.two_s = operands.weight, two_s
        self.rows = np.ascontiguousarray(self.weight.detach().numpy()).reshape(len(self.weight), -1)
        self.norm = np.maximum(np.sqrt(_dot(self.rows, self.rows)), MIN_FILTER_NORM)
        offset = np.zeros_like(self.norm) if operands.offset is None else operands.offset.detach().numpy()
        phi = two_s * offset.reshape(-1, 1)
        self.sinh_phi, self.cosh_phi = np.sinh(phi), np.cosh(phi)
        self.table = bind(
            FilterTable,
            scale=two_s * concatenation_scale(self.weight),
            power=2 * self.norm,
            inverse_power=0.5 / self.norm,
            sinh_phi=self.sinh_phi,
        )

    def forward(self) -> np.ndarray:
        """z·cosh φ/‖z‖."""
        return self.rows * (self.cosh_phi / self.norm)

    def backward(self) -> np.ndarray:
        """The same times 2‖z‖, which the gradient that they meet lacks."""
        return self.rows * (2 * self.cosh_phi)

    def gradients(self, grad_filters: np.ndarray, totals: np.ndarray) -> Gradients:
        """From the gradient of `forward`, less the factor 2‖z‖, and the totals of `epilogue_backward`."""
        grad_power, grad_negative_sinh = totals.astype(self.rows.dtype).reshape(2, -1, 1)
        along = _dot(grad_filters, self.rows) / self.norm
        radial = (grad_power - self.cosh_phi * along) * (self.norm > MIN_FILTER_NORM)
        weight = grad_filters * (2 * self.cosh_phi)
        weight += self.rows * (2 * radial / self.norm)
        grad_phi = 2 * self.norm * (self.sinh_phi * along - self.cosh_phi * grad_negative_sinh)
        shaped = torch.from_numpy(weight).view(self.weight.shape)
        return Gradients(
            weight=shaped.contiguous(memory_format=filter_layout(self.weight)),
            offset=torch.from_numpy(self.two_s * grad_phi.ravel()),
        )


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", left, right)[:, None]
