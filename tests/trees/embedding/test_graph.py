import random

import numpy as np
import pytest

from hypexp.errors import UserError
from hypexp.trees import hierarchy as graph
from hypexp.trees.hierarchy import build_hierarchy
from tests.trees.embedding.graphs import ancestors_of, random_links


def test_the_closure_is_what_powers_of_the_adjacency_matrix_reach():
    links = random_links(60, second_parents=0.4)
    hierarchy = build_hierarchy(links)
    reach = np.zeros((60, 60), bool)
    for child, parent in links:
        reach[hierarchy.names.index(child), hierarchy.names.index(parent)] = True
    assert set(zip(*hierarchy.links, strict=True)) == set(zip(*reach.nonzero(), strict=True))
    for _ in range(6):
        reach |= reach @ reach
    assert [ancestors_of(hierarchy, node) for node in range(60)] == [
        row.nonzero()[0].tolist() for row in reach
    ]
    assert hierarchy.descendant_counts.tolist() == reach.sum(0).tolist()


def test_order_and_repeats_change_nothing_and_a_link_does():
    links = random_links(40)
    shuffled = random.Random(1).sample(links * 2, len(links) * 2)
    assert build_hierarchy(shuffled).fingerprint() == build_hierarchy(links).fingerprint()
    assert build_hierarchy([*links, ("n39", "x")]).fingerprint() != build_hierarchy(links).fingerprint()


def test_a_forest_is_numbered_depth_first():
    hierarchy = build_hierarchy([("z", "a"), ("b", "a"), ("y", "b"), ("d", "c")])
    assert hierarchy.names == ["a", "b", "y", "z", "c", "d"]


@pytest.mark.parametrize(
    ("links", "named"),
    [
        ([("a", "b"), ("b", "c"), ("c", "a"), ("d", "a")], ": 'a' -> 'b' -> 'c' -> 'a'."),
        ([("a", "b"), ("b", "b")], ": 'b' -> 'b'."),
    ],
)
def test_a_cycle_is_named(links, named):
    with pytest.raises(UserError, match=named):
        build_hierarchy(links)


def test_a_long_cycle_gets_a_short_message():
    with pytest.raises(UserError, match=r"\(4,989 more\)") as caught:
        build_hierarchy((str(node), str((node + 1) % 5000)) for node in range(5000))
    assert len(str(caught.value)) < 250


def test_a_deep_chain_needs_no_recursion_and_a_deeper_one_is_refused():
    assert (
        len(build_hierarchy((str(node + 1), str(node)) for node in range(1100)).ancestors) == 1100 * 1101 // 2
    )
    with pytest.raises(UserError, match="limit of 20,000,000"):
        build_hierarchy((str(node + 1), str(node)) for node in range(7000))


def test_a_wide_closure_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "MAX_EDGES", 99)
    with pytest.raises(UserError, match="limit of 99"):
        build_hierarchy((f"c{child}", f"p{parent}") for child in range(10) for parent in range(10))
