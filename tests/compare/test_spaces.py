from typing import Annotated

import pytest
import torch

from hypexp import UserError, register
from hypexp.compare.candidates import Candidate
from hypexp.compare.scale import logit_gain
from hypexp.compare.spaces import check_ranges, ranges_of, space_of
from hypexp.config.compare import CompareConfig
from hypexp.config.plain import from_plain, nested
from hypexp.config.train import TrainConfig
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import CONFIDENT_MARGIN, GaneaHead, HNNPPHead, LinearHead, LorentzHead
from hypexp.trees.heads.euclidean import prototype_euclidean
from hypexp.trees.heads.hyperbolic import prototype_hnn
from hypexp.trees.taxonomy import Taxonomy
from tests.registry.conftest import forget_plugins  # noqa: F401

FROZEN = {"backbone": "timm/resnet18.a1_in1k", "model.freeze": True, "dataset.augment": "none"}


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


def test_the_gain_allows_for_the_size_of_known_features_unless_they_are_clipped():
    assert logit_gain(seeded(LinearHead), 1.0, 1.0, deviation=4) == 4
    assert logit_gain(seeded(LinearHead, 1.0), 2.0, 1.0, deviation=4) == 2 / 8


def candidate(settings=None, fixed=()):
    config = from_plain(TrainConfig, nested({"lr": 0.001, "model.clip": True} | (settings or {})))
    return Candidate("model", "model", 0, {}, config, frozenset(fixed))


def space(head, settings=None, fixed=(), **search):
    return space_of(CompareConfig(search=search), candidate(settings, fixed), [], head, 1.0)


def at(space, share):
    return space.at(dict.fromkeys(space.axes, share))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.8])
def test_a_nearly_flat_ball_gets_the_very_trials_of_its_control(share):
    flat, ball = seeded(LinearHead, 1.0), seeded(HNNPPHead, 1e-6, 1.0)
    flat.bias.data.zero_()
    features = 3 * torch.randn(5, 64)
    ours = at(space(ball, {"c": 1e-6}, fixed=["c"]), share)
    theirs = at(space(flat, {"model.head": "linear"}), share)
    assert (ours["lr"], ours["r"], ours["weight_decay"]) == (
        theirs["lr"],
        theirs["r"],
        theirs["weight_decay"],
    )
    flat.clip_radius = ball.clip_radius = ours["r"]
    logits = ball(features) / ours["model.temperature"], flat(features) / theirs["model.temperature"]
    torch.testing.assert_close(*logits, rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(
    ("factor", "r", "settings", "temperature"),
    [
        (False, None, {}, 4),
        (True, None, {}, 1),
        (True, 4.0, {}, 1),
        (True, 1.0, {}, 0.5),
        (True, None, FROZEN, 4),
    ],
)
def test_a_search_starts_without_shrinking_the_logits_that_feed_the_riemannian_factor(
    factor, r, settings, temperature
):
    head = seeded(GaneaHead, 1e-4, r, riemannian_gradient=factor)
    own = space(head, {"c": 1e-4, "r": r or 1.0} | settings, fixed=["c", "r"])
    assert at(own, 0.5)["model.temperature"] == temperature


def test_the_usual_ranges_may_be_left_except_where_a_setting_vanishes():
    usual = space(seeded(GaneaHead, 1.0, 1.0))
    middle, below = at(usual, 0.5), at(usual, -0.5)
    assert [middle[name] for name in ("lr", "scale", "r", "c")] == [1e-3, 1, 1, 0.3]
    assert [below[name] for name in ("lr", "c", "weight_decay")] == [1e-5, 0.03, 1e-5]
    assert at(space(seeded(GaneaHead, 1.0, 1.0), c=[1, 4]), -0.5)["c"] == 0.5


def test_any_numeric_setting_is_searched_as_far_as_it_accepts():
    search = {"loss": {"label_smoothing": [0, 0.6]}, "epochs": [2, 8], "r": None}
    own = space(seeded(GaneaHead, 1.0, 1.0), **search)
    assert "r" not in own.axes
    assert [at(own, share)["loss.label_smoothing"] for share in (-1, 0.5, 2)] == [0, 0.3, 0.9]
    assert [repr(at(own, share)["epochs"]) for share in (0.3, 0.5)] == ["3", "4"]


@pytest.mark.usefixtures("forget_plugins")
def test_a_plugin_names_its_own_range():
    @register.loss("hinge")
    def hinge(logits, labels, margin: Annotated[float, register.Tuned(0.1, 1)] = 0.5):
        return torch.nn.functional.multi_margin_loss(logits, labels, margin=margin, reduction="none")

    chosen = {"loss.name": "hinge"}
    assert ranges_of(CompareConfig(), candidate(chosen))["loss.margin"] == (0.1, 1)
    assert ranges_of(CompareConfig(search={"loss": {"margin": [1, 2]}}), candidate(chosen))[
        "loss.margin"
    ] == [1, 2]
    assert "loss.margin" not in ranges_of(CompareConfig(), candidate(chosen, fixed=["loss.margin"]))
    assert "loss.margin" not in ranges_of(CompareConfig(), candidate())


@pytest.mark.parametrize(
    ("search", "phrase"),
    [
        ({"weight_deacy": [1, 2]}, "Did you mean weight_decay"),
        ({"dataset": {"shots": [1, 9]}}, "same in every trial"),
        ({"muon_lr_factor": [1, 2]}, "no use for it"),
        ({"optimizer": [1, 2]}, "no number"),
        ({"momentum": [0.5, 2]}, "cannot have"),
    ],
)
def test_a_range_that_cannot_be_searched_is_refused(search, phrase):
    with pytest.raises(UserError, match=phrase):
        check_ranges(CompareConfig(search=search), [candidate()])
        space(seeded(GaneaHead, 1.0, 1.0), **search)


def test_a_whole_networks_scale_is_centred_on_its_recipes_temperature():
    own = space(seeded(HNNPPHead), {"model.network": "poincare", "model.temperature": 0.25})
    assert at(own, 0.5)["model.temperature"] == 0.25


TREE = Taxonomy(tuple(("root", f"group{label // 3}", f"class{label}") for label in range(9)))


@pytest.mark.parametrize("width", [16, 256])
def test_fixed_prototypes_can_be_as_confident_as_a_trained_linear_head(width):
    """By the triangle inequality, a class leads by at most the distance to its sibling: two edges of 1."""
    for head in (prototype_euclidean(width, TREE, False), prototype_hnn(width, TREE, Curvature(0.3), False)):
        trial = at(space(head), 0.5)
        assert trial["scale"] == 1
        assert 2 / trial["model.temperature"] == pytest.approx(CONFIDENT_MARGIN, rel=0.2)


def test_what_all_the_logits_share_is_no_part_of_the_gain():
    class Shifted(LinearHead):
        def forward(self, features):
            return super().forward(features) + 30 * features[:, :1]

    assert logit_gain(seeded(Shifted), 1.0, 1.0) == 1
