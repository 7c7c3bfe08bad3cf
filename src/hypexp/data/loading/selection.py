"""A subset of a set of images, which reads no image until it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hypexp.data.interface import Images


@dataclass(frozen=True)
class Selection:
    """Some of a set's images, which are a set themselves."""

    images: Images
    indices: Tensor

    def __len__(self) -> int:
        return len(self.indices)

    def batches(self, batch_size: int, indices: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        return self.images.batches(batch_size, self.indices if indices is None else self.indices[indices])


def select(images: Images, count: int | None = None, seed: int = 0) -> Selection:
    """Return all the images in their own order, or a seeded choice of `count`."""
    if count is None or count >= len(images):
        return Selection(images, torch.arange(len(images)))
    chosen = np.random.default_rng(seed).choice(len(images), count, replace=False)
    return Selection(images, torch.from_numpy(chosen))
