"""What changes from step to step: the learning rate, and the size of the images."""

import math

import torch
from torch import Tensor

from hypexp.config.train import TrainConfig

# Images at three quarters of their side cost a little over half as much.
SHRUNK_SIDE = 0.75
# Images that are smaller than this have no detail to spare.
SMALLEST_TO_SHRINK = 24


def learning_rates(config: TrainConfig, steps_per_epoch: int) -> Tensor:
    """Return the rate at every step of the run."""
    total = config.epochs * steps_per_epoch
    steps = torch.arange(total, dtype=torch.float64)
    factor = torch.ones_like(steps)
    if config.schedule == "cosine":
        factor = (1 + torch.cos(math.pi * steps / total)) / 2
    elif config.schedule == "linear":
        factor = 1 - steps / total
    elif config.schedule == "step":
        for share in config.milestones:
            factor[round(share * total) :] *= config.decay
    if config.warmup:
        factor *= ((steps + 1) / (config.warmup * steps_per_epoch)).clamp_max(1)
    return (config.lr * factor).float()


def image_side(config: TrainConfig, step: int, steps_per_epoch: int) -> int | None:
    """Return the side to which this step shrinks its images, or None if they keep their size."""
    size = config.dataset.size
    assert size is not None
    is_early = step < config.shrink_until * config.epochs * steps_per_epoch
    return round(SHRUNK_SIDE * size) if is_early and size >= SMALLEST_TO_SHRINK else None
