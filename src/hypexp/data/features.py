"""Sets whose images have been replaced by a frozen network's features, and the cache that keeps those."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hypexp.console import progress_bar, say
from hypexp.data.cache import Arrays, cached
from hypexp.data.images import Images, RawBatch


@dataclass(frozen=True)
class FeatureSet:
    """Stands wherever images do, with features in the place of pixels."""

    features: Tensor  # float32, (images, dim), on the device
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "FeatureSet":
        return FeatureSet(self.features[indices], self.labels[indices])

    def batches(self, batch_size: int, indices: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        order = (torch.arange(len(self)) if indices is None else indices).to(self.labels.device)
        for batch in order.split(batch_size) if len(order) else ():
            yield self.features[batch], self.labels[batch]

    def training_batches(self, index_batches: Sequence[Tensor], seed: int, epoch: int) -> Iterator[RawBatch]:
        order = torch.cat(list(index_batches)).to(self.labels.device)
        for batch in order.split([len(each) for each in index_batches]):
            yield RawBatch(self.features[batch], self.labels[batch], batch.new_empty(len(batch), 0))

    @staticmethod
    def augment(batch: RawBatch) -> tuple[Tensor, Tensor]:
        return batch.images, batch.labels


def cached_features(
    path: Path, images: Images, encode: Callable[[Tensor], Tensor], batch_size: int, device: torch.device
) -> FeatureSet:
    """One job computes them, while any others that want them wait."""

    @torch.no_grad()
    def compute() -> Arrays:
        say(f"Computing the features of {len(images):,} images, once, into {path}")
        batches = []
        with progress_bar() as bar:
            task = bar.add_task("Features", total=len(images))
            for pixels, labels in images.batches(batch_size):
                # A copy, since a view of a transformer's first token would keep all the others alive.
                batches.append((encode(pixels).to("cpu", torch.float32, copy=True), labels.cpu()))
                bar.advance(task, len(labels))
        features, labels = map(torch.cat, zip(*batches, strict=True))
        return {"features": features.numpy(), "labels": labels.numpy()}

    arrays = cached(path, compute)
    return FeatureSet(*(torch.from_numpy(arrays[name]).to(device) for name in ("features", "labels")))
