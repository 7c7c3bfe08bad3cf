import pytest
import torch
from scipy.stats import chisquare

from hypexp.trees.embedding import batches
from hypexp.trees.embedding.batches import make_batches
from hypexp.trees.embedding.sampling import Sampler
from hypexp.trees.hierarchy import build_hierarchy
from tests.trees.embedding.graphs import CPU, ancestors_of, random_hierarchy


def sampler_for(hierarchy, slots):
    return Sampler(len(hierarchy), slots, torch.Generator().manual_seed(0)), make_batches(
        hierarchy, 2, slots, CPU
    )


def assert_sound(hierarchy, batch, drawn):
    for node, column in zip(batch.nodes.tolist(), drawn.T.tolist(), strict=True):
        negatives = [other for other in column if other != node]
        assert len(set(negatives)) == len(negatives)
        assert not set(negatives) & set(ancestors_of(hierarchy, node))
        assert all(0 <= other < len(hierarchy) for other in negatives)


@pytest.mark.parametrize("slots", [1, 7, 16, 100])
def test_no_draw_is_an_ancestor_or_a_repeat(monkeypatch, slots):
    monkeypatch.setitem(batches.VALUES_AT_ONCE, "cpu", 500)
    hierarchy = random_hierarchy(61, second_parents=0.5)
    sampler, pair_batches = sampler_for(hierarchy, slots)
    assert len(pair_batches) > 1
    for batch in pair_batches * 15:
        candidates = sampler.candidates(batch)
        old, new = torch.rand(2, *candidates.shape, generator=sampler.generator)
        sampler.keep_nearer(batch, old, candidates, new)
        for drawn in (sampler.uniform(batch, slots), candidates, sampler.hard_negatives[:, batch.span]):
            assert_sound(hierarchy, batch, drawn)


def test_uniform_draws_favour_no_non_ancestor():
    hierarchy = random_hierarchy(37)
    sampler, (batch,) = sampler_for(hierarchy, 5)
    drawn = torch.cat([sampler.uniform(batch, 5) for _ in range(1500)])
    for node in (0, 11, 36):
        others = [other for other in range(37) if other not in (node, *ancestors_of(hierarchy, node))]
        assert chisquare(drawn[:, node].bincount(minlength=37)[others]).pvalue > 1e-3


def test_a_node_with_no_non_ancestor_gets_empty_slots_at_once():
    hierarchy = build_hierarchy([("b", "a"), ("c", "b")])
    sampler, (batch,) = sampler_for(hierarchy, 4)
    assert sampler.uniform(batch, 4).T.tolist() == [[0, 1, 2, 0], [1, 1, 2, 1], [2, 2, 2, 2]]


def test_the_search_finds_each_slots_nearest_non_ancestor():
    hierarchy = random_hierarchy(200)
    sampler, (batch,) = sampler_for(hierarchy, 8)
    points = torch.randn(200, 3, generator=sampler.generator)
    gaps = torch.cdist(points, points)
    for _ in range(600):
        candidates = sampler.candidates(batch)
        sampler.keep_nearer(
            batch, gaps.gather(0, sampler.hard_negatives), candidates, gaps.gather(0, candidates)
        )
    gaps[batch.ancestors, batch.owners] = gaps[batch.nodes, batch.nodes] = torch.inf
    nearest = gaps.view(25, 8, 200).argmin(0) * 8 + torch.arange(8)[:, None]
    assert (sampler.hard_negatives == nearest).float().mean() > 0.99
