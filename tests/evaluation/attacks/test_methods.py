"""Each attack against a linear model, whose exact robust accuracy has a closed form."""

import pytest
import torch
import torchattacks
from torch import nn

from hypexp.config.attack import NORM_TITLES, AttackSettings
from hypexp.evaluation.attacks.methods.apgd import targeted_loss
from hypexp.evaluation.attacks.methods.autoattack import fab
from hypexp.evaluation.attacks.methods.pgd import ascend, fgsm
from hypexp.evaluation.attacks.methods.square import square
from hypexp.evaluation.attacks.plans import plan_attack
from hypexp.evaluation.attacks.target import Budget
from tests.evaluation.attacks import toys


def halfway(setup, norm):
    """An eps that exactly half of the images survive, in the middle of the gap, and which those are."""
    distances = toys.distance_to_a_mistake(setup, norm)
    eps = float(distances.quantile(0.5))
    assert eps < 0.3
    return eps, distances


@pytest.mark.parametrize("classes", [2, 3, 4, pytest.param(23, marks=pytest.mark.slow)])
@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.parametrize("name", toys.ATTACKS)
def test_an_attack_fools_only_images_that_can_be_fooled(name, norm, classes):
    setup = toys.linear_setup(classes, count=32)
    eps, distances = halfway(setup, norm)
    robust = toys.survivors(setup, eps, name, norm=norm, steps=6, queries=80 if name == "square" else 2)
    assert robust[distances > eps].all()
    assert not robust[distances < eps].all()
    if name == "autoattack" or (name, classes) == ("fgsm", 2):
        assert torch.equal(robust, distances > eps)


@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.parametrize("name", ["pgd", "apgd"])
def test_iterated_attacks_reach_the_optimum_for_two_classes(name, norm):
    setup = toys.linear_setup(2)
    eps, distances = halfway(setup, norm)
    assert torch.equal(toys.survivors(setup, eps, name, norm=norm, steps=40, step_size=0.5), distances > eps)


@pytest.mark.parametrize("norm", NORM_TITLES)
def test_fab_finds_the_nearest_mistake(norm):
    setup = toys.linear_setup(2)
    eps, distances = halfway(setup, norm)
    pixels, labels = setup.images.pixels[setup.order()], setup.images.labels[setup.order()]
    found = fab(setup.model, pixels, labels, Budget(norm, eps), steps=30, rank=0, random_start=False)
    fooled = setup.model(found).argmax(1) != labels
    assert fooled[distances < 0.9 * eps].all()
    assert torch.equal(found[distances > eps], pixels[distances > eps])


@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.parametrize("name", toys.ATTACKS)
def test_images_stay_in_range_and_within_budget(name, norm):
    """The digits hold pixels of exactly 0 and 1."""
    eps = 0.2 if norm == "linf" else 1.0
    examples = toys.evaluate(
        toys.digits_setup(toys.trained(), 10), eps, name, norm=norm, steps=3, queries=5
    ).outcome.examples
    change = (
        (examples.adversarial - examples.clean).flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1)
    )
    assert eps / 2 < change.max() <= eps + 1e-6
    assert 0 <= examples.adversarial.min() <= examples.adversarial.max() <= 1


def test_fgsm_is_one_signed_step_on_the_true_gradient():
    model, (_, test) = toys.trained(), toys.digits()
    pixels = test.pixels.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(model(pixels), test.labels), pixels)
    expected = (test.pixels + 0.1 * gradient.sign()).clamp(0, 1)
    assert torch.equal(fgsm(model, test.pixels, test.labels, Budget("linf", 0.1)), expected)


@pytest.mark.parametrize("eps", [0.001, 0.2])
def test_the_step_of_pgd_follows_eps(eps):
    setup = toys.linear_setup()
    pixels, labels = setup.images.pixels, setup.images.labels
    moved = ascend(
        setup.model, pixels, labels, Budget("linf", eps), steps=1, step_size=0.25, random_start=False
    )
    torch.testing.assert_close((moved - pixels).abs(), torch.full_like(pixels, eps / 4), atol=1e-7, rtol=0)


@pytest.mark.parametrize("name", ["fgsm", "pgd", "apgd"])
def test_l2_steps_do_not_stall_on_a_tiny_gradient(name):
    setup = toys.linear_setup(2)
    eps, _ = halfway(setup, "l2")
    expected = toys.survivors(setup, eps, name, norm="l2")
    setup.model.append(toys.with_gradient(lambda gradient: gradient * 2.0**-70))
    assert torch.equal(toys.survivors(setup, eps, name, norm="l2"), expected)


@pytest.mark.parametrize("norm", NORM_TITLES)
def test_square_takes_any_image_size(norm):
    for size in range(1, 34):
        setup = toys.linear_setup(count=2, size=size, channels=3)
        pixels, labels, budget = setup.images.pixels, setup.images.labels, Budget(norm, 0.01)
        found = square(setup.model, pixels, labels, budget, queries=2, whole_batch=True)
        assert budget.admits(pixels, found).all() and not torch.equal(found, pixels), size


def test_the_targeted_loss_is_the_one_of_the_library():
    logits = torch.randn(6, 7, generator=torch.Generator().manual_seed(0))
    labels, targets = torch.arange(6), torch.arange(6) + 1
    expected = torchattacks.APGDT(nn.Linear(1, 1)).dlr_loss_targeted(logits, labels, targets)
    torch.testing.assert_close(targeted_loss(logits, labels, targets), expected)


@pytest.mark.parametrize(("classes", "targets"), [(2, 1), (3, 2), (10, 9), (1000, 9)])
def test_autoattack_has_its_standard_strength(classes, targets):
    settings = AttackSettings("autoattack")
    attempts = plan_attack(settings, 0.1, classes, batch_statistics=False).attempts
    described = [(each.func.__name__, each.keywords.get("rank")) for each in attempts]
    aimed = [(name, rank) for name in ("apgd", "fab") for rank in range(targets)]
    assert described == [("apgd", None), *aimed, ("square", None)]
    assert {each.keywords["steps"] for each in attempts[:-1]} == {100}
    assert attempts[-1].keywords["queries"] == 5000
    assert settings.title == "AutoAttack"
    assert AttackSettings("autoattack", steps=10).title == "shortened AutoAttack"
