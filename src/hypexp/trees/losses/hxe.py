from typing import Annotated

import torch
from torch import Tensor, nn

from hypexp import register
from hypexp.checks import NotNegative
from hypexp.trees.taxonomy import Taxonomy


@register.loss("hxe", "hierarchical cross-entropy")
def hxe(
    taxonomy: Taxonomy,
    alpha: Annotated[
        NotNegative,
        "loss=hxe weights each step down the tree by exp(-alpha × depth). A larger alpha stresses the coarse "
        "levels, and 0 gives the plain cross-entropy.",
    ] = 0.6,
) -> nn.Module:
    return HierarchicalCrossEntropy(taxonomy, alpha)


class HierarchicalCrossEntropy(nn.Module):
    """Bertinetto et al.'s: −Σ exp(−α·depth)·log p(node | its parent), over the label's path from the root."""

    memberships: Tensor
    parents: Tensor
    weights: Tensor

    def __init__(self, taxonomy: Taxonomy, alpha: float) -> None:
        super().__init__()
        self.register_buffer("memberships", torch.tensor(taxonomy.memberships))
        self.register_buffer("parents", torch.tensor(taxonomy.parents))
        self.register_buffer("weights", (-alpha * torch.tensor(taxonomy.depths)).exp())

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each image's loss. `labels` is (batch,), or (batch, classes) of probabilities."""
        nodes, classes = self.memberships
        under = logits.to(self.weights.dtype)[:, classes]
        # The log-sum-exp under each node, about its own largest logit, so that no branch underflows.
        zeros = under.new_zeros(len(logits), len(self.parents))
        peaks = zeros.scatter_reduce(1, nodes.expand_as(under), under.detach(), "amax", include_self=False)
        totals = peaks + zeros.index_add(1, nodes, (under - peaks[:, nodes]).exp()).log()
        steps = self.weights * (totals[:, self.parents] - totals)
        losses = under.new_zeros(logits.shape).index_add(1, classes, steps[:, nodes])
        return losses.gather(1, labels[:, None])[:, 0] if labels.dim() == 1 else (labels * losses).sum(1)
