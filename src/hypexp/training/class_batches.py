"""Batches of classes, for the losses that learn distances."""

import numpy as np
from torch import Tensor

from hypexp.checks import require
from hypexp.data.draws import distinct_draws, sorted_by_class


def class_batch_sizes(labels: Tensor, batch_size: int, per_class: int, ranks: int) -> list[int]:
    """Return the sizes of an epoch's batches, which together hold about as many images as there are."""
    size = per_class * min(batch_size // per_class, len(labels.unique()))
    require(size >= 2 * ranks, f"A batch of {size} images is too small for {ranks} ranks. Use fewer ranks.")
    return [size] * max(1, len(labels) // size)


def class_sample(labels: Tensor, sizes: list[int], per_class: int, seed: int) -> np.ndarray:
    """Draw an epoch's indices, batch by batch and class by class. A small class repeats its images."""
    random = np.random.RandomState(seed)
    order, starts, counts = sorted_by_class(labels.cpu().numpy())
    classes = distinct_draws(np.full(len(sizes), len(counts)), sizes[0] // per_class, random)
    return order[starts[classes][..., None] + distinct_draws(counts[classes], per_class, random)].ravel()
