"""Cuts a hierarchy into batches of consecutive nodes, on the device."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypexp.trees.hierarchy import Hierarchy

# Coordinates held at once. A CPU wants them in its cache, a GPU wants few launches.
VALUES_AT_ONCE = {"cpu": 2**19, "cuda": 2**26}


class PairBatch(NamedTuple):
    """Consecutive nodes and their edges. The host knows every shape, so nothing waits for the device."""

    span: slice
    nodes: Tensor
    owners: Tensor  # of each edge: its node's position in the batch
    ancestors: Tensor  # of each edge
    weights: Tensor  # of each edge: 1 / its node's ancestors, since mAP counts each node once


def make_batches(hierarchy: Hierarchy, dim: int, negatives: int, device: torch.device) -> list[PairBatch]:
    counts = hierarchy.ancestor_counts
    group = np.cumsum(counts + negatives) * dim // VALUES_AT_ONCE[device.type]
    cuts = [0, *(np.flatnonzero(np.diff(group)) + 1).tolist(), len(hierarchy)]
    batches = []
    for first, last in pairwise(cuts):
        owners = np.repeat(np.arange(last - first), counts[first:last])
        ancestors = hierarchy.ancestors[hierarchy.starts[first] : hierarchy.starts[last]]
        arrays = np.arange(first, last), owners, ancestors, 1 / counts[first:last][owners]
        batches.append(
            PairBatch(slice(first, last), *(torch.from_numpy(array).to(device) for array in arrays))
        )
    return batches


def gather_columns(table: Tensor, nodes: Tensor) -> Tensor:
    """Return table[:, nodes], faster than indexing does."""
    return table.gather(1, nodes.reshape(1, -1).expand(len(table), -1)).view(len(table), *nodes.shape)


def add_to_columns(table: Tensor, nodes: Tensor, values: Tensor) -> None:
    """Add `values` to table[:, nodes] in place, as the transpose of `gather_columns`."""
    table.scatter_add_(1, nodes.reshape(1, -1).expand(len(table), -1), values.flatten(1))
