"""Means over seeds, and the confidence interval of a difference between two of them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    mean: float
    deviation: float | None = None


@dataclass(frozen=True)
class Difference:
    value: float
    interval: tuple[float, float] | None = None


def estimate(values: Sequence[float]) -> Estimate:
    """The mean and the sample standard deviation, which one value does not have."""
    return Estimate(fmean(values), stdev(values) if len(values) > 1 else None)


def welch_difference(first: Sequence[float], second: Sequence[float]) -> Difference:
    """mean(first) − mean(second), with Welch's interval where both sides show how they spread.

    Unpaired, because one seed gives two different networks unrelated weights. Seeds that all tie, as
    they can on a small test set, give no interval: one of zero width would claim certainty.
    """
    value = fmean(first) - fmean(second)
    if min(len(first), len(second)) < 2 or stdev(first) == stdev(second) == 0:
        return Difference(value)
    from scipy.stats import ttest_ind  # It takes a second to import, and one run's report does without.

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about one side's ties
        low, high = ttest_ind(first, second, equal_var=False).confidence_interval(CONFIDENCE)
    return Difference(value, (float(low), float(high)))
