"""A model's modes: evaluation, and the statistics of its batch norms, Euclidean and Poincaré alike."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

_RUNNING = ("running_mean", "running_var")


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in evaluation mode, and give every layer its own mode back afterwards."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def device_of(model: nn.Module) -> torch.device:
    return next(chain(model.parameters(), model.buffers()), torch.empty(0)).device


def batch_norms(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if getattr(module, "running_mean", None) is not None]


def refresh_statistics(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Replace the moving averages, which trail the weights, by the mean of these batches' statistics."""
    norms: list[Any] = batch_norms(model)
    momenta = [norm.momentum for norm in norms]
    for seen, pixels in enumerate(batches, 1):
        for norm in norms:
            norm.momentum = 1 / seen
        with torch.no_grad():
            model(pixels)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum


@contextmanager
def use_statistics(model: nn.Module, statistics: str) -> Iterator[None]:
    """Hide the running statistics if `statistics` is "batch", so that norms use the batch's."""
    norms = batch_norms(model) if statistics == "batch" else []
    hidden = [(norm, name, getattr(norm, name)) for norm in norms for name in _RUNNING]
    for norm, name, _ in hidden:
        setattr(norm, name, None)
    try:
        yield
    finally:
        for norm, name, buffer in hidden:
            setattr(norm, name, buffer)
