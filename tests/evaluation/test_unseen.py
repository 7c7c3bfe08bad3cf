"""Few-shot learning and retrieval, against the same measurements made one query at a time."""

import geoopt
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hypexp.config.unseen import FewshotSettings, RetrievalSettings
from hypexp.errors import UserError
from hypexp.evaluation.unseen import retrieval
from hypexp.evaluation.unseen.embedded import embed
from hypexp.evaluation.unseen.fewshot import draw_episodes
from hypexp.evaluation.unseen.protocol import measure
from hypexp.nn.heads import GaneaHead

DIM = 6
BALL, HEAD = geoopt.PoincareBallExact(1.0), GaneaHead(DIM, 2).double()


def made_up(sizes, seed=0, spread=0.25):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    features = 0.3 * random.normal(size=(len(sizes), DIM))[labels] + spread * random.normal(
        size=(len(labels), DIM)
    )
    return torch.from_numpy(features), labels


def results(features, labels, settings, head=None, clusters=None):
    clusters = np.arange(len(labels)) if clusters is None else clusters
    return measure(embed(features, head, settings.distance, labels, clusters), settings)


@pytest.mark.parametrize("space", ["flat", "ball", "cosine"])
@pytest.mark.parametrize("grouped", [False, True])
def test_retrieval(space, grouped, monkeypatch):
    monkeypatch.setattr(retrieval, "DISTANCES_AT_ONCE", 500)
    features, labels = made_up([1, 2, 5, 9, 20, 33])
    clusters = np.arange(len(labels)) // (3 if grouped else 1)
    distances = {
        "flat": torch.cdist(features, features),
        "ball": BALL.dist(BALL.expmap0(features)[:, None], BALL.expmap0(features)),
        "cosine": -F.normalize(features) @ F.normalize(features).T,
    }[space]
    rows = []
    for query, order in enumerate(distances.argsort().numpy()):
        hits = labels[order[clusters[order] != clusters[query]]] == labels[query]
        if count := hits.sum():
            precision = sum(hits[: place + 1].mean() for place in range(count) if hits[place]) / count
            rows.append([*(hits[:k].any() for k in (1, 2, 4, 8)), precision])
    settings = RetrievalSettings(distance="cosine" if space == "cosine" else "own")
    found, _ = results(features, labels, settings, None if space == "flat" else HEAD, clusters)
    assert [found[key] for key in settings.keys] == pytest.approx(100 * np.mean(rows, 0))


def test_a_copy_is_no_hit_and_a_tie_is_no_win():
    features, labels = torch.tensor([[0.0], [0], [1], [5], [6], [0.5]]), np.array([0, 0, 0, 1, 1, 1])
    found, _ = results(features, labels, RetrievalSettings(), clusters=np.array([0, 0, 1, 2, 3, 4]))
    assert found["retrieval/recall@1"] == pytest.approx(100 * 2 / 6)
    collapsed = torch.ones(6, 1)
    assert results(collapsed, labels, RetrievalSettings())[0]["retrieval/recall@2"] == 0
    assert results(collapsed, labels, FewshotSettings(ways=2, shots=1))[0]["fewshot/2way_1shot/top1"] == 0


@pytest.mark.parametrize("shots", [1, 5])
def test_few_shot(shots):
    features, labels = made_up([30, 30, 25, 22, 21, 20, 40])
    settings, clusters = FewshotSettings(shots=shots, episodes=40), np.arange(len(labels))
    points, accuracies = BALL.expmap0(features), []
    for support, queries, _ in zip(*draw_episodes(labels, clusters, settings, shots), strict=True):
        drawn = np.concatenate([support, queries], 1)
        assert len(np.unique(drawn)) == 5 * (shots + 15) and (labels[drawn] == labels[drawn][:, :1]).all()
        prototypes = torch.stack([BALL.weighted_midpoint(points[own]) for own in support])
        nearest = BALL.dist(points[queries][:, :, None], prototypes).argmin(2)
        accuracies.append(100 * (nearest == torch.arange(5)[:, None]).double().mean())
    found, key = results(features, labels, settings, HEAD)[0], settings.headline
    assert found[key] == pytest.approx(np.mean(accuracies))
    assert found[f"{key}_high"] - found[key] == pytest.approx(1.96 * np.std(accuracies) / 40**0.5)


def test_a_query_is_never_of_its_supports_group_and_small_classes_give_what_they_have():
    _, labels = made_up([3, 8, 8, 30, 2])
    clusters = 100 * labels + np.arange(len(labels)) % 4
    support, queries, counts = draw_episodes(labels, clusters, FewshotSettings(ways=3, episodes=200), 2)
    shared = (clusters[queries][..., None] == clusters[support][:, :, None]).any(3)
    assert shared.any() and not (shared & counts).any() and 4 not in labels[support]
    for own, counted in zip(queries.reshape(-1, 15), counts.reshape(-1, 15), strict=True):
        assert len(set(own[counted])) == counted.sum() > 0


def test_at_one_radius_one_shot_predictions_are_the_cosines():
    features, labels = made_up([20] * 6)
    features, key = 1.5 * F.normalize(features), "fewshot/5way_1shot/top1"
    own, cosine = (FewshotSettings(distance=each, episodes=100) for each in ("own", "cosine"))
    assert results(features, labels, own, HEAD)[0][key] == results(features, labels, cosine)[0][key]


@pytest.mark.parametrize(
    ("sizes", "remedy"), [([9, 9, 9], {"ways": 3}), ([4] * 5, {"shots": 1})], ids=["classes", "images"]
)
def test_too_few_are_refused_with_a_remedy_that_works(sizes, remedy):
    ((key, value),) = remedy.items()
    with pytest.raises(UserError, match=f"Add fewshot.{key}={value}"):
        results(*made_up(sizes), FewshotSettings(episodes=5))
    assert results(*made_up(sizes), FewshotSettings(episodes=5, **remedy))[0]["fewshot/count"] == sum(sizes)


@pytest.mark.parametrize(
    "settings", [FewshotSettings(shots=1, episodes=400), RetrievalSettings()], ids=["fewshot", "retrieval"]
)
def test_the_classes_influences_give_the_spread_over_new_draws_of_classes(settings):
    tallies = [results(*made_up([20] * 16, seed), settings)[1][settings.headline] for seed in range(80)]
    claimed = np.sqrt(np.mean([np.square(100 * tally.influence()).sum() for tally in tallies]))
    assert 0.85 < claimed / np.std([tally.percent for tally in tallies], ddof=1) < 1.5
