"""Means over seeds, and an interval for a difference that allows for the seeds and for the test images.

All seeds are tested on the same images, so their spread says nothing of the luck in those images, and more
seeds do not average it away. That share is read from what the seeds have in common, image by image.
Where the images come in groups, a group takes the place of an image throughout.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal, NamedTuple

import numpy as np

from hypexp.evaluation.groups import degrees_of_freedom

CONFIDENCE = 0.95
MOST_SEEDS = 1000

Verdict = Literal["better", "worse", "equivalent", "undecided"]


@dataclass(frozen=True)
class Estimate:
    mean: float
    deviation: float | None = None


@dataclass(frozen=True)
class Difference:
    value: float
    interval: tuple[float, float] | None = None


class Sample(NamedTuple):
    """One model's result under each seed."""

    values: np.ndarray  # (seeds,)
    # (seeds, images): how far each image moves the result from what an average image would give.
    # A row's sum of squares is the result's variance over test sets.
    influence: np.ndarray | None = None
    step: float = 0.0  # what one image is worth, where the result counts images
    groups: float = 0.0  # their effective number, if `influence` and `step` are those of groups


class _Spread(NamedTuple):
    seeds: int
    variance: float  # of one seed's result, as the seeds show it
    least: float  # the part of it that is due to single images changing sides, which is well measured


@dataclass(frozen=True)
class Contrast:
    """A difference of two means, with the variances that make it uncertain."""

    value: float
    spreads: tuple[_Spread, ...]  # one if the seeds are paired, and else one for each side
    image_variance: float = 0.0
    images: int = 0  # 0 if their share is unknown
    groups: float = 0.0  # their effective number, if the variance is over groups of images

    @property
    def seeds(self) -> int:
        return min((spread.seeds for spread in self.spreads), default=1)

    def difference(self, confidence: float = CONFIDENCE, seeds: int | None = None) -> Difference:
        """Return the difference with its interval. Given `seeds`, forecast the interval for that many seeds.

        Each variance is weighted by its own t quantile (Banerjee's interval). With a handful of seeds,
        Welch's pooled degrees of freedom cover too rarely: they soar whenever the seeds agree by chance.
        """
        if not self.spreads:
            return Difference(self.value)
        from scipy.special import ndtri, stdtrit  # One run's report does without SciPy's import.

        level = (1 + confidence) / 2
        degrees = degrees_of_freedom(self.groups or self.images)
        square = stdtrit(degrees, level) ** 2 * self.image_variance if self.images else 0.0
        for spread in self.spreads:
            count = max(seeds or 0, spread.seeds)
            measured = stdtrit(count - 1, level) ** 2 * spread.variance
            square += max(measured, ndtri(level) ** 2 * spread.least) / count
        # An interval of no width would claim certainty.
        half = math.sqrt(square)
        return Difference(self.value, (self.value - half, self.value + half) if half else None)

    def more_seeds(self, confidence: float, margin: float) -> int | None:
        """Return how many more seeds would decide if the estimates held, or None if no number would."""

        def decides(seeds: int) -> bool:
            return verdict(self.difference(confidence, seeds), 1, margin) != "undecided"

        counts = range(self.seeds, MOST_SEEDS + 1)
        more = bisect_left(counts, True, key=decides)
        return more if more < len(counts) else None


def estimate(values: Sequence[float]) -> Estimate:
    """Return the mean and the sample standard deviation. A single value has no deviation."""
    return Estimate(fmean(values), stdev(values) if len(values) > 1 else None)


def contrast(first: Sample, second: Sample, paired: bool) -> Contrast:
    """Return first − second. Paired samples have the same seeds in the same order."""
    value = float(first.values.mean() - second.values.mean())
    if min(len(first.values), len(second.values)) < 2:
        return Contrast(value, ())
    ours, theirs = first.influence, second.influence
    if ours is None or theirs is None or ours.shape[1] != theirs.shape[1] or ours.shape[1] < 2:
        ours, theirs = np.zeros((len(first.values), 0)), np.zeros((len(second.values), 0))
    if paired:
        sides = [(first.values - second.values, ours - theirs)]
    else:
        sides = [(first.values, ours), (second.values, theirs)]
    spreads = tuple(
        _Spread(len(values), float(values.var(ddof=1)), float(influence.var(axis=0, ddof=1).sum()))
        for values, influence in sides
    )
    images = ours.shape[1]
    if not images:
        return Contrast(value, spreads)
    # What is left of the mean over seeds once their own noise, counted above, is taken out.
    shared = np.square(ours.mean(0) - theirs.mean(0)).sum() - sum(each.least / each.seeds for each in spreads)
    # Bonett and Price add an imagined image won by each side, since it proves little if no image differed.
    unseen = 2 * max(first.step, second.step) ** 2
    if groups := min(first.groups, second.groups):  # The jackknife has allowed for their small number.
        return Contrast(value, spreads, max(0.0, float(shared)) + unseen, images, groups)
    return Contrast(value, spreads, max(0.0, float(shared)) * images / (images - 1) + unseen, images)


def simultaneous_confidence(comparisons: int) -> float:
    """Return the level that each interval needs for all to hold together at CONFIDENCE (Bonferroni)."""
    return 1 - (1 - CONFIDENCE) / max(1, comparisons)


def verdict(difference: Difference, direction: int, margin: float) -> Verdict:
    """Judge a difference by its interval. `direction` is 1 where higher is better, and −1 where lower is."""
    if difference.interval is None:
        return "undecided"
    low, high = sorted(direction * end for end in difference.interval)
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "equivalent" if -margin < low and high < margin else "undecided"
