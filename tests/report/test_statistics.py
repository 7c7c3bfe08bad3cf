import pytest

from hypexp.report.statistics import Difference, Estimate, estimate, welch_difference


def test_the_deviation_is_the_samples_and_one_seed_has_none():
    assert estimate([1.0, 2.0, 3.0]) == Estimate(2.0, 1.0)
    assert estimate([5.0]) == Estimate(5.0, None)


@pytest.mark.parametrize(
    ("first", "second", "margin"),
    [
        # Squared errors of 1 and 0.5 give 1.5²/(1 + 0.5²/2) = 2 degrees of freedom: t is 4.3027.
        ([4.0, 6.0], [2 - 1.5**0.5, 2.0, 2 + 1.5**0.5], 4.3027 * 1.5**0.5),
        # One side's ties leave the other's one degree of freedom: t is 12.706.
        ([4.0, 6.0], [2.0, 2.0, 2.0], 12.706),
    ],
)
def test_the_interval_is_welchs_and_not_the_pooled_one(first, second, margin):
    difference = welch_difference(first, second)
    assert (difference.value, *difference.interval) == pytest.approx((3, 3 - margin, 3 + margin), rel=1e-3)


@pytest.mark.parametrize(("first", "second"), [([3.0], [1.0, 1.0]), ([3.0, 3.0], [1.0, 1.0])])
def test_no_interval_without_a_spread(first, second):
    assert welch_difference(first, second) == Difference(2.0, None)
