"""Worked examples, and seeded simulations of whole comparisons whose truth is known."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import multivariate_normal, norm, t, ttest_rel
from sklearn.metrics import roc_auc_score

from hypexp.analysis.influence import of_auroc, of_ece
from hypexp.analysis.statistics import (
    Difference,
    Estimate,
    Sample,
    confidence_of_looks,
    contrast,
    estimate,
    simultaneous_confidence,
    verdict,
)
from hypexp.evaluation.calibration import expected_calibration_error

REPEATS = 1000


def test_the_deviation_is_the_samples_and_one_seed_has_none():
    assert estimate([1.0, 2.0, 3.0]) == Estimate(2.0, 1.0)
    assert estimate([5.0]) == Estimate(5.0, None)


def test_without_images_the_interval_is_the_paired_t_interval():
    first, second = np.array([4.0, 6.5, 5.0, 9.0]), np.array([2.0, 3.0, 4.5, 6.0])
    interval = contrast(Sample(first), Sample(second), paired=True).difference().interval
    assert interval == pytest.approx(ttest_rel(first, second).confidence_interval())


def test_unpaired_sides_each_have_their_own_t():
    # Squared errors of 1 and 0.5, with 1 and 2 degrees of freedom.
    first, second = np.array([4.0, 6.0]), 2 + 1.5**0.5 * np.arange(-1, 2)
    half = (12.706**2 + 4.3027**2 * 0.5) ** 0.5
    interval = contrast(Sample(first), Sample(second), paired=False).difference().interval
    assert interval == pytest.approx((3 - half, 3 + half), rel=1e-3)


@pytest.mark.parametrize(("first", "second"), [([3.0], [1.0, 1.0]), ([3.0, 3.0], [1.0, 1.0])])
def test_no_interval_without_a_spread(first, second):
    found = contrast(Sample(np.array(first)), Sample(np.array(second)), paired=False)
    assert found.difference() == Difference(2.0, None)


def accuracy(correct):
    step, means = 100 / correct.shape[1], correct.mean(1)
    return Sample(100 * means, step * (correct - means[:, None]), step)


def test_seeds_that_agree_on_every_image_leave_mcnemars_variance_which_no_seed_removes():
    first, second = np.ones((2, 5, 200), bool)
    first[:, :4], second[:, 4:14] = False, False
    found = contrast(accuracy(first), accuracy(second), paired=True)
    # 10 won, 4 lost and 2 imagined, of 200; t has 199 degrees of freedom.
    half = 1.972 * 100 / 200 * ((14 - 6**2 / 200) * 200 / 199 + 2) ** 0.5
    assert found.difference().interval == pytest.approx((3 - half, 3 + half), rel=1e-3)
    assert found.more_seeds(0.95, 1.0) is None


@pytest.mark.parametrize(("images", "expected"), [(100, "undecided"), (1000, "equivalent")])
def test_identical_predictions_show_equivalence_only_on_enough_images(images, expected):
    same = accuracy(np.ones((3, images), bool))
    assert verdict(contrast(same, same, paired=True).difference(), 1, 1.0) == expected


@pytest.mark.parametrize(
    ("interval", "higher_is_better", "lower_is_better"),
    [
        ((0.5, 3), "better", "worse"),
        ((0.1, 0.5), "better", "worse"),
        ((-0.9, 0.9), "equivalent", "equivalent"),
        ((-0.1, 1.1), "undecided", "undecided"),
        (None, "undecided", "undecided"),
    ],
)
def test_verdicts(interval, higher_is_better, lower_is_better):
    assert [verdict(Difference(0, interval), sign, 1.0) for sign in (1, -1)] == [
        higher_is_better,
        lower_is_better,
    ]


def test_the_seeds_needed_are_the_fewest_that_would_decide():
    # A mean of 1 and a deviation of 1: t(5)/√6 is 1.05, and t(6)/√7 is 0.92.
    found = contrast(Sample(np.array([0.0, 1.0, 2.0])), Sample(np.zeros(3)), paired=True)
    assert found.more_seeds(0.95, 0.1) == 7 - 3


def models(random, levels, seeds, images, taste, luck, noise):
    """An image is right if its model's level, the image's ease and three kinds of chance sum above 0.

    `taste` is a model's liking for an image, whatever the seed; `luck` is a run's, on all images.
    """
    ease = random.normal(size=images)
    spread = np.sqrt(1 + taste**2 + luck**2 + noise**2)
    for level in levels:
        chance = taste * random.normal(size=images) + luck * random.normal(size=(seeds, 1))
        yield accuracy(level * spread + ease + chance + noise * random.normal(size=(seeds, images)) > 0)


# Seeds, images, taste, luck and noise.
WORLDS = {
    "the images dominate": (5, 300, 0.5, 0.0, 0.1),
    "the seeds dominate": (3, 300, 0.0, 0.2, 0.3),
    "both count": (3, 300, 0.4, 0.05, 0.3),
    "two seeds": (2, 200, 0.3, 0.05, 0.3),
    "many seeds": (10, 100, 0.5, 0.1, 0.3),
}


@cache
def simulated(world, levels, paired=True):
    random = np.random.default_rng(0)
    return [contrast(*models(random, levels, *WORLDS[world]), paired) for _ in range(REPEATS)]


@pytest.mark.parametrize("world", WORLDS)
def test_no_difference_is_called_a_win_or_a_loss_at_most_once_in_twenty(world):
    verdicts = Counter(verdict(each.difference(), 1, 1.0) for each in simulated(world, (0.8, 0.8)))
    assert verdicts["better"] + verdicts["worse"] <= 0.05 * REPEATS


@pytest.mark.parametrize(
    ("world", "levels", "paired"),
    [
        ("the images dominate", (1.0, 0.6), True),
        ("both count", (2.5, 2.1), True),
        ("both count", (1.0, 0.6), False),
    ],
)
def test_intervals_cover_the_truth(world, levels, paired):
    truth = 100 * (ndtr(levels[0]) - ndtr(levels[1]))
    intervals = [each.difference().interval for each in simulated(world, levels, paired)]
    assert (
        np.mean([low <= truth <= high for low, high in intervals]) >= 0.945
    )  # 0.95, less the simulation's error


def test_a_real_difference_is_found_even_after_the_correction():
    confidence = simultaneous_confidence(9)
    found = simulated("the images dominate", (1.0, 0.6))
    assert np.mean([verdict(each.difference(confidence), 1, 1.0) == "better" for each in found]) > 0.9


def test_an_interval_over_seeds_alone_would_cry_wolf():
    random = np.random.default_rng(0)
    pairs = (models(random, (0.8, 0.8), *WORLDS["the images dominate"]) for _ in range(100))
    found = (contrast(*(Sample(each.values) for each in pair), paired=True) for pair in pairs)
    assert sum(verdict(each.difference(), 1, 1.0) in ("better", "worse") for each in found) > 30


def test_the_correction_holds_for_a_whole_comparison():
    random, confidence, alarms = np.random.default_rng(0), simultaneous_confidence(5), Counter()
    for _ in range(300):
        base, *others = models(random, [0.8] * 6, *WORLDS["the images dominate"])
        found = [contrast(each, base, paired=True) for each in others]
        for level in (0.95, confidence):
            alarms[level] += any(verdict(each.difference(level), 1, 0) != "undecided" for each in found)
    assert alarms[confidence] <= 0.05 * 300 < alarms[0.95]


def test_the_influence_on_auroc_is_that_of_leaving_an_image_out():
    random = np.random.default_rng(0)
    scores, labels = np.round(random.normal(size=30) + (np.arange(30) < 18), 1), np.arange(30) < 18
    left_out = [roc_auc_score(np.delete(labels, n), np.delete(scores, n)) for n in range(30)]
    expected = (roc_auc_score(labels, scores) - np.array(left_out)) * np.where(labels, 17 / 18, 11 / 12)
    np.testing.assert_allclose(
        np.concatenate(of_auroc(scores[labels], scores[~labels])), expected, atol=1e-12
    )


@pytest.mark.parametrize("overconfidence", [0.0, 0.15])
def test_the_influence_on_ece_does_not_understate_its_spread_over_test_sets(overconfidence):
    random = np.random.default_rng(0)
    confidence = random.uniform(0.4, 1, (400, 500))
    correct = 1.0 * (random.random(confidence.shape) < confidence - overconfidence)
    spread = np.std([*map(expected_calibration_error, confidence, correct)])
    claimed = np.mean([100 * np.linalg.norm(each) for each in map(of_ece, confidence, correct)])
    assert 0.95 * spread < claimed < 1.8 * spread


def test_equivalence_needs_only_the_one_sided_bounds():
    # A mean of 0 and a standard error of 0.4: t(4) is 2.776 for the interval, and 2.132 for each bound.
    gaps = 0.4 * 2**0.5 * np.arange(-2, 3)
    difference = contrast(Sample(gaps), Sample(np.zeros(5)), paired=True).difference()
    assert (difference.interval[1], difference.bounds[1]) == pytest.approx((1.1106, 0.8527), abs=1e-3)
    assert [verdict(difference, 1, margin) for margin in (1.0, 0.8)] == ["equivalent", "undecided"]


@pytest.mark.parametrize("looks", [1, 2])
def test_the_looks_share_five_percent(looks):
    seeds = np.arange(1, looks + 1)
    correlations = np.sqrt(np.minimum.outer(seeds, seeds) / np.maximum.outer(seeds, seeds))
    limits = np.full(looks, norm.ppf((1 + confidence_of_looks(looks)) / 2))
    never_wrong = multivariate_normal(cov=correlations, seed=0).cdf(limits, lower_limit=-limits)
    assert never_wrong == pytest.approx(0.95, abs=3e-4)


def over_folds(correct, redrawn=False):
    by_fold = 100 * correct.reshape(len(correct), 5, -1).mean(2)
    return accuracy(correct)._replace(folds=by_fold, redrawn=redrawn)


def test_folds_give_the_wider_of_the_intervals_over_images_and_over_folds():
    base, steady, erratic = np.zeros((3, 1, 500), bool)
    steady[:, ::10], erratic[:, :50] = True, True
    halves = [
        contrast(over_folds(each), over_folds(base), True).difference().interval[1] - 10
        for each in (steady, erratic)
    ]
    # 50 images are won and 2 imagined. The erratic model's folds gain 50, 0, 0, 0 and 0 points.
    by_images = t.ppf(0.975, 499) * 0.2 * (45 * 500 / 499 + 2) ** 0.5
    assert halves == pytest.approx([by_images, t.ppf(0.975, 4) * 10])


@pytest.mark.parametrize("redrawn", [False, True])
def test_repeating_the_same_answers_does_not_count_an_image_twice(redrawn):
    won, base = np.arange(500) % 10 == 0, np.zeros(500, bool)
    once, thrice = (
        contrast(*(over_folds(np.tile(each, (seeds, 1)), redrawn) for each in (won, base)), True)
        for seeds in (1, 3)
    )
    assert thrice.difference().interval == pytest.approx(once.difference().interval)


def test_the_images_needed_would_decide_and_far_fewer_would_not():
    def found(copies):
        ours, theirs = np.zeros((2, 1, 5, 100), bool)
        ours[..., :5], theirs[..., 5:9] = True, True
        return contrast(*(over_folds(np.tile(each, copies).reshape(1, -1)) for each in (ours, theirs)), True)

    copies = 1 + found(1).more_images(0.95, 0.5) / 500
    outcomes = [verdict(found(count).difference(), 1, 0.5) for count in (int(copies) - 1, int(copies) + 1)]
    assert outcomes == ["undecided", "better"]


@pytest.mark.parametrize("luck", [0.0, 0.15])
def test_folds_call_no_difference_a_win_at_most_once_in_twenty_however_erratic_the_training(luck):
    random = np.random.default_rng(0)

    def model(ease):
        runs = np.repeat(luck * random.normal(size=(2, 5)), 200, axis=1)
        taste = 0.3 * random.normal(size=1000)
        return over_folds(1 + ease + taste + runs + 0.2 * random.normal(size=(2, 1000)) > 0)

    eases = random.normal(size=(REPEATS, 1000))
    verdicts = Counter(
        verdict(contrast(model(each), model(each), True).difference(), 1, 1.0) for each in eases
    )
    assert verdicts["better"] + verdicts["worse"] <= 0.05 * REPEATS
