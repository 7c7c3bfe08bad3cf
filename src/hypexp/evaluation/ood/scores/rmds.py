"""Ren et al.'s relative Mahalanobis distance: M₀ − min over k of Mₖ.

Mₖ is the squared distance to class k's mean under the pooled within-class covariance, and M₀ that to the
mean of all training images under their own covariance.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from hypexp import register
from hypexp.evaluation.ood.scoring import Outputs

# Features are float32, so a variance below this share of the largest is their rounding.
SMALLEST_VARIANCE = 1e-12


@register.score("rmds", "relative Mahalanobis", axis="difference of squared distances")
def rmds(train: Outputs) -> Callable[[Tensor], Tensor]:
    points = train.embedding.double()
    centre = points.mean(0)
    points = points - centre
    _, classes, counts = train.labels.unique(return_inverse=True, return_counts=True)
    means = points.new_zeros(len(counts), len(centre)).index_add_(0, classes, points) / counts[:, None]
    within, overall = _whitening(points - means[classes]), _whitening(points)
    whitened_means = means @ within

    def score(embedding: Tensor) -> Tensor:
        centred = embedding - centre
        nearest = torch.cdist(centred @ within, whitened_means).amin(1)
        return (centred @ overall).square().sum(1) - nearest.square()

    return score


def _whitening(centred: Tensor) -> Tensor:
    """Return W, (dim, dim), such that WWᵀ is the pseudo-inverse of the rows' covariance."""
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    return directions * torch.where(variances > SMALLEST_VARIANCE * variances[-1], variances.rsqrt(), 0)
