"""Adversarial training: the images that a training step learns from."""

import torch
from torch import Tensor, nn

from hypexp.config.attack import AdversarialSettings
from hypexp.evaluation.attacks.plans import single_attempt
from hypexp.evaluation.attacks.target import Budget, Target, frozen


def perturb(model: nn.Module, pixels: Tensor, labels: Tensor, settings: AdversarialSettings) -> Tensor:
    """Return adversarial pixels, leaving the model's mode, buffers and gradients as they were.

    Nothing here waits for the device, so a CUDA graph can hold it. A failed check therefore cannot raise:
    it turns the batch into NaN, and training stops at that step on its non-finite loss.
    """
    budget = Budget(settings.norm, settings.radius)
    target = Target(model, pixels.device)
    pixels = pixels.contiguous()
    # In float16, with no loss scaling, the gradient of a confident image would underflow.
    with frozen(model), torch.autocast(pixels.device.type, enabled=False):
        adversarial = single_attempt(settings)(target, pixels, labels, budget)
    return torch.where(target.finite & budget.admits(pixels, adversarial).all(), adversarial, torch.nan)
