"""The tree over a run's classes."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from hypexp.data.interface import DataInfo
from hypexp.errors import UserError
from hypexp.files import write_text

TAXONOMY = "taxonomy.json"
# The names on the path from the root down to a node. Two nodes in different branches may share a name.
Lineage = tuple[str, ...]


@dataclass(frozen=True)
class Taxonomy:
    """A tree whose leaves are the classes. Nodes are numbered depth first, from the root at 0."""

    lineages: tuple[Lineage, ...]  # of the classes, in the order of the logits

    @cached_property
    def nodes(self) -> dict[Lineage, int]:
        paths = {lineage[: depth + 1] for lineage in self.lineages for depth in range(len(lineage))}
        return {path: number for number, path in enumerate(sorted(paths))}

    @cached_property
    def leaves(self) -> np.ndarray:
        """(classes,): each class's node."""
        return np.array([self.nodes[lineage] for lineage in self.lineages])

    @cached_property
    def parents(self) -> np.ndarray:
        """(nodes,): each node's parent. The root is its own."""
        return np.array([self.nodes.get(path[:-1], 0) for path in self.nodes])

    @cached_property
    def depths(self) -> np.ndarray:
        """(nodes,): the edges up to the root."""
        return np.array([len(path) - 1 for path in self.nodes], np.int16)

    @property
    def levels(self) -> int:
        return int(self.depths.max())

    @cached_property
    def memberships(self) -> np.ndarray:
        """(2, pairs): every node beside every class at or under it."""
        pairs = [
            (self.nodes[lineage[: depth + 1]], label)
            for label, lineage in enumerate(self.lineages)
            for depth in range(len(lineage))
        ]
        return np.array(pairs).T

    @cached_property
    def node_heights(self) -> np.ndarray:
        """(nodes,): the edges on the longest path down to a class."""
        nodes, labels = self.memberships
        heights = np.zeros_like(self.depths)
        np.maximum.at(heights, nodes, self.depths[self.leaves[labels]] - self.depths[nodes])
        return heights

    @cached_property
    def heights(self) -> np.ndarray:
        """(classes, classes): the height of the lowest common ancestor, which is 1 for siblings."""
        return self.node_heights[self._common_ancestors(self.leaves)]

    @cached_property
    def distances(self) -> np.ndarray:
        """(nodes, nodes): the edges between two nodes."""
        common = self._common_ancestors(np.arange(len(self.nodes)))
        return self.depths[:, None] + self.depths - 2 * self.depths[common]

    def shuffled(self, seed: int) -> "Taxonomy":
        """Return the same tree, with the classes dealt to its leaves at random."""
        order = np.random.default_rng(seed).permutation(len(self.lineages))
        return Taxonomy(tuple(self.lineages[label] for label in order))

    def with_inner_nodes(self, points: np.ndarray) -> np.ndarray:
        """Extend the classes' points to all nodes, each on the way from the origin to its classes' mean."""
        nodes, labels = self.memberships
        sums = np.zeros((len(self.nodes), points.shape[1]))
        np.add.at(sums, nodes, points[labels])
        return sums * (self.depths / (self.depths + self.node_heights) / np.bincount(nodes))[:, None]

    def _common_ancestors(self, nodes: np.ndarray) -> np.ndarray:
        lowest = np.zeros((len(nodes), len(nodes)), np.int32)
        for depth in range(1, self.levels + 1):
            above = np.array([self.nodes[path[: depth + 1]] for path in self.nodes], np.int32)[nodes]
            np.copyto(lowest, above, where=above[:, None] == above)
        return lowest


def taxonomy_of(info: DataInfo) -> Taxonomy | None:
    return Taxonomy(info.lineages) if info.lineages else None


def write_taxonomy(folder: Path, taxonomy: Taxonomy) -> None:
    write_text(folder / TAXONOMY, json.dumps(taxonomy.lineages, indent=1) + "\n")


def read_taxonomy(folder: Path) -> Taxonomy | None:
    """Return the tree that the run's mistakes were measured in, if any."""
    try:
        return Taxonomy(tuple(map(tuple, json.loads((folder / TAXONOMY).read_bytes()))))
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise UserError(f"{folder / TAXONOMY} is damaged ({error}). Copy the run again.") from error
