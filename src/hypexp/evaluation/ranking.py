"""Ranks the first few classes of each image, without sorting all the others."""

import torch
from torch import Tensor


def top_classes(scores: Tensor, count: int) -> Tensor:
    """Return the `count` best classes of each row, best first. Among equal scores, the earlier class wins.

    `topk` alone would break ties differently on each device.
    """
    classes = scores.shape[1]
    count = min(count, classes)
    last_score = scores.topk(count).values[:, -1:]
    numbers = torch.arange(classes, dtype=torch.int32, device=scores.device)
    # Every class above the last score is chosen, and the earliest of those that tie with it fill the rest.
    tied = torch.where(scores == last_score, numbers, classes)
    priority = torch.where(scores > last_score, numbers - classes, tied)
    chosen = priority.topk(count, largest=False).indices
    return chosen.gather(1, scores.gather(1, chosen).argsort(dim=1, descending=True, stable=True))
