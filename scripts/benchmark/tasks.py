"""The work that is timed. Each function takes a model and a batch, and returns the call to repeat."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scripts.benchmark.peer import Peer
from scripts.benchmark.timing import Work


def training(model: nn.Module, pixels: Tensor, labels: Tensor, dtype: torch.dtype | None = None) -> Work:
    parameters = model.leaves() if isinstance(model, Peer) else model.parameters()
    optimizer = torch.optim.Adam(parameters, 1e-3, fused=True, capturable=pixels.is_cuda)

    def work() -> Tensor:
        with torch.autocast(pixels.device.type, dtype, enabled=dtype is not None, cache_enabled=False):
            logits = model(pixels)
        F.cross_entropy(logits, labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        return logits

    return work


def inference(model: nn.Module, pixels: Tensor, labels: Tensor) -> Work:
    model.eval()
    return torch.no_grad()(lambda: model(pixels))


def attack(model: nn.Module, pixels: Tensor, labels: Tensor) -> Work:
    model.eval().requires_grad_(False)
    attacked = pixels.clone()

    def work() -> Tensor:
        images = attacked.detach().requires_grad_()
        logits = model(images)
        (gradient,) = torch.autograd.grad(F.cross_entropy(logits, labels), images)
        moved = attacked + gradient.sign() / 255
        attacked.copy_(moved.clamp(pixels - 8 / 255, pixels + 8 / 255).clamp(0, 1))
        return logits

    return work
