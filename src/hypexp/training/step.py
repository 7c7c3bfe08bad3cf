"""One update: augment, attack, forward, backward, optimise. Nothing in it waits for the device."""

from collections.abc import Iterator
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hypexp import distributed
from hypexp.attacks.training import perturb
from hypexp.data.images import RawBatch, TrainingImages
from hypexp.models.classifier import Classifier
from hypexp.settings.train import TrainConfig
from hypexp.training.optimizer import ScheduledOptimizer
from hypexp.training.tally import Tally


class _LogitsAndFeatures(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.model.features(pixels)
        if not features.requires_grad:
            features.requires_grad_()  # A frozen backbone's gradient is still reported.
        features.retain_grad()
        return self.model.classify(features), features


class Step:
    def __init__(
        self, model: Classifier, images: TrainingImages, optimizer: ScheduledOptimizer, config: TrainConfig
    ) -> None:
        self.model, self.images, self.optimizer, self.config = model, images, optimizer, config
        self.device = model.mean.device
        self.tally = Tally(model.head, self.device)
        self.network: nn.Module = _LogitsAndFeatures(model)
        if distributed.world_size() > 1:
            self.network = DistributedDataParallel(self.network)
            # Each rank keeps its own statistics. The constructor's name for this depends on torch's version.
            self.network.broadcast_buffers = False

    def __call__(self, batch: RawBatch, total: int) -> None:
        """Learn from this rank's share of a batch that has `total` images over all ranks."""
        # DDP averages the ranks' gradients, and their shares may differ in size.
        weight = distributed.world_size() / total
        pieces = self._pieces(batch, total)
        for number, piece in enumerate(pieces, 1):
            postponed = number < len(pieces) and isinstance(self.network, DistributedDataParallel)
            with self.network.no_sync() if postponed else nullcontext():  # type: ignore[operator]
                self._add_gradients(*piece, weight)
        self.optimizer.step()

    def inputs(self, batch: RawBatch, total: int) -> Iterator[Tensor]:
        """What the model would be shown for this batch, piece by piece."""
        return (self._attacked(*piece) for piece in self._pieces(batch, total))

    def _pieces(self, batch: RawBatch, total: int) -> list[tuple[Tensor, Tensor]]:
        pixels = self.images.augment(batch.images, batch.draws)
        # The same number on every rank, and none of a single image.
        count = max(1, min(self.config.accumulate, total // distributed.world_size() // 2))
        return list(zip(pixels.tensor_split(count), batch.labels.tensor_split(count), strict=True))

    def _attacked(self, pixels: Tensor, labels: Tensor) -> Tensor:
        settings = self.config.adversarial
        return pixels if settings.name == "none" else perturb(self.model, pixels, labels, settings)

    def _add_gradients(self, pixels: Tensor, labels: Tensor, weight: float) -> None:
        config = self.config
        pixels = self._attacked(pixels, labels)
        mixed = config.precision != "float32"
        dtype = getattr(torch, config.precision) if mixed else None
        # The cache of cast weights would go stale in a CUDA graph.
        with torch.autocast(self.device.type, dtype, enabled=mixed, cache_enabled=False):
            logits, features = self.network(pixels)
        losses = F.cross_entropy(logits, labels, reduction="none")
        if config.model.norm_penalty:
            losses = losses + config.model.norm_penalty * features.float().square().sum(1)
        scale = self.optimizer.scaler.scale(losses.new_full((), weight))
        (losses.sum() * scale).backward()
        correct = logits.argmax(1) == labels
        self.tally.add(losses, correct, features, features.grad.float() / scale, self.optimizer.steps_done)
