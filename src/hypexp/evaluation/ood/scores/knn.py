"""Minus the distance to the k-th nearest training image, in the head's own space."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hypexp import register
from hypexp.evaluation.ood.scoring import Outputs
from hypexp.geometry import PoincareBall

# Distances are found to this many training images at a time, so that memory is not batch × bank.
CHUNK = 4096
USUAL_K = 10


@register.score("knn", "nearest neighbour", axis="− distance")
def knn(train: Outputs, curvature: float | None, neighbours: int | None) -> Callable[[Tensor], Tensor]:
    k = min(neighbours or suitable_k(train.labels, USUAL_K), len(train.embedding))

    def score(embedding: Tensor) -> Tensor:
        nearest = embedding.new_full((len(embedding), k), math.inf)
        for chunk in train.embedding.split(CHUNK):
            candidates = torch.cat([nearest, _distances(embedding, chunk.double(), curvature)], dim=1)
            nearest = candidates.topk(k, largest=False).values
        return -nearest[:, -1]

    return score


def suitable_k(labels: Tensor, usual: int) -> int:
    """Return the usual k, or a third of the smallest class, since a larger k reaches other classes."""
    smallest = int(labels.unique(return_counts=True)[1].min())
    return max(1, min(usual, smallest // 3))


def _distances(left: Tensor, right: Tensor, c: float | None) -> Tensor:
    """Return the distances between two sets of tangent vectors at the origin, as (rows, columns)."""
    if c is None:
        return torch.cdist(left, right)
    ball = PoincareBall(c, margin=0)  # The head has capped them already.
    return ball.cdist(ball.expmap0(left), ball.expmap0(right))
