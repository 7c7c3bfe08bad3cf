"""A set that lives on the device as uint8."""

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np
import torch
from torch import Tensor

from hypexp.data.images.augment import Augmentation, RawBatch, to_pixels
from hypexp.data.images.sources import ArraySource


class ResidentImages:
    def __init__(
        self, source: ArraySource, device: torch.device, augmentation: Augmentation | None = None
    ) -> None:
        self.images = torch.from_numpy(source.images).contiguous().to(device)
        self.labels = torch.from_numpy(source.labels).to(device)
        self.names = source.names
        self.augment = augmentation or Augmentation()

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "ResidentImages":
        taken = copy(self)
        taken.images, taken.labels, taken.names = self.images[indices], self.labels[indices], None
        return taken

    def batches(self, batch_size: int, indices: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        order = (torch.arange(len(self)) if indices is None else indices).to(self.images.device)
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            yield to_pixels(self.images.index_select(0, batch)), self.labels[batch]

    def training_batches(self, index_batches: Sequence[Tensor], seed: int, epoch: int) -> Iterator[RawBatch]:
        if not len(index_batches):
            return
        # The whole epoch's order goes to the device at once: a copy at each step would wait for the GPU.
        order = torch.cat(list(index_batches)).to(self.images.device)
        sizes = [len(batch) for batch in index_batches]
        labels, draws = self.labels[order], self.augment.draws(len(self), seed, epoch, order.device)[order]
        for batch, *rest in zip(order.split(sizes), labels.split(sizes), draws.split(sizes), strict=True):
            yield RawBatch(self.images.index_select(0, batch), *rest)
