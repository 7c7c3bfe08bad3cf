import pytest
import torch
from torch import nn

from hypexp.config.attack import NORM_TITLES
from tests.evaluation.attacks import toys

EPS = {"linf": 0.15, "l2": 0.6}
MASKS = {
    "saturated": lambda model: nn.Sequential(model, toys.Apply(lambda logits: logits * 1e4)),
    "quantised": lambda model: nn.Sequential(toys.Apply(lambda pixels: (pixels * 255).round() / 255), model),
    "shattered": lambda model: nn.Sequential(toys.Apply(lambda x: x + 0.002 * (5e4 * x).sin()), model),
}


def audit(model, eps, count=128, **settings):
    settings = {"audit": True, "audit_steps": 10, "audit_queries": 200} | settings
    return toys.evaluate(toys.digits_setup(model, count), eps, "fgsm", **settings).audit


@pytest.mark.slow
@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.parametrize("hyperbolic", [False, True])
def test_an_ordinary_model_is_cleared(hyperbolic, norm):
    found = audit(toys.trained(hyperbolic), [0, EPS[norm] / 3, EPS[norm]], norm=norm)
    assert (found.verdict, found.signs, found.unbounded_top1) == ("clear", [], 0)
    assert len(found.top1) == 2
    for top1 in found.top1.values():
        assert top1["reported"] == top1["fgsm"]
        assert top1["worst"] == min(top1.values())


@pytest.mark.parametrize("norm", ["linf", pytest.param("l2", marks=pytest.mark.slow)])
@pytest.mark.parametrize("mask", MASKS)
def test_a_model_built_to_mask_is_found_out(mask, norm):
    found = audit(MASKS[mask](toys.trained()), EPS[norm], norm=norm)
    assert found.verdict == "masked"
    assert all(sign in found.explanation for sign in found.signs)
    assert any("Square" in sign for sign in found.signs)
    assert any("zero gradient" in sign for sign in found.signs) == (mask != "shattered")
    assert any("no limit on eps" in sign for sign in found.signs) or mask == "shattered"
    assert any("targeted" in sign for sign in found.signs) or mask != "saturated"
    (top1,) = found.top1.values()
    assert top1["worst"] < top1["reported"] - 10


def test_a_weak_attack_on_a_sound_model_is_pointed_out():
    found = audit(toys.trained(), 0.15, audit_queries=1)
    top1 = found.top1["0.15"]
    assert found.verdict == "clear"
    assert f"at eps 0.15, from {top1['fgsm']:.1f}% to {top1['worst']:.1f}%" in found.explanation


def test_one_step_beating_many_is_a_sign():
    """This gradient is right at the data, and points the wrong way everywhere else."""

    def mislead(pixels):
        at_the_data = (pixels * 16 % 1 == 0).all()
        return pixels if at_the_data else 2 * pixels.detach() - pixels

    found = audit(nn.Sequential(toys.Apply(mislead), toys.trained()), 0.15, audit_queries=1)
    assert any("one step of FGSM" in sign for sign in found.signs)


@pytest.mark.parametrize(("eps", "count", "cause"), [(0.1, 12, "30 correctly"), (0, 128, "eps above 0")])
def test_too_little_evidence_clears_nothing(eps, count, cause):
    found = audit(toys.trained(), eps, count, audit_queries=5)
    assert found.verdict == "inconclusive"
    assert cause in found.explanation


def test_the_audit_takes_the_first_images_of_the_attack():
    setup = toys.digits_setup(toys.trained(), 200, batch_size=64)
    settings = {"audit": True, "audit_limit": 40, "audit_steps": 2, "audit_queries": 2}
    evaluation = toys.evaluate(setup, [0.1], "fgsm", **settings)
    results = evaluation.results(curve=True)
    assert (results["attack/count"], results["attack/audit/count"]) == (200, 40)
    expected = 100 * int(torch.sum(evaluation.outcome.robust[0][:40])) / 40
    assert results["attack/eps=0.1/audit/fgsm_top1"] == expected
