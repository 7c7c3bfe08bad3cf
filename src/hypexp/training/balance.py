"""Two ways to make every class count alike in training, however few images it has."""

import numpy as np
import torch
from torch import Tensor


def class_weights(labels: Tensor, num_classes: int) -> Tensor:
    """Return scikit-learn's "balanced" weights, which average 1 over the images and so leave `lr` alone."""
    counts = labels.bincount(minlength=num_classes)
    return torch.where(counts > 0, len(labels) / (counts.count_nonzero() * counts.double()), 0)


def weigh(labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The labels to learn, and each image's weight. In a mixed image, each class keeps its own weight."""
    if labels.dim() == 1:
        return labels, weights[labels]
    weighted = labels * weights
    return weighted / weighted.sum(1, keepdim=True), weighted.sum(1)


def balanced_sample(labels: Tensor, num_classes: int, seed: int) -> np.ndarray:
    """Draw as many indices as there are labels, with replacement and with every class equally likely."""
    chances = class_weights(labels, num_classes)[labels].cpu().numpy() / len(labels)
    return np.random.default_rng(seed).choice(len(labels), len(labels), p=chances)
