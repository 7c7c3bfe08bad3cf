import pytest
import torch

from hypexp.evaluation.mistakes import MistakeHeights
from hypexp.evaluation.ranking import top_classes
from hypexp.evaluation.severity import tree_results
from hypexp.trees.taxonomy import Taxonomy
from tests.trees.trees import PAIRS


def measure(probabilities, labels):
    columns = MistakeHeights(PAIRS, "cpu").columns(torch.tensor(probabilities).log(), torch.tensor(labels))
    return tree_results({key: column.numpy() for key, column in columns.items()}, PAIRS.levels)


def test_heights_along_the_paths_are_those_of_the_table_of_all_pairs():
    random = torch.Generator().manual_seed(0)
    branches = [torch.randint(3, (label % 5,), generator=random).tolist() for label in range(60)]
    uneven = Taxonomy(tuple(("root", *map(str, path), f"leaf{n}") for n, path in enumerate(branches)))
    mistakes, table = MistakeHeights(uneven, "cpu"), torch.tensor(uneven.heights).double()
    assert torch.equal(mistakes.between(torch.arange(60), torch.arange(60).expand(60, -1)), table)
    probabilities = torch.randn(7, 60, generator=random).double().softmax(1)
    torch.testing.assert_close(mistakes.expected(probabilities), probabilities @ table, rtol=0, atol=1e-14)


@pytest.mark.parametrize("count", [1, 20, 300, 301])
@pytest.mark.parametrize("values", [1, 3, 100, 10**6])
def test_the_top_classes_are_those_of_a_stable_sort(values, count):
    scores = torch.randint(values, (50, 300)).float().log()  # with ties, some at −∞
    expected = scores.argsort(dim=1, descending=True, stable=True)[:, :count]
    assert torch.equal(top_classes(scores, count), expected)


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
