from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hypexp import register
from hypexp.checks import Positive
from hypexp.trees.taxonomy import Taxonomy


@register.loss("soft_labels", "soft labels")
def soft_labels(
    taxonomy: Taxonomy,
    beta: Annotated[
        Positive,
        "loss=soft_labels trains towards softmax(-beta × height / levels), where height is a class's "
        "distance from the true one in the tree. A larger beta gives relatives less weight.",
    ] = 4.0,
) -> nn.Module:
    return SoftLabels(taxonomy, beta)


class SoftLabels(nn.Module):
    """Bertinetto et al.'s: cross-entropy against softmax(−β·height/levels) over the classes."""

    targets: Tensor

    def __init__(self, taxonomy: Taxonomy, beta: float) -> None:
        super().__init__()
        heights = torch.tensor(taxonomy.heights) / taxonomy.levels
        self.register_buffer("targets", (-beta * heights).softmax(1))

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each image's loss. `labels` is (batch,), or (batch, classes) of probabilities."""
        targets = self.targets[labels] if labels.dim() == 1 else labels @ self.targets
        return F.cross_entropy(logits, targets, reduction="none")
