import geoopt
import pytest
import torch
from torch import nn

from hypexp.evaluation.ood.scores import knn
from hypexp.evaluation.ood.scoring import Outputs
from hypexp.models.classifier import Classifier
from hypexp.nn.heads import FlatHead, GaneaHead, HNNPPHead, LinearHead, LorentzHead
from tests.evaluation.attacks import toys


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64)


def ball(c):
    return geoopt.PoincareBallExact(torch.tensor(c, dtype=torch.float64))


def bare(head):
    """A classifier whose features are its pixels."""
    return Classifier(nn.Flatten(), head, [0.0], [1.0]).eval().requires_grad_(False)


def logit_scores(logits, temperature):
    return toys.scorer(nn.Identity(), temperature=temperature).score_batch(logits)


def distance_to_kth(queries, entries, c, k):
    return -knn.knn(Outputs(None, entries, None), c, k)(queries)


@pytest.mark.parametrize("temperature", [0.5, 1, 1000])
@pytest.mark.parametrize("classes", [2, 10])
def test_scores_of_logits_follow_their_definitions(classes, temperature):
    logits = normal(50, classes)
    found = logit_scores(logits, temperature)
    torch.testing.assert_close(found["msp"].sigmoid(), (logits / temperature).softmax(1).amax(1))
    torch.testing.assert_close(found["energy"], temperature * (logits / temperature).exp().sum(1).log())
    torch.testing.assert_close(found["max_logit"], logits.amax(1))


@pytest.mark.parametrize("kind", [LinearHead, FlatHead, GaneaHead, HNNPPHead, LorentzHead])
def test_the_energy_of_a_head_ignores_what_its_logits_share(kind):
    model, pixels = bare(kind(6, 4)).double(), normal(20, 1, 2, 3)
    logits = model(pixels)
    found = toys.scorer(model, scores="energy").score_batch(pixels)["energy"]
    torch.testing.assert_close(found, logits.exp().sum(1).log() - logits.mean(1))


@pytest.mark.parametrize("score", ["energy", "max_logit"])
def test_linear_heads_with_the_same_probabilities_get_the_same_scores(score):
    model, pixels = bare(LinearHead(6, 4)).double(), normal(20, 1, 2, 3)
    scorer = toys.scorer(model, scores=score)
    probabilities, scores = model(pixels).softmax(1), scorer.score_batch(pixels)
    model.head.weight += normal(6)
    torch.testing.assert_close(model(pixels).softmax(1), probabilities)
    torch.testing.assert_close(scorer.score_batch(pixels), scores)


@pytest.mark.parametrize("scale", [100, 1e4])
def test_a_very_confident_model_does_not_tie(scale):
    logits = (scale * normal(10_000, 10)).float()
    assert len(logits.softmax(1).amax(1).unique()) < 5000
    for name, values in logit_scores(logits, 1).items():
        assert values.dtype == torch.float64 and values.isfinite().all()
        # GEN is no logarithm, and underflows where a logit leads by more than 7,450.
        leads = logits.topk(2).values.diff().abs()[:, 0]
        values = values[leads < 7000] if name == "gen" else values
        assert len(values.unique()) > 0.995 * len(values)


def test_a_point_on_the_boundary_is_at_no_distance_from_itself():
    points = 3.1 * nn.functional.normalize(normal(20, 64))
    assert distance_to_kth(points, points, 1.0, 1).max() < 1e-4


@pytest.mark.parametrize("c", [None, 0.1, 4.0])
@pytest.mark.parametrize("neighbours", [1, 10, 500])
def test_the_bank_finds_the_kth_neighbour_across_chunks(neighbours, c, monkeypatch):
    monkeypatch.setattr(knn, "PAIRS_AT_ONCE", 160)
    queries, entries = normal(6, 3) / 2, normal(40, 3) / 2
    queries[0] = 0
    if c is None:
        distances = (queries[:, None] - entries).norm(dim=2)
    else:
        distances = ball(c).dist(ball(c).expmap0(queries)[:, None], ball(c).expmap0(entries))
    expected = distances.sort().values[:, min(neighbours, 40) - 1]
    torch.testing.assert_close(distance_to_kth(queries, entries, c, neighbours), expected)


@pytest.mark.parametrize("kind", [GaneaHead, HNNPPHead, LorentzHead])
def test_the_origin_score_is_the_distance_in_the_heads_own_space(kind):
    features = normal(8, 4).float() / 2
    found = toys.scorer(bare(kind(4, 3, c=0.5))).score_batch(features.view(8, 1, 2, 2))["origin"]
    if kind is LorentzHead:
        space = geoopt.Lorentz(torch.tensor(2.0, dtype=torch.float64))
        expected = space.dist0(space.expmap0(nn.functional.pad(features.double(), (1, 0))))
    else:
        expected = ball(0.5).dist0(ball(0.5).expmap0(features.double()))
    torch.testing.assert_close(found, expected.detach())


@pytest.mark.parametrize("clip_radius", [0.7, None])
def test_features_beyond_the_clip_or_the_boundary_tie_exactly(clip_radius):
    pixels = 100 * normal(500, 1, 4, 4).float()
    assert (
        len(toys.scorer(bare(GaneaHead(16, 3, 0.3, clip_radius))).score_batch(pixels)["origin"].unique()) == 1
    )


@pytest.mark.parametrize(("head", "extra"), [(LinearHead(4, 3), set()), (GaneaHead(4, 3), {"origin"})])
def test_one_forward_pass_serves_every_score(head, extra):
    model, passes = bare(head), []
    scorer = toys.scorer(model, train=toys.TensorImages(normal(10, 1, 2, 2).float()))
    model.backbone.register_forward_hook(lambda *_: passes.append(1))
    found = scorer.score_batch(normal(5, 1, 2, 2).float())
    assert set(found) == {"msp", "energy", "max_logit", "gen", "knn", "knn_normalised", "rmds", "vim"} | extra
    assert all(values.dtype == torch.float64 for values in found.values())
    assert len(passes) == 1
