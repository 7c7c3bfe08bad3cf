import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from hypexp.errors import UserError
from hypexp.trees.embedding import metrics
from hypexp.trees.embedding.chart import BALL, chart_of
from hypexp.trees.embedding.metrics import reconstruction
from hypexp.trees.hierarchy import build_hierarchy
from tests.trees.embedding.graphs import ancestors_of, ball_distance, plain_reconstruction, random_hierarchy

LINE = build_hierarchy([("leaf", "parent"), ("parent", "root"), ("stranger", "root")])


def score_leaf(**places):
    points = torch.tensor([[places[name] for name in LINE.names]], dtype=torch.float64)
    return reconstruction(LINE, chart_of(points, curved=False), np.array([LINE.names.index("leaf")]))


def random_points(dim, count, seed=0):
    return torch.randn(dim, count, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def test_true_false_true():
    assert score_leaf(leaf=0, parent=1, stranger=2, root=3) == pytest.approx((5 / 6, 1.5))


def test_a_tie_counts_against_the_ancestor():
    assert score_leaf(leaf=0, parent=1, stranger=-1, root=1) == pytest.approx(((1 / 2 + 2 / 3) / 2, 2))
    assert score_leaf(leaf=5, parent=5, stranger=5, root=6) == pytest.approx(((1 / 2 + 2 / 3) / 2, 2))


def test_ancestors_that_tie_with_each_other_lose_nothing():
    assert score_leaf(leaf=0, parent=1, stranger=2, root=-1) == (1, 1)


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), 1e200])
def test_a_value_that_cannot_be_ranked_is_an_error(bad):
    with pytest.raises(UserError, match="NaN or infinite"):
        score_leaf(leaf=0, parent=1, stranger=bad, root=3)


def test_equal_points_are_an_error():
    with pytest.raises(UserError, match="same point"):
        score_leaf(leaf=2, parent=2, stranger=2, root=2)


@pytest.mark.parametrize("pairs", [1, 700, 2**21])
def test_any_block_size_agrees_with_counting(monkeypatch, pairs):
    monkeypatch.setitem(metrics.PAIRS_AT_ONCE, "cpu", pairs)
    hierarchy = random_hierarchy(90)
    points = BALL.clip(random_points(3, 90).T / 2, 0.99).T
    expected = plain_reconstruction(hierarchy, ball_distance(points.T[:, None], points.T))
    assert reconstruction(hierarchy, chart_of(points, curved=True)) == pytest.approx(expected, rel=1e-12)


def test_a_grid_full_of_ties_agrees_with_counting():
    hierarchy, points = random_hierarchy(90), random_points(2, 90).round()
    expected = plain_reconstruction(hierarchy, (points.T[:, None] - points.T).square().sum(-1))
    assert reconstruction(hierarchy, chart_of(points, curved=False)) == pytest.approx(expected, rel=1e-12)


def test_a_tight_cluster_at_the_rim_is_ranked_exactly(monkeypatch):
    """There ‖x‖² + ‖y‖² − 2⟨x, y⟩ is all rounding error."""
    monkeypatch.setitem(metrics.PAIRS_AT_ONCE, "cpu", 1)
    hierarchy = random_hierarchy(60)
    points = torch.tensor([[0.6], [0.8]], dtype=torch.float64) * (1 - 1e-8) + 1e-9 * random_points(2, 60)
    expected = plain_reconstruction(hierarchy, ball_distance(points.T[:, None], points.T))
    assert reconstruction(hierarchy, chart_of(points, curved=True)) == pytest.approx(expected, rel=1e-12)


def test_map_is_scikit_learns():
    hierarchy, points = random_hierarchy(40), random_points(4, 40)
    precisions = []
    for node in np.flatnonzero(hierarchy.ancestor_counts):
        others = np.delete(np.arange(40), node)
        nearness = -(points[:, others] - points[:, node, None]).norm(dim=0)
        precisions.append(average_precision_score(np.isin(others, ancestors_of(hierarchy, node)), nearness))
    assert reconstruction(hierarchy, chart_of(points, curved=False)).map == pytest.approx(
        np.mean(precisions), rel=1e-12
    )
