import numpy as np
import pytest
from sklearn import metrics

from hypexp.evaluation.ood.metrics import ood_positive_metrics, protocol_metrics


def every_metric(in_distribution, ood):
    return protocol_metrics(in_distribution, ood) | ood_positive_metrics(in_distribution, ood)


def overlapping(decimals=12):
    random = np.random.default_rng(0)
    return random.normal(1, 1, 1000).round(decimals), random.normal(0, 1, 200).round(decimals)


def test_the_worked_example():
    found = every_metric(np.arange(1.0, 21), np.array([-1, 0, 0.5, 10.5]))
    assert found == pytest.approx(
        {
            "auroc": 87.5,
            "fpr95": 25,
            "fpr95_ood_positive": 50,
            "aupr": 100 * (10 + sum(k / (k + 1) for k in range(11, 21))) / 20,
            "aupr_ood_positive": 100 * (3 + 4 / 14) / 4,
        }
    )


@pytest.mark.parametrize("decimals", [12, 1, 0])
def test_against_scikit_learn_and_by_counting(decimals):
    in_distribution, ood = overlapping(decimals)
    truth, scores = np.arange(1200) < 1000, np.concatenate([in_distribution, ood])
    assert every_metric(in_distribution, ood) == pytest.approx(
        {
            "auroc": 100 * metrics.roc_auc_score(truth, scores),
            "aupr": 100 * metrics.average_precision_score(truth, scores),
            "aupr_ood_positive": 100 * metrics.average_precision_score(~truth, -scores),
            "fpr95": 100 * np.mean(ood >= np.sort(in_distribution)[-950]),
            "fpr95_ood_positive": 100 * np.mean(in_distribution <= np.sort(ood)[189]),
        }
    )


def test_adding_1000_to_every_score_changes_nothing():
    in_distribution, ood = overlapping()
    assert every_metric(in_distribution + 1000, ood + 1000) == every_metric(in_distribution, ood)


def test_scores_that_all_tie_are_no_better_than_chance():
    assert every_metric(np.ones(100), np.ones(20)) == pytest.approx(
        {"auroc": 50, "fpr95": 100, "fpr95_ood_positive": 100, "aupr": 500 / 6, "aupr_ood_positive": 100 / 6}
    )


def test_a_small_set_does_not_flatter_aupr():
    in_distribution, ood = overlapping()
    few = ood[:20]
    assert protocol_metrics(in_distribution, few) == pytest.approx(
        protocol_metrics(in_distribution, np.tile(few, 10))
    )
