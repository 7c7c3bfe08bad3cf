import numpy as np
import pandas as pd
import pytest

from hypexp.data.draws import cap, fold_numbers
from hypexp.data.images.sources import ArraySource
from tests.data.helpers import hold_out


def numbered(*class_sizes):
    labels = np.random.RandomState(0).permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    return ArraySource(np.arange(len(labels)), labels)


@pytest.mark.parametrize(
    ("fraction", "expected"), [(0.2, [20, 2, 1, 0]), (0.001, [1, 1, 1, 0]), (0.999, [99, 9, 1, 0])]
)
def test_hold_out_parts_every_class_and_loses_nothing(fraction, expected):
    source = numbered(100, 10, 2, 1)
    rest, held = hold_out(source, fraction, seed=3)
    assert np.bincount(held.labels, minlength=4).tolist() == expected
    assert sorted([*rest.images, *held.images]) == source.images.tolist()
    np.testing.assert_array_equal(source.labels[held.images], held.labels)


def test_a_seed_gives_the_same_split_in_every_release():
    """Saved runs make their held-out test split again. RandomState(0) shuffles to 2 8 4 9 1 6 7 3 0 5."""
    source = ArraySource(np.arange(10), np.repeat([0, 1], 5))
    assert hold_out(source, 0.4, seed=0)[1].images.tolist() == [2, 4, 8, 9]
    assert hold_out(source, 0.4, seed=1)[1].images.tolist() != [2, 4, 8, 9]


@pytest.mark.parametrize(
    ("limit", "expected"), [(3, [1, 1, 1]), (50, [40, 9, 1]), (0, [80, 18, 2]), (999, [80, 18, 2])]
)
def test_cap_keeps_every_class_in_proportion(limit, expected):
    assert np.bincount(cap(numbered(80, 18, 2), limit, seed=0).labels).tolist() == expected


def test_a_smaller_cap_is_part_of_a_larger_one():
    source = numbered(80, 18, 2)
    assert set(cap(source, 10, 0).images) < set(cap(source, 40, 0).images) != set(cap(source, 40, 1).images)


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_clusters_whole_and_share_out_each_class(seed):
    random = np.random.RandomState(seed)
    clusters = random.permutation(np.repeat(np.arange(103), random.randint(1, 4, 103)))
    table = pd.DataFrame({"cluster": clusters, "label": clusters % 7})
    table["fold"] = fold_numbers(table["label"].to_numpy(), clusters, 5, seed)
    assert (table.groupby("cluster")["fold"].nunique() == 1).all()
    each = table.drop_duplicates("cluster")
    counts = pd.crosstab(each["label"], each["fold"])
    assert counts.shape == (7, 5) and np.ptp(counts.to_numpy(), axis=1).max() == np.ptp(counts.sum()) == 1
