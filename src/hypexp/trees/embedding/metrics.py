"""Mean rank and mean average precision of each node's ancestors among all other nodes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypexp.console import progress_bar
from hypexp.errors import UserError
from hypexp.trees.embedding.chart import Chart, dot
from hypexp.trees.hierarchy import Hierarchy

# How many pairs of nodes are held at once. A CPU wants them in its cache, a GPU wants few launches.
PAIRS_AT_ONCE = {"cpu": 2**21, "cuda": 2**25}
# Far above the rounding error of a float64 dot product.
SLACK = 1e-12


class Reconstruction(NamedTuple):
    map: float
    mean_rank: float


def reconstruction(hierarchy: Hierarchy, chart: Chart, nodes: np.ndarray | None = None) -> Reconstruction:
    """Rank the ancestors of `nodes`, by default of all nodes. A tie counts against the ancestor.

    An ancestor's rank is 1 + n, with n the non-ancestors at least as close; the k-th has precision k/(k + n).
    """
    _check(chart)
    counts = hierarchy.ancestor_counts
    nodes = np.flatnonzero(counts) if nodes is None else nodes
    columns = _screening_columns(chart)
    totals = chart.scale.new_zeros(2)
    with progress_bar() as bar:
        task = bar.add_task("Ranking", total=len(nodes))
        for block in _blocks(hierarchy, nodes, chart.scale.device):
            ahead, real = _non_ancestors_ahead(chart, columns, *block)
            place = torch.arange(1, ahead.shape[1] + 1).to(ahead)
            totals[0] += ((place / (place + ahead) * real).sum(1) / real.sum(1)).sum()
            totals[1] += ((1 + ahead) * real).sum()
            bar.advance(task, len(ahead))
    precision, rank = totals.tolist()
    return Reconstruction(precision / len(nodes), rank / int(counts[nodes].sum()))


def _check(chart: Chart) -> None:
    points, scale = chart
    if not (dot(points, points).isfinite() & scale.isfinite() & (scale > 0)).all():
        raise UserError("The embedding holds NaN or infinite values, so it cannot be ranked. Lower lr.")
    if (points == points[:, :1]).all():
        raise UserError("Every node lies at the same point, so nothing can be ranked. Lower lr, or raise r.")


def _blocks(hierarchy: Hierarchy, nodes: np.ndarray, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield a few nodes at a time, with a row of ancestors for each, padded with the node itself."""
    size = max(1, PAIRS_AT_ONCE[device.type] // len(hierarchy))
    for first in range(0, len(nodes), size):
        block = nodes[first : first + size, None]
        starts, ends = hierarchy.starts[block], hierarchy.starts[block + 1]
        edges = starts + np.arange((ends - starts).max())
        ancestors = np.where(edges < ends, hierarchy.ancestors[np.minimum(edges, ends - 1)], block)
        yield torch.from_numpy(block).to(device), torch.from_numpy(ancestors).to(device)


def _screening_columns(chart: Chart) -> Tensor:
    """Return columns whose product with a row (x, ‖x‖², 1, t) is a lower bound of λ_y‖x − y‖² − t."""
    points, scale = chart
    shrunk = (1 - SLACK) * scale
    return torch.vstack([-2 * scale * points, shrunk, shrunk * dot(points, points), -torch.ones_like(scale)])


def _non_ancestors_ahead(
    chart: Chart, columns: Tensor, nodes: Tensor, ancestors: Tensor
) -> tuple[Tensor, Tensor]:
    """Count the non-ancestors ahead of each ancestor, nearest first, and mark what is not padding.

    λ_y‖x − y‖² orders the y as their distance from x does. A matrix product cancels on near pairs, so it only
    rules out the nodes beyond every ancestor; the rest are measured by their differences.
    """
    points, scale = chart
    own = points[:, nodes]
    offsets = points[:, ancestors] - own
    reach = (dot(offsets, offsets) * scale[ancestors]).amax(1) * (1 + SLACK)
    own = own[:, :, 0]
    rows = torch.vstack([own, dot(own, own), torch.ones_like(reach), reach])
    near = (rows.T @ columns).amin(0) <= 0
    near[ancestors] = near[nodes] = True
    candidates = near.nonzero()[:, 0]

    others = points[:, candidates].T.contiguous()
    keys = torch.cdist(own.T, others, compute_mode="donot_use_mm_for_euclid_dist").square_()
    keys *= scale[candidates]
    keys.scatter_(1, torch.searchsorted(candidates, nodes), math.inf)
    places = torch.searchsorted(candidates, ancestors)
    bounds = keys.gather(1, places).sort(1).values
    keys.scatter_(1, places, math.inf)

    first_behind = torch.searchsorted(bounds, keys)
    histogram = keys.new_zeros(len(keys), bounds.shape[1] + 1)
    histogram.scatter_add_(1, first_behind, keys.new_ones(()).expand_as(keys))
    return histogram[:, :-1].cumsum(1), bounds.isfinite()
