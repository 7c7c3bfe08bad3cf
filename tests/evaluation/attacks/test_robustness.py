import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from hypexp.config.attack import NORM_TITLES
from hypexp.errors import UserError
from hypexp.evaluation.attacks.plans import AttackPlan
from hypexp.evaluation.attacks.robustness import confidence_interval, run_plans
from hypexp.evaluation.attacks.target import Budget
from tests.evaluation.attacks import toys

QUICK = {"steps": 2, "queries": 3}


@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.parametrize("name", toys.ATTACKS)
def test_eps_0_changes_nothing(name, norm):
    outcome = toys.evaluate(toys.digits_setup(toys.trained()), 0, name, norm=norm).outcome
    assert torch.equal(outcome.examples.adversarial, outcome.examples.clean)
    assert torch.equal(outcome.robust[0], outcome.correct)
    assert 0 < outcome.correct.sum() < len(outcome.correct)


@pytest.mark.parametrize("name", toys.ATTACKS)
def test_an_attack_repeats_and_leaves_no_trace(name):
    model = toys.trained(norm=True).train()
    before = copy.deepcopy(model.state_dict())
    found = []
    for global_seed in (1, 2):
        generator_state = torch.manual_seed(global_seed).get_state()
        found.append(toys.evaluate(toys.digits_setup(model, 10), 0.05, name, **QUICK).outcome.examples)
        assert torch.equal(torch.get_rng_state(), generator_state)
    assert torch.equal(found[0].adversarial, found[1].adversarial)
    assert all(module.training for module in model.modules())
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_point_of_a_curve_equals_that_eps_alone():
    setup = toys.digits_setup(toys.trained(), batch_size=50)
    curve = toys.evaluate(setup, [0.02, "20/255", 0.3], steps=1).results(curve=True)
    alone = toys.evaluate(setup, "20/255", steps=1).results(curve=False)
    for leaf in ("eps", "robust_top1", "robust_top1_low", "robust_top1_high"):
        assert curve[f"attack/eps=20/255/{leaf}"] == alone[f"attack/{leaf}"]
    assert (
        curve["attack/eps=0.02/robust_top1"]
        > alone["attack/robust_top1"]
        > curve["attack/eps=0.3/robust_top1"]
    )


def test_restarts_keep_the_worst_case():
    setup = toys.digits_setup(toys.trained())
    once, often = (toys.survivors(setup, 0.2, steps=1, step_size=0.2, restarts=count) for count in (1, 8))
    assert not (often & ~once).any()
    assert often.sum() < once.sum()


def test_a_subset_is_seeded_and_streamed():
    setup = replace(toys.linear_setup(count=100, batch_size=16), count=40)
    assert len(set(setup.order().tolist())) == 40
    assert not torch.equal(setup.order(), replace(setup, seed=1).order())
    assert toys.evaluate(setup, 0.01, "fgsm", worst_case=False).results(curve=False)["attack/count"] == 40
    assert setup.images.given == [16, 16, 8]


@pytest.mark.parametrize("batch_size", [1, 3, 64])
def test_examples_show_what_the_model_predicted(batch_size):
    model = toys.trained()
    examples = toys.evaluate(
        toys.digits_setup(model, 12, batch_size=batch_size), 0.2, "fgsm"
    ).outcome.examples
    assert len(examples.labels) == 10
    assert torch.equal(model(examples.clean).argmax(1), examples.clean_predictions)
    assert torch.equal(model(examples.adversarial).argmax(1), examples.adversarial_predictions)


@pytest.mark.parametrize("name", toys.ATTACKS)
def test_a_batch_of_one_image(name):
    setup = toys.linear_setup(count=1)
    eps = float(toys.distance_to_a_mistake(setup, "linf")) / 2
    assert toys.survivors(setup, eps, name, **QUICK).tolist() == [True]


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", toys.ATTACKS)
def test_a_non_finite_gradient_is_an_error(name, bad):
    model = nn.Sequential(toys.with_gradient(lambda gradient: gradient * bad), toys.trained())
    with pytest.raises(UserError, match="non-finite"):
        toys.evaluate(toys.digits_setup(model, 4), 0.1, name)


@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.parametrize("name", ["pgd", "apgd", "autoattack"])
def test_a_gradient_that_turns_nan_midway_is_an_error(name, norm):
    """L∞ steps take its sign, which is 0, so the images alone would not show it."""
    calls = iter(range(1000))
    spoil = toys.with_gradient(lambda gradient: gradient * (torch.nan if next(calls) == 2 else 1))
    with pytest.raises(UserError, match="non-finite"):
        toys.evaluate(toys.digits_setup(nn.Sequential(spoil, toys.trained()), 4), 0.1, name, norm=norm)


@pytest.mark.parametrize("name", ["fgsm", "square"])
def test_logits_that_are_nan_away_from_the_data_are_an_error(name):
    off_the_grid = toys.Apply(lambda pixels: pixels + torch.where(pixels * 16 % 1 == 0, 0, torch.nan))
    with pytest.raises(UserError, match="non-finite"):
        toys.evaluate(toys.digits_setup(nn.Sequential(off_the_grid, toys.trained()), 4), 0.1, name)


@pytest.mark.parametrize(
    ("budget", "shift"),
    [
        (Budget("linf", 0.1), 0.1001),
        (Budget("l2", 0.1), 0.0201),
        (Budget("linf", 1), 0.8),
        (Budget("l2", 9), -0.8),
    ],
)
def test_an_attack_that_breaks_its_limits_is_caught(budget, shift):
    with pytest.raises(RuntimeError, match="outside"):
        run_plans(
            toys.linear_setup(), [AttackPlan(budget, [lambda model, pixels, labels, budget: pixels + shift])]
        )


def test_zero_gradients_are_counted_for_each_image():
    setup = toys.linear_setup(count=48)
    setup.model.append(toys.with_gradient(lambda gradient: gradient * (torch.arange(48) >= 12)[:, None]))
    assert toys.evaluate(setup, 0, "fgsm").results(curve=False)["attack/zero_gradient_percent"] == 25


@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.slow
def test_autoattack_sees_through_saturated_logits(norm):
    setup = toys.linear_setup(4)
    distances = toys.distance_to_a_mistake(setup, norm)
    eps = float(distances.quantile(0.5))
    setup.model.append(toys.Apply(lambda logits: logits * 1e6))
    assert toys.survivors(setup, eps, "fgsm", norm=norm).all()
    assert torch.equal(toys.survivors(setup, eps, "autoattack", norm=norm), distances > eps)


@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.parametrize("scale", [0, 1e-41, 1e-25])
def test_a_vanished_gradient_is_not_taken_for_a_non_finite_one(scale, norm):
    model = nn.Sequential(toys.with_gradient(lambda gradient: gradient * scale), toys.trained())
    assert toys.survivors(toys.digits_setup(model, 8), 1e-3, "autoattack", norm=norm, **QUICK).any()


def test_the_interval_is_wilsons():
    for right, count in ((81, 263), (0, 20), (20, 20)):
        z, share = 1.959963985, right / count
        centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
        half = z * (share * (1 - share) / count + z**2 / (4 * count**2)) ** 0.5 / (1 + z**2 / count)
        expected = 100 * (centre - half), 100 * (centre + half)
        assert confidence_interval(torch.arange(count) < right) == pytest.approx(expected, abs=1e-6)
