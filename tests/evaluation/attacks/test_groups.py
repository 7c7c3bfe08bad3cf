"""An attack's intervals and its audit, where the test images come in groups."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import ConcatDataset, Subset, TensorDataset

import hypexp
from hypexp.errors import UserError
from hypexp.evaluation.attacks.robustness import confidence_interval
from tests.evaluation.attacks.toys import evaluate, linear_setup, with_gradient
from tests.report.test_groups import SIZES, groups_of_sizes


@pytest.mark.parametrize("right", [0, 1, 7, 12])
@pytest.mark.parametrize("copies", [1, 60])
def test_copies_give_scipys_interval_for_the_originals(right, copies):
    flags = torch.arange(12) < right
    grouped = confidence_interval(flags.repeat(copies), np.tile(np.arange(12), copies))
    assert grouped == pytest.approx(confidence_interval(flags))


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(("truth", "alike"), [(0.5, 0.8), (0.7, 0.1), (0.9, 0.5)])
def test_the_interval_holds_the_truth(sizes, truth, alike):
    random, groups = np.random.default_rng(0), groups_of_sizes(sizes)
    concentration = 1 / alike - 1
    covered = []
    for _ in range(400):
        chances = random.beta(truth * concentration, (1 - truth) * concentration, groups.max() + 1)
        low, high = confidence_interval(torch.tensor(random.random(len(groups)) < chances[groups]), groups)
        covered.append(low <= 100 * truth <= high)
    assert np.mean(covered) > 0.93


def test_groups_whose_images_are_independent_cost_little():
    flags = torch.tensor(np.random.default_rng(0).random(4000) < 0.7)
    grouped, plain = (np.ptp(confidence_interval(flags, each)) for each in (np.arange(4000) // 10, None))
    assert plain <= grouped < 1.15 * plain


def test_the_audit_needs_thirty_groups_to_clear_a_model():
    setup = linear_setup()
    assert evaluate(setup, 0.01, audit=True).audit.verdict == "clear"
    audit = evaluate(replace(setup, groups=np.arange(48) // 4), 0.01, audit=True).audit
    assert audit.verdict == "inconclusive"
    assert "30 groups with a correctly classified image, and had 12" in audit.explanation


@pytest.mark.parametrize("count", [1, 12])
def test_masking_shows_however_few_the_groups(count):
    setup = linear_setup(groups=np.arange(48) % count)
    masked = replace(setup, model=nn.Sequential(with_gradient(torch.zeros_like), setup.model))
    assert evaluate(masked, 0.1).audit.verdict == "masked"


def test_evaluate_follows_groups_through_subsets_and_a_limit():
    setup = linear_setup()
    labels = setup.images.labels.clone()
    labels[:24] = (labels[:24] + 1) % 3
    dataset = TensorDataset(setup.images.pixels, labels)
    plain = TensorDataset(*dataset.tensors)
    dataset.groups = np.arange(48) // 8
    both = ConcatDataset([Subset(dataset, range(8, 24)), Subset(dataset, range(24, 40))])
    results = hypexp.evaluate(setup.model, both, attack="fgsm", eps=0.001)
    assert results["data/test_groups"] == 4
    interval = results["attack/clean_top1_low"], results["attack/clean_top1_high"]
    assert interval == pytest.approx(confidence_interval(torch.arange(4) < 2))
    limited = hypexp.evaluate(setup.model, both, attack="fgsm", eps=0.001, settings={"attack.limit": 20})
    assert limited["attack/clean_top1_high"] - limited["attack/clean_top1_low"] > 65
    with pytest.raises(UserError, match="Only some"):
        hypexp.evaluate(setup.model, ConcatDataset([dataset, plain]))
