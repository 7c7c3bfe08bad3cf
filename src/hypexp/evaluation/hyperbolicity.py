"""Gromov's δ, which is 0 for a tree, relative to the size of a set of features."""

import numpy as np
import torch
from torch import Tensor

DRAWN = 1500
# Draws end early once the means are known to the two digits that are shown.
FEWEST_DRAWS, MOST_DRAWS, STANDARD_ERROR = 3, 10, 0.005
_LEVELS, _PAIRS_AT_ONCE = 2**15 - 1, 256


def delta_results(features: Tensor, seed: int = 0, most_draws: int = MOST_DRAWS) -> dict[str, float]:
    """Return the mean relative δ over draws of the features, and over draws of a Gaussian like them."""
    generator, features = torch.Generator().manual_seed(seed), features.cpu()
    found = []
    for draws in range(1, most_draws + 1):
        drawn = features[torch.randperm(len(features), generator=generator)[:DRAWN]].double()
        found.append(
            [relative_delta(torch.cdist(each, each)) for each in (drawn, _gaussian_like(drawn, generator))]
        )
        if draws >= FEWEST_DRAWS and np.std(found, 0, ddof=1).max() < STANDARD_ERROR * draws**0.5:
            break
    ours, gaussian = np.mean(found, 0).tolist()
    return {"geometry/delta_rel": ours, "geometry/delta_rel_gaussian": gaussian}


def _gaussian_like(points: Tensor, generator: torch.Generator) -> Tensor:
    """Return as many Gaussian points with exactly their covariance, up to a rotation.

    A free draw would add its own sampling error to theirs, and make even Gaussian points look like a tree.
    """
    centred = (points - points.mean(0)).float()
    gram = centred.T @ centred if centred.shape[1] < len(centred) else centred @ centred.T
    sizes = torch.linalg.eigvalsh(gram).clamp_min(0).sqrt().flip(0)[: len(points) - 1]
    noise = torch.randn(len(points), len(sizes), generator=generator)
    return (torch.linalg.qr(noise - noise.mean(0)).Q * sizes).double()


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
