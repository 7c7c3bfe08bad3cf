"""Numbers the nodes of a graph of child, parent links, and finds all the ancestors of each."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import chain

import numpy as np

from hypexp.errors import UserError

MAX_EDGES = 20_000_000
CYCLE_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Hierarchy:
    """A graph with an edge from each node to every ancestor. Nodes are numbered depth first."""

    names: list[str]
    links: np.ndarray  # 2 × links: child, parent, as given
    starts: np.ndarray  # node i's edges are starts[i]:starts[i + 1]
    ancestors: np.ndarray  # of each edge
    # Of several parents, the one farthest from a root, and then the first by name. A root has None.
    main_parents: dict[str, str | None]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def ancestor_counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def descendant_counts(self) -> np.ndarray:
        return np.bincount(self.ancestors, minlength=len(self))

    def lineage(self, name: str) -> tuple[str, ...]:
        """Return the names on the longest path from a root down to this node."""
        parent = self.main_parents[name]
        return (name,) if parent is None else (*self.lineage(parent), name)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self.names).encode())
        digest.update(self.links.astype("<i8").tobytes())
        return digest.hexdigest()


def build_hierarchy(links: Iterable[tuple[str, str]]) -> Hierarchy:
    """Build the hierarchy of (child, parent) links. Their order and any repeats make no difference."""
    parents: dict[str, list[str]] = {}
    for child, parent in sorted(set(links)):
        parents.setdefault(child, []).append(parent)
        parents.setdefault(parent, [])
    downwards = _parents_first(parents)
    depths = _depths(parents, downwards)
    main_parents = {name: max(each, key=depths.__getitem__, default=None) for name, each in parents.items()}
    names = _depth_first(main_parents)
    numbers = {name: number for number, name in enumerate(names)}

    ancestors: list[list[int]] = [[] for _ in names]
    edges = 0
    for name in downwards:
        direct = [numbers[parent] for parent in parents[name]]
        ancestors[numbers[name]] = sorted(set(direct).union(*(ancestors[parent] for parent in direct)))
        edges += len(ancestors[numbers[name]])
        _check_size(edges)
    pairs = [(numbers[child], numbers[parent]) for child in names for parent in parents[child]]
    return Hierarchy(
        names,
        links=np.array(pairs, dtype=np.int64).T,
        starts=np.cumsum([0, *map(len, ancestors)], dtype=np.int64),
        ancestors=np.fromiter(chain.from_iterable(ancestors), np.int64, edges),
        main_parents=main_parents,
    )


def _parents_first(parents: dict[str, list[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = [repr(name) for name in reversed(error.args[1])]
        if len(cycle) > CYCLE_NAMES_SHOWN:
            cycle[CYCLE_NAMES_SHOWN - 2 : -2] = [f"({len(cycle) - CYCLE_NAMES_SHOWN:,} more)"]
        raise UserError(
            f"The hierarchy has a cycle, from child to parent: {' -> '.join(cycle)}. Remove one link."
        ) from None


def _depths(parents: dict[str, list[str]], downwards: list[str]) -> dict[str, int]:
    depths: dict[str, int] = {}
    for name in downwards:
        depths[name] = max((depths[parent] + 1 for parent in parents[name]), default=0)
    # A node has at least as many ancestors as its depth: a long chain is refused before it is closed.
    _check_size(sum(depths.values()))
    return depths


def _depth_first(parents: dict[str, str | None]) -> list[str]:
    children: dict[str | None, list[str]] = {}
    for name in sorted(parents, reverse=True):
        children.setdefault(parents[name], []).append(name)
    order, stack = [], children[None]
    while stack:
        order.append(stack.pop())
        stack.extend(children.get(order[-1], ()))
    return order


def _check_size(edges: int) -> None:
    if edges > MAX_EDGES:
        raise UserError(
            f"The hierarchy has more than the limit of {MAX_EDGES:,} edges to ancestors. Embed a part of it."
        )
