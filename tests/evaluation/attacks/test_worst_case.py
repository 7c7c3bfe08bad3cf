"""A hidden gradient does not pass for robustness, although nobody asked for the audit."""

import pytest
import torch
from torch import nn

from tests.evaluation.attacks import toys
from tests.report.made_up import attack_results, report_on, write_seeds

MASKS = {
    "saturated": lambda model: nn.Sequential(model, toys.Apply(lambda logits: logits * 1e4)),
    "quantised": lambda model: nn.Sequential(toys.Apply(lambda pixels: (pixels * 255).round() / 255), model),
    "shattered": lambda model: nn.Sequential(toys.Apply(lambda x: x + 0.002 * (5e4 * x).sin()), model),
    "detached": lambda model: nn.Sequential(toys.Apply(torch.Tensor.detach), model),
    "reversed": lambda model: nn.Sequential(toys.with_gradient(torch.neg), model),
}
BRIEF = {"audit_limit": 48, "audit_steps": 10, "audit_queries": 300}


@pytest.mark.parametrize("mask", MASKS)
def test_the_worst_case_of_every_image_is_reported(mask):
    setup = toys.digits_setup(MASKS[mask](toys.trained()), 96)
    evaluation = toys.evaluate(setup, 0.3, "fgsm", **BRIEF)
    results = evaluation.results(curve=False)
    assert (results["attack/audit/verdict"], results["attack/reported"]) == ("masked", "worst_case")
    assert results["attack/count"] == 96
    # The same weights without the mask keep none of these images.
    assert results["attack/robust_top1"] < 10 < results["attack/chosen_top1"]
    column = evaluation.columns(False, len(setup.images))["attack/robust_top1"]
    assert 100 * column[evaluation.indices].mean() == pytest.approx(results["attack/robust_top1"])


@pytest.mark.parametrize("batch_statistics", [False, True])
def test_the_worst_case_of_a_linear_model_is_the_exact_one(batch_statistics):
    setup = toys.linear_setup(count=48, batch_size=16, batch_statistics=batch_statistics)
    settings = {"steps": 1, "step_size": 1e-3, "audit": True, "audit_limit": 16, "audit_queries": 5}
    (robust,) = toys.evaluate(setup, 0.02, "pgd", worst_case=True, **settings).robust.values()
    exact = toys.distance_to_a_mistake(setup, "linf") > 0.02
    assert 0 < exact.sum() < 40
    assert torch.equal(robust, exact)


@pytest.mark.parametrize("name", ["fgsm", "pgd"])
def test_a_sound_model_keeps_the_chosen_attacks_figure_and_needs_no_audit(name):
    evaluation = toys.evaluate(toys.digits_setup(toys.trained()), [0.05, 0.1], name)
    assert evaluation.audit is None
    assert evaluation.results(curve=True)["attack/reported"] == "chosen"
    assert all(map(torch.equal, evaluation.robust.values(), evaluation.outcome.robust))


def test_the_chosen_attacks_own_figure_can_be_asked_for():
    setup = toys.digits_setup(MASKS["quantised"](toys.trained()))
    results = toys.evaluate(setup, 0.3, "fgsm", worst_case=False).results(curve=False)
    assert results["attack/robust_top1"] == results["attack/clean_top1"]


UNAUDITED = {"attack/zero_gradient_percent": 100.0}
WORST_CASE = UNAUDITED | {"attack/reported": "worst_case"}


@pytest.mark.parametrize(
    ("top1", "own", "others", "verdict"),
    [
        (90, UNAUDITED, {}, "undecided"),
        (10, UNAUDITED, {}, "worse"),
        (90, WORST_CASE, {}, "better"),
        (10, WORST_CASE, {}, "undecided"),
        (10, WORST_CASE, {"attack/reported": "worst_case"}, "worse"),
    ],
)
def test_no_verdict_is_owed_to_a_blind_attack_or_to_a_stronger_one(top1, own, others, verdict, tmp_path):
    for model, mean, facts in (("euclidean", 50, others), ("clipped_euclidean", top1, own)):
        results = attack_results({0.1: 0}) | facts
        del results["attack/robust_top1"]
        values = [0.98 * mean, mean, 1.03 * mean]
        write_seeds(tmp_path, values, {"model": model}, "attack/robust_top1", results)
    (finding,) = report_on(tmp_path, margin=0.01).chapters[0].comparison.findings
    assert finding.verdict == verdict
