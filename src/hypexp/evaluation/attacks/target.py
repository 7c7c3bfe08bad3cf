"""The model as an attack sees it, and the limits that an attack must keep."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hypexp.models.modes import evaluating


class Budget(NamedTuple):
    norm: str
    eps: float

    @property
    def library_norm(self) -> str:
        return self.norm.capitalize()

    def admits(self, pixels: Tensor, adversarial: Tensor) -> Tensor:
        """Tell for each image whether it lies in [0, 1] and within eps, up to rounding. NaN does not."""
        change = (adversarial - pixels).flatten(1).double()
        rounding = torch.finfo(torch.float32).eps
        if self.norm == "linf":
            within = change.abs().amax(1) <= self.eps + rounding
        else:
            # The library sums a whole image's squares in float32.
            within = change.norm(dim=1) <= self.eps * (1 + 1e-4) + rounding * math.sqrt(change.shape[1])
        return within & ((adversarial >= 0) & (adversarial <= 1)).flatten(1).all(1)


class Target(nn.Module):
    """Wraps a model, and notes in `finite` whether every logit and input gradient so far was finite."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.model = model
        self.finite = torch.ones((), dtype=torch.bool, device=device)

    def forward(self, pixels: Tensor) -> Tensor:
        differentiating = torch.is_grad_enabled() and pixels.requires_grad
        if differentiating:
            pixels = pixels.view_as(pixels)
            pixels.register_hook(self._note)
        logits = self.model(pixels)
        if differentiating and not logits.requires_grad:
            logits = logits + 0 * pixels.sum()  # A model that detaches its input has a gradient of zero.
        return self._note(logits)

    def _note(self, values: Tensor) -> Tensor:
        self.finite = self.finite & values.isfinite().all()
        return values.contiguous()  # the library calls .view on gradients, which channels-last ones refuse


@contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Put the model in evaluation mode, which gives the true gradient, with no gradients for its weights."""
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in learning:
        parameter.requires_grad_(False)
    try:
        with evaluating(model), torch.enable_grad():
            yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)


class UnitGradient(nn.Module):
    """Scales each image's gradient to a largest entry of 1.

    The library's L2 steps divide by ‖gradient‖ + 1e-10, so they stall on the images a model is surest of.
    """

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = pixels.view_as(pixels)
        if pixels.requires_grad:
            pixels.register_hook(self._rescale)
        return pixels

    @staticmethod
    def _rescale(gradient: Tensor) -> Tensor:
        largest = gradient.abs().amax((1, 2, 3), keepdim=True)
        return gradient / torch.where(largest > 0, largest, 1)
