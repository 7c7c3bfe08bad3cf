import pytest
import torch

from hypexp.evaluation.severity import tree_columns, tree_results
from tests.trees.trees import PAIRS


def measure(probabilities, labels):
    heights = torch.tensor(PAIRS.heights, dtype=torch.float64)
    columns = tree_columns(torch.tensor(probabilities).log(), torch.tensor(labels), heights)
    return tree_results({key: column.numpy() for key, column in columns.items()}, PAIRS.levels)


def test_crm_gives_the_worked_example():
    """The risks are 1.25, 1.55, 1.08 and 1.12, so C wins where A was likeliest."""
    example = [[0.35, 0.05, 0.32, 0.28]]
    assert [measure(example, [label])["test/crm/tree_distance/top1"] for label in range(4)] == [2, 2, 0, 1]
    results = measure(example, [0])
    assert (results["test/top1"], results["test/mistake_severity"]) == (100, None)
    assert (results["test/crm/top1"], results["test/crm/mistake_severity"]) == (0, 2)


def test_crm_keeps_a_class_that_is_more_likely_than_not():
    assert measure([[0.501, 0, 0.499, 0], [0.501, 0.499, 0, 0]], [0, 0])["test/crm/top1"] == 100


def test_the_distance_at_1_is_the_error_rate_times_the_severity():
    results = measure([[0.4, 0.3, 0.2, 0.1]] * 5, [0, 0, 1, 2, 3])
    assert (results["test/top1"], results["test/level1/top1"]) == (40, 60)
    assert results["test/mistake_severity"] == pytest.approx(5 / 3)
    assert results["test/tree_distance/top1"] == pytest.approx(0.6 * 5 / 3)
    assert results["test/tree_distance/top20"] == 5 / 4  # of all four classes
