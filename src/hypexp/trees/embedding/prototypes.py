"""Places the nodes of a taxonomy so that their distances are the tree's, as nearly as the space allows.

The `Embedder` cannot do this. Its loss only ranks the distances, and leaves them far from the tree's.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hypexp.console import progress_bar
from hypexp.geometry import PoincareBall
from hypexp.geometry.elementary import boundary_gap
from hypexp.geometry.measures import dist_from_euclidean
from hypexp.optim.adam import update_parameter
from hypexp.trees.embedding.chart import BALL
from hypexp.trees.taxonomy import Lineage, Taxonomy

STEPS = 250
LR = 0.5  # the share of an edge that a node moves in the first step
# A step measures some of the points against all, which in a small tree is every pair.
PAIRS_IN_STEP = 2**17
# Points that are measured against all later ones at once, for the distortion.
ROWS_AT_ONCE = 128
# As √c times the distance from the origin. Farther out, float32 no longer tells siblings' directions apart.
MAX_THETA = 12.0


def embed_tree(taxonomy: Taxonomy, dim: int, c: float | None) -> Tensor:
    """Return (nodes, dim) with the root at 0: flat points or, given c, tangent vectors of that ball.

    An edge has the length 1, or less if the tree would reach past MAX_THETA.
    """
    return _embed_tree(tuple(sorted(taxonomy.lineages)), dim, c).clone()


@lru_cache  # The jobs of a comparison, shuffled or not, share a few embeddings.
def _embed_tree(lineages: tuple[Lineage, ...], dim: int, c: float | None) -> Tensor:
    taxonomy = Taxonomy(lineages)
    start, edges = directions(taxonomy, dim), torch.from_numpy(taxonomy.distances)
    if c is None:
        place = partial(_from_offsets, taxonomy, torch.add)
        return place(fit(start, edges, LR, place))
    # Up to scale, the ball of curvature −c is the unit ball with edges of the length √c.
    edge = min(c**0.5, MAX_THETA / taxonomy.levels)
    place = partial(_from_offsets, taxonomy, BALL.mobius_add)
    offsets = fit(BALL.expmap0(start * edge / 2), edge * edges, LR * edge, place, BALL)
    return BALL.logmap0(place(offsets)) / c**0.5


def _from_offsets(taxonomy: Taxonomy, add: Callable[[Tensor, Tensor], Tensor], offsets: Tensor) -> Tensor:
    """Place each node at its parent plus an offset, so that a branch moves as one and does not stall."""
    points = torch.zeros_like(offsets)
    for depth in range(1, taxonomy.levels + 1):
        nodes = np.flatnonzero(taxonomy.depths == depth)
        points[nodes] = add(points[taxonomy.parents[nodes]], offsets[nodes])
    return points


def fit(
    start: Tensor,
    wanted: Tensor,
    lr: float,
    place: Callable[[Tensor], Tensor],
    ball: PoincareBall | None = None,
) -> Tensor:
    """Move `start` until its points, `place(start)`, have the least mean |distance − wanted|/wanted."""
    moved, generator = start.clone().requires_grad_(), torch.Generator().manual_seed(0)
    distances = ball_distances if ball else torch.cdist
    if not ball:  # Adam then moves every coordinate by its rate.
        lr /= start.shape[1] ** 0.5
    # No optimizer object, since making one imports torch's compiler, which takes longer than a small tree.
    state: dict[str, Any] = {}
    settings = {"ball": ball, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
    with torch.enable_grad(), progress_bar() as bar:
        for step in bar.track(range(STEPS), description="Prototypes"):
            moved.grad = None
            rows = torch.randperm(len(moved), generator=generator)[: PAIRS_IN_STEP // len(moved)]
            points, target = place(moved), wanted[rows].double()
            errors = (distances(points[rows], points) - target).abs()
            (errors / target.masked_fill(target == 0, torch.inf)).mean().backward()
            with torch.no_grad():
                update_parameter(moved, state, settings | {"lr": lr * (1 - step / STEPS)})
                if ball:
                    moved.copy_(ball.project(moved))
    return moved.detach()


def ball_distances(x: Tensor, y: Tensor) -> Tensor:
    """Return all distances in the unit ball. In float64, near pairs do not need `BALL.cdist`'s care."""
    c = x.new_ones(())
    return dist_from_euclidean(torch.cdist(x, y), boundary_gap(x, c) * boundary_gap(y, c).T, c)


def distortion(points: Tensor, wanted: Tensor, distances: Callable[[Tensor, Tensor], Tensor]) -> float:
    """Return the mean of |distance − wanted|/wanted, once the median pair is brought to scale."""
    ratios = points.new_empty(len(points) * (len(points) - 1) // 2)
    count = 0
    for first in range(0, len(points), ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        target = wanted[rows, first:]
        found = (distances(points[rows], points[first:]) / target)[(target > 0).triu(1)]
        ratios[count : count + len(found)] = found
        count += len(found)
    # In place, since 10,000 classes have half a gigabyte of pairs.
    ratios, middle = ratios[:count], (count - 1) // 2
    ratios.numpy().partition(middle)
    return float(ratios.div_(float(ratios[middle])).sub_(1).abs_().mean())


def directions(taxonomy: Taxonomy, dim: int) -> Tensor:
    """Return a unit vector for each node, fanned out in two axes: branches cannot untangle in a plane."""
    nodes, labels = taxonomy.memberships
    turns = taxonomy.leaves.argsort().argsort() / len(taxonomy.leaves)
    angles = 2 * np.pi * np.bincount(nodes, turns[labels]) / np.bincount(nodes)
    points = np.random.default_rng(0).normal(0, dim**-0.5, (len(angles), dim))
    points[:, :2] = np.stack([np.cos(angles), np.sin(angles)], 1)[:, :dim]
    return F.normalize(torch.from_numpy(points))
