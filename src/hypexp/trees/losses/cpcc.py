from functools import partial
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hypexp import register
from hypexp.checks import NotNegative, Positive, one_of
from hypexp.config.model import LabelSmoothing
from hypexp.geometry.metric import BallMetric, FlatMetric
from hypexp.trees.taxonomy import Taxonomy

CENTRING = 0.01
# Distances that do not vary, as in a batch of one class, correlate with nothing.
LEAST_VARIANCE = 1e-8


@register.loss("cpcc", "correlation with the tree", whole_batch=True)
def cpcc(
    taxonomy: Taxonomy,
    # It is not tuned, since a search for the best accuracy would switch it off.
    weight: Annotated[NotNegative, "The weight of the correlation with the tree in loss=cpcc."] = 0.5,
    space: Annotated[
        str,
        partial(one_of, choices=("ball", "flat", "sphere")),
        "Where loss=cpcc measures distances: on the ball, in flat space, or on the sphere.",
    ] = "ball",
    curvature: Annotated[Positive, "The c of the ball on which loss=cpcc measures distances."] = 1.0,
    label_smoothing: LabelSmoothing = 0.0,
) -> nn.Module:
    return TreeCorrelation(taxonomy, weight, space, curvature, label_smoothing)


class TreeCorrelation(nn.Module):
    """Sinha et al.'s: the cross-entropy, plus a term that places the nodes' centres as the tree does."""

    memberships: Tensor
    tree_distances: Tensor

    def __init__(self, taxonomy: Taxonomy, weight: float, space: str, c: float, smoothing: float) -> None:
        super().__init__()
        self.weight, self.space, self.c, self.smoothing = weight, space, c, smoothing
        self.levels = taxonomy.levels
        self.metric = BallMetric(c) if space == "ball" else FlatMetric()
        self.register_buffer("memberships", torch.tensor(taxonomy.memberships))
        self.register_buffer("tree_distances", torch.tensor(taxonomy.distances))

    def forward(self, logits: Tensor, labels: Tensor, features: Tensor) -> Tensor:
        """Return each image's loss. `labels` is (batch,), or (batch, classes) of probabilities."""
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=self.smoothing)
        if labels.dim() == 1:
            labels = torch.zeros_like(logits).scatter(1, labels[:, None], 1)
        features = features.double()
        centre = (self.c**0.5 * features.mean(0).norm()).tanh() / self.c**0.5
        shared = self.weight * (1 - self.correlation(features, labels.double())) + CENTRING * centre
        return losses + shared.to(losses.dtype)

    def correlation(self, features: Tensor, shares: Tensor) -> Tensor:
        """Return Pearson's correlation over the pairs of nodes with images, from (batch, classes) shares."""
        nodes, classes = self.memberships
        under = shares.new_zeros(len(self.tree_distances), len(shares)).index_add(0, nodes, shares.T[classes])
        # A fixed number of nodes, since finding those with images would wait for the device. A mixed image
        # has two classes.
        counts, kept = under.sum(1).topk(min(len(under), 2 * len(shares) * self.levels + 1))
        centres = under[kept] @ features / counts.where(counts > 0, 1)[:, None]
        points = self.metric.points(F.normalize(centres) if self.space == "sphere" else centres)
        pairs = torch.outer(counts > 0, counts > 0).triu(1).double()

        def centred(distances: Tensor) -> Tensor:
            return pairs * (distances - (pairs * distances).sum() / pairs.sum())

        ours = centred(self.metric.distances(points, points))
        theirs = centred(self.tree_distances[kept][:, kept])
        spreads = (ours.square().sum() * theirs.square().sum()).clamp_min(LEAST_VARIANCE)
        return (ours * theirs).sum() / spreads.sqrt()
