"""Differences between models, where the test images come in groups."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from sklearn.metrics import balanced_accuracy_score

from hypexp.analysis.influence import Found, by_group, of_balanced_accuracy, of_mean
from hypexp.analysis.statistics import Sample, contrast, verdict
from hypexp.runs.image_table import write_image_table
from tests.report.made_up import report_on, write_run

SIZES = {
    "3 groups": [40] * 3,
    "12 of 60": [60] * 12,
    "40 of 20": [20] * 40,
    "unequal": [1, 2, 3, 5, 8, 13, 21, 34, 55, 89],
    "one large": [200] + [5] * 30,
}


def groups_of_sizes(name):
    return np.repeat(np.arange(len(SIZES[name])), SIZES[name])


def accuracy(correct, groups=None):
    found = [Found(of_mean(row), len(row), np.zeros(len(row), int)) for row in correct.astype(float)]
    if groups is not None:
        found = [by_group(each, groups) for each in found]
    influence = 100 * np.stack([each.influence for each in found])
    return Sample(100 * correct.mean(1), influence, 100 / found[0].size, found[0].groups)


def simulated(groups, random, skill=0.0):
    """Three seeds of a model that suits some groups far better than others. Its accuracy is ndtr(skill)."""
    suits = random.normal(size=groups.max() + 1)[groups]
    return skill + 0.9 * suits + 0.19**0.5 * random.normal(size=(3, len(groups))) > 0


def differences(sizes, skill, counted=True):
    random, groups = np.random.default_rng(0), groups_of_sizes(sizes)
    for _ in range(300):
        pair = (accuracy(simulated(groups, random, each), groups if counted else None) for each in (skill, 0))
        yield contrast(*pair, paired=True).difference()


@pytest.mark.parametrize("sizes", SIZES)
def test_equally_good_models_rarely_get_a_verdict(sizes):
    def false_verdicts(counted):
        return np.mean([verdict(each, 1, 1.0) != "undecided" for each in differences(sizes, 0, counted)])

    assert false_verdicts(counted=True) < 0.06
    assert false_verdicts(counted=False) > 0.4


@pytest.mark.parametrize("sizes", SIZES)
def test_the_interval_holds_a_real_difference(sizes):
    truth = 100 * (ndtr(1) - 0.5)
    low, high = np.array([each.interval for each in differences(sizes, 1)]).T
    assert np.mean((low < truth) & (truth < high)) > 0.94
    if sizes == "40 of 20":
        assert np.mean(low > 0) > 0.9


def test_copies_of_the_test_images_change_no_interval():
    first, second = np.random.default_rng(0).random((2, 1, 50)).repeat(3, 1) < 0.8
    originals = contrast(accuracy(first), accuracy(second), paired=True)
    copies = (accuracy(each.repeat(7, 1), np.arange(50).repeat(7)) for each in (first, second))
    assert contrast(*copies, paired=True).difference().interval == pytest.approx(
        originals.difference().interval
    )


def test_the_variance_is_that_of_leaving_out_each_group_in_turn():
    random, groups = np.random.default_rng(0), groups_of_sizes("unequal")
    labels, predictions = random.integers(3, size=(2, len(groups)))
    found = of_balanced_accuracy(pd.DataFrame({"label_index": labels, "correct": labels == predictions}))
    without = [balanced_accuracy_score(labels[groups != n], predictions[groups != n]) for n in range(10)]
    expected = 0.9 * np.square(np.subtract(without, balanced_accuracy_score(labels, predictions))).sum()
    assert np.square(by_group(found, groups).influence).sum() == pytest.approx(expected)


def test_a_group_with_no_attacked_image_does_not_count():
    values = np.array([1, 1, 0, 0, np.nan, np.nan])
    found = by_group(Found(of_mean(values), 4, np.where(np.isnan(values), -1, 0)), np.arange(6) // 2)
    assert found.groups == 2


def write_patients(root, groups=None, settings=None, results=None):
    """Twelve patients of 60 frames, of whom one model gets nine right and the other five."""
    if groups is not None:
        results = {"data/test_groups": len(set(groups)), **(results or {})}
    for model, right in (("euclidean", 5), ("clipped_hnn", 9)):
        correct = np.arange(720) // 60 < right
        for seed in range(3):
            own = {"test/top1": 100 * correct.mean(), **(results or {})}
            folder = write_run(root, own, {"model": model, "seed": seed, **(settings or {})})
            write_image_table(folder, [""] * 720, [], {"correct": correct}, groups)
    return report_on(root).chapters[0]


def test_twelve_patients_are_too_few_where_720_images_would_decide(tmp_path):
    assert "is better than" in write_patients(tmp_path / "images").findings[0]
    chapter = write_patients(tmp_path / "patients", (np.arange(720) // 60).astype(str))
    assert "more test groups would decide" in chapter.findings[0]
    assert "test groups" in chapter.forest.caption
    assert "The test images come in 12 groups." in chapter.notes


def test_one_group_gives_no_interval(tmp_path):
    chapter = write_patients(tmp_path, np.full(720, "p"))
    assert "all of one group" in chapter.findings[0]
    assert chapter.comparison.findings[0].difference.interval is None


@pytest.mark.parametrize(
    ("settings", "results"),
    [({"dataset.group_pattern": "(.+)_"}, {}), ({}, {"data/test_split": "0.2 held out by group"})],
)
def test_groups_that_were_not_saved_give_no_interval(tmp_path, settings, results):
    chapter = write_patients(tmp_path, None, settings, results)
    (finding,) = chapter.comparison.findings
    assert (finding.verdict, finding.difference.interval) == ("undecided", None)
    assert "hypexp eval" in chapter.caveats[-1]


def test_images_that_were_left_out_are_noted_unless_there_are_none(tmp_path):
    notes = write_patients(tmp_path, results={"data/test_left_out": 7, "data/val_left_out": 0}).notes
    (note,) = (note for note in notes if "leave out" in note)
    assert "7 test images" in note
