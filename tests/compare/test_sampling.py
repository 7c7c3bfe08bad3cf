from types import SimpleNamespace

import pytest
import torch
from hypexp.compare.sampling import logit_gain, sample_trials

from hypexp.analysis.search import Search
from hypexp.analysis.selection import Trial
from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import CONFIDENT_MARGIN, GaneaHead, HNNPPHead, LinearHead, LorentzHead
from hypexp.report.tuning import search_warnings
from hypexp.trees.heads.euclidean import prototype_euclidean
from hypexp.trees.heads.hyperbolic import prototype_hnn
from hypexp.trees.taxonomy import Taxonomy

RANGES = {"lr": [1e-4, 1e-2], "scale": [0.125, 8.0], "r": [0.25, 4.0], "c": [0.03, 3.0]}


def seeded(head, *arguments, **options):
    torch.manual_seed(0)
    return head(64, 100, *arguments, **options)


@pytest.mark.parametrize(
    ("head", "clip_radius", "c", "gain"),
    [
        (LinearHead, None, None, 1),
        (LinearHead, 1.0, None, 2 / 8),  # r/√64
        (GaneaHead, 1.0, 1e-4, 4 * 2 / 8),
        (HNNPPHead, 1.0, 1e-4, 4 * 2 / 8),
        (LorentzHead, 1.0, 1e-4, 2 / 8),
        (HNNPPHead, None, 1.0, 4),
        (HNNPPHead, 1.0, 0.25, 1.68),  # sinh(2)/2 = 1.81 times as much, which asinh then trims
    ],
)
def test_the_gain_is_the_formulas(head, clip_radius, c, gain):
    assert logit_gain(seeded(head, clip_radius=clip_radius), 2.0, c) == pytest.approx(gain, rel=0.01)


def trials_of(head, *names, count=8, c=1.0):
    candidate = SimpleNamespace(config=TrainConfig(c=c), ranges={name: RANGES[name] for name in names})
    return sample_trials(candidate, head, count)


def test_a_nearly_flat_ball_gets_the_very_trials_of_its_control():
    flat, ball = seeded(LinearHead, 1.0), seeded(HNNPPHead, 1e-6, 1.0)
    flat.bias.data.zero_()
    features = 3 * torch.randn(5, 64)
    for ours, theirs in zip(
        trials_of(ball, "lr", "scale", "r", c=1e-6), trials_of(flat, "lr", "scale", "r"), strict=True
    ):
        assert (ours["lr"], ours["r"]) == (theirs["lr"], theirs["r"])
        flat.clip_radius = ball.clip_radius = ours["r"]
        logits = ball(features) / ours["model.temperature"], flat(features) / theirs["model.temperature"]
        torch.testing.assert_close(*logits, rtol=0.01, atol=1e-3)


def test_trials_start_in_the_middle_stay_in_range_and_extend_one_another():
    head = seeded(GaneaHead, 1.0, 1.0)
    trials = trials_of(head, *RANGES)
    assert [trials[0][name] for name in RANGES] == [1e-3, 1, 1, 0.3]
    assert all(low < trial[name] < high for trial in trials for name, (low, high) in RANGES.items())
    assert all(len({trial[name] for trial in trials}) == 8 for name in RANGES)
    assert trials_of(head, *RANGES, count=3) == trials[:3]
    assert trials_of(head) == [{}]


def test_the_winner_is_the_most_accurate_then_the_lowest_in_loss_and_an_edge_is_pointed_out():
    trials = [Trial({"lr": 0.1}, 90, 0.5), Trial({"lr": 0.2}, 90, 0.4), Trial({"lr": 0.05}, 80, 0.1)]
    search = Search("model", {"lr": [0.01, 1]}, trials)
    assert search.best == 1
    (edge,) = search_warnings(search)
    assert "lr=0.2 is the highest value tried" in edge and "'search.lr=[0.04,4]'" in edge
    wider = Search("model", search.ranges, [*trials, Trial({"lr": 0.5}, error="It diverged.")])
    (failure,) = search_warnings(wider)
    assert failure.startswith("1 of model's 4 trials failed") and failure.endswith("It diverged.")


def test_a_whole_networks_scale_is_centred_on_its_recipes_temperature():
    config = from_plain(TrainConfig, {"model": {"network": "poincare", "temperature": 0.25}})
    candidate = SimpleNamespace(config=config, ranges={"scale": RANGES["scale"]})
    assert sample_trials(candidate, seeded(HNNPPHead), 1) == [{"scale": 1, "model.temperature": 0.25}]


TREE = Taxonomy(tuple(("root", f"group{label // 3}", f"class{label}") for label in range(9)))


@pytest.mark.parametrize("width", [16, 256])
def test_fixed_prototypes_can_be_as_confident_as_a_trained_linear_head(width):
    """By the triangle inequality, a class leads by at most the distance to its sibling: two edges of 1."""
    for head in (prototype_euclidean(width, TREE, False), prototype_hnn(width, TREE, Curvature(0.3), False)):
        (trial,) = trials_of(head, "scale", count=1, c=0.3)
        assert trial["scale"] == 1
        assert 2 / trial["model.temperature"] == pytest.approx(CONFIDENT_MARGIN, rel=0.2)


def test_what_all_the_logits_share_is_no_part_of_the_gain():
    class Shifted(LinearHead):
        def forward(self, features):
            return super().forward(features) + 30 * features[:, :1]

    assert logit_gain(seeded(Shifted), 1.0, 1.0) == 1
