"""Attacks and OOD scores under running and batch statistics, for Euclidean and Poincaré norms."""

import copy

import numpy as np
import pytest
import torch

from hypexp.config.attack import AdversarialSettings
from hypexp.evaluation.accuracy import measure_accuracy
from hypexp.evaluation.attacks.training import perturb
from hypexp.evaluation.ood.protocol import compare_apart, compare_mixed, summarise
from hypexp.evaluation.ood.scoring import select
from hypexp.models.backbones.cifar_resnet import CifarResNet
from hypexp.models.classifier import Classifier
from hypexp.models.modes import use_statistics
from hypexp.models.poincare_resnet import PoincareResNet
from hypexp.nn.heads import LinearHead
from tests.evaluation.attacks import toys


@pytest.fixture(scope="module", params=["euclidean", "poincare"])
def model(request):
    torch.manual_seed(0)
    if request.param == "poincare":
        network = PoincareResNet(10, (4, 4, 8), 8, in_channels=1)
    else:
        network = Classifier(CifarResNet(1, (4, 4, 8), 8), LinearHead(8, 10), [0.5], [0.5])
    return toys.fit(network, steps=15)


def test_an_attack_sees_the_statistics_that_were_asked_for(model):
    test, images = toys.digits()[1], {}
    before = copy.deepcopy(model.state_dict())
    for statistics in ("running", "batch"):
        setup = toys.digits_setup(model, len(test), batch_statistics=statistics == "batch")
        with use_statistics(model, statistics):
            evaluation = toys.evaluate(setup, [0, 0.1], "fgsm")
        results = evaluation.results(curve=True)
        clean = measure_accuracy(model, test, "test", 128, statistics, 0, 10)["test/top1"]
        assert results["attack/clean_top1"] == results["attack/eps=0/robust_top1"] == pytest.approx(clean)
        assert results["attack/eps=0.1/robust_top1"] < clean
        images[statistics] = evaluation.outcome.examples.adversarial
    assert not torch.equal(images["running"], images["batch"])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", toys.ATTACKS)
def test_under_batch_statistics_every_pass_sees_a_whole_batch(name):
    network, sizes = toys.trained(norm=True), set()
    network.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
    setup = toys.digits_setup(network, 40, batch_size=32, batch_statistics=True)
    with use_statistics(network, "batch"):
        robust = toys.survivors(setup, 0.1, name, steps=2, queries=30)
    assert sizes == {32}
    assert len(robust) == 40 and 0 < robust.sum() < 40


def test_adversarial_training_moves_no_running_statistic(model):
    learner = copy.deepcopy(model).train()
    adversarial = perturb(learner, *next(toys.digits()[0].batches(8)), AdversarialSettings("pgd", steps=2))
    assert adversarial.isfinite().all()
    assert all(parameter.grad is None for parameter in learner.parameters())
    torch.testing.assert_close(learner.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_only_batch_statistics_make_a_score_depend_on_other_images(model):
    scorer, chosen = toys.scorer(model, 16), [select(toys.digits()[1], 32)]
    for statistics in ("running", "batch"):
        with use_statistics(model, statistics):
            one, other = (scorer.score(chosen, seed, "")[0]["energy"] for seed in (0, 1))
        assert np.allclose(one, other, atol=1e-4) == (statistics == "running")


def test_separate_batches_give_a_set_away_and_mixed_ones_lessen_that():
    """A set of one digit is as familiar as can be. Normalised by itself, it looks like nothing."""
    network, (train, test) = toys.trained(hyperbolic=False, norm=True), toys.digits()
    sets, scorer = [("zeros", toys.TensorImages(train.pixels[train.labels == 0]))], toys.scorer(network)
    with use_statistics(network, "batch"):
        apart, mixed = (
            summarise(compare(scorer, test, sets, 2, 0))["zeros/msp/auroc"]
            for compare in (compare_apart, compare_mixed)
        )
    running = summarise(compare_apart(scorer, test, sets, 2, 0))["zeros/msp/auroc"]
    assert apart > 80 and running < 60
    assert running < mixed < apart - 10
