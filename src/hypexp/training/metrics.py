"""An epoch's training metrics, summed on the device and read once."""

import torch
from torch import Tensor

from hypexp import distributed
from hypexp.nn.heads import Head

NAMES = (
    "train/loss",
    "train/top1",
    "geometry/embedding_norm",
    "geometry/feature_norm",
    "geometry/clipped_share",
    "geometry/boundary_share",
    "geometry/backbone_grad_norm",
)
_NEVER = torch.iinfo(torch.int64).max


class EpochMetrics:
    def __init__(self, head: Head, device: torch.device) -> None:
        self.head = head
        self.sums = torch.zeros(len(NAMES), dtype=torch.float64, device=device)
        self.first_bad = torch.full((1,), _NEVER, device=device)

    @torch.no_grad()
    def add(self, losses: Tensor, correct: Tensor, features: Tensor, gradient: Tensor, step: Tensor) -> None:
        """Add a batch to the sums. `gradient` holds the gradient of each image's own loss at its features."""
        columns = (
            losses,
            100 * correct,
            self.head.embedding(features).norm(dim=1),
            features.float().norm(dim=1),
            *self.head.saturation(features),
            # The float16 loss scaler overflows now and then by design, and skips that step.
            gradient.norm(dim=1).nan_to_num(0, 0, 0),
        )
        self.sums += torch.stack([column.float() for column in columns]).sum(1)
        self.first_bad.copy_(
            torch.where(losses.isfinite().all(), self.first_bad, self.first_bad.minimum(step))
        )

    def first_bad_step(self) -> int | None:
        """Return the first step, from 0, at which any rank's loss was not finite."""
        step = int(distributed.reduce(self.first_bad, "MIN"))
        return None if step == _NEVER else step

    def take_means(self, images: int) -> dict[str, float]:
        means = distributed.reduce(self.sums) / images
        self.sums.zero_()
        return dict(zip(NAMES, means.tolist(), strict=True))
