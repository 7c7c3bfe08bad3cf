"""Gromov's δ, which is 0 for a tree, relative to the size of a set of features."""

import numpy as np
import torch
from torch import Tensor

DRAWS, DRAWN = 10, 1500
_LEVELS, _PAIRS_AT_ONCE = 2**15 - 1, 256


def delta_results(features: Tensor) -> dict[str, float]:
    """Return the mean relative δ over draws of the features, and over draws of a Gaussian like them."""
    generator, count = torch.Generator().manual_seed(0), min(len(features), DRAWN)
    centred = features.cpu().float() - features.cpu().float().mean(0)
    # Sums of the features with normal weights are Gaussian with their covariance, up to a scale.
    root, ours, gaussian = torch.linalg.qr(centred, mode="r").R, [], []
    for _ in range(DRAWS):
        drawn = centred[torch.randperm(len(centred), generator=generator)[:count]].double()
        ours.append(relative_delta(torch.cdist(drawn, drawn)))
        drawn = (torch.randn(count, len(root), generator=generator) @ root).double()
        gaussian.append(relative_delta(torch.cdist(drawn, drawn)))
    return {
        "geometry/delta_rel": float(np.mean(ours)),
        "geometry/delta_rel_gaussian": float(np.mean(gaussian)),
    }


def relative_delta(distances: Tensor) -> float:
    """Return 2δ over the diameter, from the Gromov products G at the first point.

    δ is the largest min(G[i, k], G[j, k]) − G[i, j].
    """
    if not (diameter := float(distances.max())):
        return 0.0
    exact = (distances[0, 1:, None] + distances[0, 1:] - distances[1:, 1:]) / (2 * diameter)
    # Rounding keeps their order, and 16-bit numbers are compared many at a time.
    products = (_LEVELS * exact.fill_diagonal_(0)).round().to(torch.int16).numpy()
    # No k gives a pair more than the smaller of its rows' largest products, so most pairs need no search.
    largest = products.max(1)
    bounds = np.triu(np.minimum(largest[:, None], largest) - products, 1).ravel()
    delta, pairs = 0, np.argsort(-bounds, kind="stable")
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        if bounds[pairs[start]] <= delta:
            break
        chosen = pairs[start : start + _PAIRS_AT_ONCE]
        i, j = np.divmod(chosen[bounds[chosen] > delta], len(products))
        delta = max(delta, int((np.minimum(products[i], products[j]).max(1) - products[i, j]).max()))
    return 2 * delta / _LEVELS
