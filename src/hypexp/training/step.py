"""One update: augment, attack, forward, backward, optimise. Nothing in it waits for the device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from hypexp import distributed
from hypexp.checks import require
from hypexp.config.train import TrainConfig
from hypexp.data.images.augment import RawBatch
from hypexp.data.interface import DataInfo, TrainingImages
from hypexp.errors import SINGLE_VALUE, SINGLE_VALUE_ADVICE
from hypexp.evaluation.attacks.training import perturb
from hypexp.models.classifier import Classifier
from hypexp.training.balance import class_weights, weigh
from hypexp.training.metrics import EpochMetrics
from hypexp.training.objective import Objective
from hypexp.training.optimizer import ScheduledOptimizer
from hypexp.training.parallel import UnusedParameters, may_leave_parameters_unused


class _LogitsAndFeatures(nn.Module):
    """With `apart`, the head's gradient does not reach the features."""

    def __init__(self, model: Classifier, apart: bool) -> None:
        super().__init__()
        self.model, self.apart = model, apart

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.model.features(pixels)
        if not features.requires_grad:
            features.requires_grad_()  # A frozen backbone's gradient is still reported.
        features.retain_grad()
        return self.model.classify(features.detach() if self.apart else features), features


class Step:
    def __init__(
        self,
        model: Classifier,
        images: TrainingImages,
        optimizer: ScheduledOptimizer,
        config: TrainConfig,
        info: DataInfo | None = None,
    ) -> None:
        self.model, self.images, self.optimizer, self.config = model, images, optimizer, config
        self.device = model.mean.device
        self.precision = config.precision_on(self.device)
        self.metrics = EpochMetrics(model.head, self.device)
        self.loss = Objective(config, info, model)
        self.class_weights = None
        if config.balance == "weights":
            self.class_weights = class_weights(images.labels, model.head.num_classes).to(model.mean)
        self.network: nn.Module = _LogitsAndFeatures(model, self.loss.learns_distances)
        self.unused: UnusedParameters | None = None
        if distributed.world_size() > 1:
            if may_leave_parameters_unused(config):
                self.unused = UnusedParameters(self.network)
            self.network = DistributedDataParallel(self.network)
            # Each rank keeps its own statistics. The constructor's name for this depends on torch's version.
            self.network.broadcast_buffers = False

    def __call__(self, batch: RawBatch, total: int, side: int | None = None) -> None:
        """Learn from this rank's share of a batch that has `total` images over all ranks.

        With a `side`, the images are shrunk to that after their augmentation.
        """
        pieces = self._pieces(batch, total, side)
        for number, piece in enumerate(pieces, 1):
            with self._over_ranks(last=number == len(pieces)):
                self._add_gradients(*piece, total)
        self.optimizer.step()

    def inputs(self, batch: RawBatch, total: int) -> Iterator[Tensor]:
        """Yield what the model would be shown for this batch, piece by piece."""
        return (self._attacked(*piece) for piece in self._pieces(batch, total))

    def _over_ranks(self, last: bool) -> AbstractContextManager[None]:
        if isinstance(self.network, DistributedDataParallel) and not last:
            return self.network.no_sync()
        return self.unused.completing() if self.unused else nullcontext()

    def _pieces(self, batch: RawBatch, total: int, side: int | None = None) -> list[tuple[Tensor, Tensor]]:
        pixels, labels = self.images.augment(batch)
        if side is not None:
            pixels = F.interpolate(pixels, side, mode="bilinear")
        # The same number on every rank, and none of a single image.
        count = max(1, min(self.config.accumulate, total // distributed.world_size() // 2))
        return list(zip(pixels.tensor_split(count), labels.tensor_split(count), strict=True))

    def _attacked(self, pixels: Tensor, labels: Tensor) -> Tensor:
        settings = self.config.adversarial
        return pixels if settings.name == "none" else perturb(self.model, pixels, _classes(labels), settings)

    def _forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        try:
            return self.network(pixels)
        except ValueError as error:
            # As a refusal, since resuming would only fail again.
            require(SINGLE_VALUE not in str(error), SINGLE_VALUE_ADVICE)
            raise

    def _add_gradients(self, pixels: Tensor, labels: Tensor, total: int) -> None:
        config = self.config
        pixels = self._attacked(pixels, labels)
        mixed = self.precision != "float32"
        dtype = getattr(torch, self.precision) if mixed else None
        # The cache of cast weights would go stale in a CUDA graph.
        with torch.autocast(self.device.type, dtype, enabled=mixed, cache_enabled=False):
            logits, features = self._forward(pixels)
        if self.class_weights is None:
            losses = self.loss(logits, labels, features, total)
        else:
            targets, image_weights = weigh(labels, self.class_weights)
            losses = image_weights * self.loss(logits, targets, features, total)
        if config.model.norm_penalty:
            losses = losses + config.model.norm_penalty * features.float().square().sum(1)
        # DDP averages the ranks' gradients, and their shares may differ in size.
        scale = self.optimizer.scaler.scale(losses.new_full((), distributed.world_size() / total))
        (losses.sum() * scale).backward()
        assert features.grad is not None
        correct = logits.argmax(1) == _classes(labels)
        self.metrics.add(losses, correct, features, features.grad.float() / scale, self.optimizer.steps_done)


def _classes(labels: Tensor) -> Tensor:
    """Return each image's class, which for a mixed image is its likeliest."""
    return labels if labels.dim() == 1 else labels.argmax(1)
