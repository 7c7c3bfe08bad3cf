"""Measures each image's mistakes in a taxonomy, in time that grows with the classes, not with their pairs."""

import math

import numpy as np
import torch
from torch import Tensor

from hypexp.evaluation.ranking import top_classes
from hypexp.evaluation.severity import CRM, PLAIN, RANKS
from hypexp.trees.taxonomy import Taxonomy


class MistakeHeights:
    """A taxonomy on a device. A mistake's height is that of the two classes' lowest common ancestor."""

    def __init__(self, taxonomy: Taxonomy, device: torch.device) -> None:
        depths = range(taxonomy.levels + 1)
        paths = [[taxonomy.nodes[lineage[: depth + 1]] for depth in depths] for lineage in taxonomy.lineages]
        # (classes, levels + 1): the nodes from the root down. A short path repeats its leaf.
        self.paths = torch.tensor(paths, device=device)
        self.parents = torch.tensor(taxonomy.parents, device=device)
        self.heights = torch.tensor(taxonomy.node_heights, dtype=torch.float64, device=device)
        self.levels = [
            torch.tensor(np.flatnonzero(taxonomy.depths == depth), device=device) for depth in depths[1:]
        ]

    def columns(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return each image's share in the results, under their keys."""
        # Karthik et al.'s conditional risk minimisation ranks the classes by their expected height.
        risks = self.expected(logits.double().softmax(1))
        columns = {}
        for stem, scores in ((PLAIN, logits), (CRM, -risks)):
            ranked = self.between(labels, top_classes(scores, max(RANKS)))
            columns[f"{stem}/mistake_severity"] = ranked[:, 0].masked_fill(ranked[:, 0] == 0, math.nan)
            columns |= {f"{stem}/tree_distance/top{rank}": ranked[:, :rank].mean(1) for rank in RANKS}
        return columns | {f"{CRM}/top1": columns[f"{CRM}/tree_distance/top1"] == 0}

    def between(self, labels: Tensor, guesses: Tensor) -> Tensor:
        """Return the height of each guess (images, guesses), given the labels (images,)."""
        own = self.paths[labels, None]
        shared = own == self.paths[guesses]
        return torch.where(shared, self.heights[own], math.inf).amin(2)

    def expected(self, probabilities: Tensor) -> Tensor:
        """Return the expected height of guessing each class, (images, classes).

        It is the root's height, less each drop in height on the way down to the class times the probability
        that the label lies under that drop too.
        """
        leaves = self.paths[:, -1]
        masses = probabilities.new_zeros(len(self.parents), len(probabilities))
        masses[leaves] = probabilities.T
        for nodes in reversed(self.levels):
            masses.index_add_(0, self.parents[nodes], masses[nodes])
        drops = self.heights[self.parents] - self.heights
        savings = masses.mul_(drops[:, None])
        for nodes in self.levels:
            savings.index_add_(0, nodes, savings[self.parents[nodes]])
        return (self.heights[0] - savings[leaves]).T.contiguous()
