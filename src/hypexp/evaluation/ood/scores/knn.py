"""Minus the distance to the k-th nearest training image, in the head's own space."""

from collections.abc import Callable

import torch
from torch import Tensor

from hypexp import register
from hypexp.evaluation.ood.scoring import Outputs
from hypexp.geometry import PoincareBall
from hypexp.geometry.elementary import dot

# This many pairs are compared at a time, so that memory is not batch × bank.
PAIRS_AT_ONCE = 2**22
USUAL_K = 10


@register.score("knn", "nearest neighbour", axis="− distance")
def knn(train: Outputs, curvature: float | None, neighbours: int | None) -> Callable[[Tensor], Tensor]:
    k = min(neighbours or suitable_k(train.labels, USUAL_K), len(train.embedding))
    bank = train.embedding.double()
    if curvature is None:
        find = _kth_nearest(bank, torch.ones_like(bank[:, 0]), k)
        return lambda embedding: -(embedding - find(embedding)).norm(dim=1)

    ball = PoincareBall(curvature, margin=0)  # The head has capped the embeddings already.
    bank = ball.expmap0(bank)
    # λ_y‖x − y‖² orders the points y as their distance from x does.
    find = _kth_nearest(bank, ball.conformal_factor(bank), k)

    def score(embedding: Tensor) -> Tensor:
        points = ball.expmap0(embedding)
        return -ball.dist(points, find(points))

    return score


def suitable_k(labels: Tensor, usual: int) -> int:
    """Return the usual k, or a third of the smallest class, since a larger k reaches other classes."""
    smallest = int(labels.unique(return_counts=True)[1].min())
    return max(1, min(usual, smallest // 3))


def _kth_nearest(bank: Tensor, weights: Tensor, k: int) -> Callable[[Tensor], Tensor]:
    """Return a function that finds, for each point x, the bank's y with the k-th least weight·‖x − y‖²."""
    squares = dot(bank, bank).T
    rows = max(1, PAIRS_AT_ONCE // len(bank))

    def find(points: Tensor) -> Tensor:
        places = []
        for block in points.split(rows):
            keys = torch.addmm(squares, block, bank.T, alpha=-2).add_(dot(block, block)).mul_(weights)
            places.append(keys.topk(k, largest=False).indices[:, -1])
        return bank[torch.cat(places)]

    return find
