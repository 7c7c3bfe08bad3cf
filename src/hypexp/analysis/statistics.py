"""Means over seeds, and an interval for a difference that allows for the seeds and for the test images.

All seeds are tested on the same images, so their spread says nothing of the luck in those images, and more
seeds do not average it away. That share is read from what the seeds have in common, image by image.
Where the images come in groups, a group takes the place of an image throughout.

Under cross-validation each seed tests every image once, and the folds' spread shows the luck in training.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Literal, NamedTuple

import numpy as np

from hypexp.evaluation.groups import degrees_of_freedom

CONFIDENCE = 0.95
MOST_SEEDS = 1000
# The most by which a forecast multiplies the test images, and the steps in which it does.
MOST_GROWTH, GROWTH_STEP = 1000, 1.05
# The chance of a false verdict that each of two evenly spaced looks may have, for both to have 5% (Pocock).
POCOCK = 0.0294

Verdict = Literal["better", "worse", "equivalent", "undecided"]


@dataclass(frozen=True)
class Estimate:
    mean: float
    deviation: float | None = None


@dataclass(frozen=True)
class Difference:
    value: float
    interval: tuple[float, float] | None = None
    # Two bounds that each hold by itself at the interval's confidence. Equivalence needs no more.
    bounds: tuple[float, float] | None = field(default=None, compare=False)


class Sample(NamedTuple):
    """One model's result under each seed."""

    values: np.ndarray  # (seeds,)
    # (seeds, images): how far each image moves the result from what an average image would give.
    # A row's sum of squares is the result's variance over test sets.
    influence: np.ndarray | None = None
    step: float = 0.0  # what one image is worth, where the result counts images
    groups: float = 0.0  # their effective number, if `influence` and `step` are those of groups
    folds: np.ndarray | None = None  # (seeds, folds), under cross-validation
    redrawn: bool = False  # whether each seed has folds and searches of its own


class _Spread(NamedTuple):
    seeds: int
    variance: float  # of one seed's result, as the seeds show it
    least: float  # the part of it that is due to single images changing sides, which is well measured


class _Folds(NamedTuple):
    seeds: int
    folds: int
    noise: float  # the part of one seed's variance over images that other seeds average away
    excess: float  # by how much the variance that the folds show exceeds the images'; it may be negative
    redrawn: bool


@dataclass(frozen=True)
class Contrast:
    """A difference of two means, with the variances that make it uncertain."""

    value: float
    spreads: tuple[_Spread, ...]  # one if the seeds are paired, one for each side if not, and none with folds
    image_variance: float = 0.0
    images: int = 0  # 0 if their share is unknown
    groups: float = 0.0  # their effective number, if the variance is over groups of images
    unseen: float = 0.0  # the variance of two imagined images, of which each side wins one
    folds: _Folds | None = None

    @property
    def seeds(self) -> int:
        return self.folds.seeds if self.folds else min((spread.seeds for spread in self.spreads), default=1)

    @property
    def has_spread(self) -> bool:
        """Whether several runs show the luck in training, without which there is no interval."""
        return bool(self.spreads or self.folds)

    def difference(self, confidence: float = CONFIDENCE, seeds: int = 0, growth: float = 1) -> Difference:
        """Return the difference with its interval.

        Given `seeds`, or a factor of `growth` in the test images, forecast the interval for those.
        """
        if not self.has_spread:
            return Difference(self.value)
        squared = self._over_folds if self.folds else self._over_seeds
        half, bound = (
            math.sqrt(squared(level, seeds, growth)) for level in ((1 + confidence) / 2, confidence)
        )
        if not half:  # An interval of no width would claim certainty.
            return Difference(self.value)
        value = self.value
        return Difference(value, (value - half, value + half), (value - bound, value + bound))

    def more_seeds(self, confidence: float, margin: float) -> int | None:
        """Return how many more seeds would decide if the estimates held, or None if no number would."""
        counts = range(self.seeds, MOST_SEEDS + 1)
        more = bisect_left(counts, True, key=lambda seeds: self._decides(confidence, margin, seeds=seeds))
        return more if more < len(counts) else None

    def more_images(self, confidence: float, margin: float) -> int | None:
        """Return about how many more test images or groups would decide, or None if no number would."""
        growths = GROWTH_STEP ** np.arange(1, math.log(MOST_GROWTH, GROWTH_STEP))
        first = bisect_left(
            growths, True, key=lambda growth: self._decides(confidence, margin, growth=growth)
        )
        if not self.images or first == len(growths):
            return None
        return math.ceil(float(f"{self.images * (growths[first] - 1):.2g}"))

    def _decides(self, confidence: float, margin: float, seeds: int = 0, growth: float = 1) -> bool:
        return verdict(self.difference(confidence, seeds, growth), 1, margin) != "undecided"

    def _over_images(self, level: float, variance: float, growth: float) -> float:
        degrees = degrees_of_freedom(growth * (self.groups or self.images))
        return _t(degrees, level) ** 2 * (variance / growth + self.unseen / growth**2)

    def _over_seeds(self, level: float, seeds: int, growth: float) -> float:
        """Return the squared half-width, in which each variance has its own t quantile (Banerjee's interval).

        With a handful of seeds, Welch's pooled degrees of freedom cover too rarely: they soar whenever the
        seeds agree by chance.
        """
        square = self._over_images(level, self.image_variance, growth)
        for spread in self.spreads:
            count, least = max(seeds, spread.seeds), spread.least / growth
            measured = _t(count - 1, level) ** 2 * (spread.variance - spread.least + least)
            square += max(measured, _t(math.inf, level) ** 2 * least) / count
        return square

    def _over_folds(self, level: float, seeds: int, growth: float) -> float:
        """Return the squared half-width of the wider of two intervals: that over images, and that over folds.

        The first alone (Bayle et al., 2020) misses erratic training, and the second rests on few values.
        """
        folds = self.folds
        assert folds
        seeds = max(seeds, folds.seeds)
        variance = max(0.0, self.image_variance - folds.noise / folds.seeds + folds.noise / seeds)
        draws = seeds if folds.redrawn else 1
        by_folds = _t(draws * (folds.folds - 1), level) ** 2 * (variance + folds.excess / draws) / growth
        return max(self._over_images(level, variance, growth), by_folds)


def _t(degrees: float, level: float) -> float:
    from scipy.special import stdtrit  # One run's report does without SciPy's import.

    return float(stdtrit(degrees, level))


def estimate(values: Sequence[float]) -> Estimate:
    """Return the mean and the sample standard deviation. A single value has no deviation."""
    return Estimate(fmean(values), stdev(values) if len(values) > 1 else None)


def contrast(first: Sample, second: Sample, paired: bool) -> Contrast:
    """Return first − second. Paired samples have the same seeds in the same order."""
    value = float(first.values.mean() - second.values.mean())
    ours, theirs = first.influence, second.influence
    if ours is None or theirs is None or ours.shape[1] != theirs.shape[1] or ours.shape[1] < 2:
        ours, theirs = np.zeros((len(first.values), 0)), np.zeros((len(second.values), 0))
    images, groups = ours.shape[1], min(first.groups, second.groups)
    # Bonett and Price add an imagined image won by each side, since it proves little if no image differed.
    unseen = 2 * max(first.step, second.step) ** 2 if images else 0.0
    # Among groups, the jackknife has allowed for their small number.
    correction = images / (images - 1) if images and not groups else 1.0

    if first.folds is not None and second.folds is not None:
        gaps = correction**0.5 * (ours - theirs)
        folds = _spread_of_folds(first.folds - second.folds, gaps, first.redrawn)
        return Contrast(value, (), float(np.square(gaps.mean(0)).sum()), images, groups, unseen, folds)
    if min(len(first.values), len(second.values)) < 2:
        return Contrast(value, ())
    if paired:
        sides = [(first.values - second.values, ours - theirs)]
    else:
        sides = [(first.values, ours), (second.values, theirs)]
    spreads = tuple(
        _Spread(len(values), float(values.var(ddof=1)), float(influence.var(axis=0, ddof=1).sum()))
        for values, influence in sides
    )
    # What is left of the mean over seeds once their own noise, counted above, is taken out.
    shared = np.square(ours.mean(0) - theirs.mean(0)).sum() - sum(each.least / each.seeds for each in spreads)
    return Contrast(value, spreads, correction * max(0.0, float(shared)), images, groups, unseen)


def _spread_of_folds(by_fold: np.ndarray, by_image: np.ndarray, redrawn: bool) -> _Folds:
    """Compare the variance of the folds' differences with what their images explain. Rows are seeds."""
    seeds, count = by_fold.shape
    noise = float(by_image.var(axis=0, ddof=1).sum()) if seeds > 1 else 0.0
    if not redrawn:  # The seeds share each fold's training images and search, whose luck they cannot show.
        by_fold, by_image = by_fold.mean(0, keepdims=True), by_image.mean(0, keepdims=True)
    excess = by_fold.var(axis=1, ddof=1) / count - np.square(by_image).sum(1)
    return _Folds(seeds, count, noise, float(excess.mean()), redrawn)


def confidence_of_looks(looks: int) -> float:
    """Return the level that one planned look needs, or each of two, for all to hold at CONFIDENCE."""
    return {1: CONFIDENCE, 2: 1 - POCOCK}[looks]


def simultaneous_confidence(comparisons: int, confidence: float = CONFIDENCE) -> float:
    """Return the level that each interval needs for all to hold together at `confidence` (Bonferroni)."""
    return 1 - (1 - confidence) / max(1, comparisons)


def verdict(difference: Difference, direction: int, margin: float) -> Verdict:
    """Judge a difference by its interval. `direction` is 1 where higher is better, and −1 where lower is."""
    if difference.interval is None:
        return "undecided"
    low, high = sorted(direction * end for end in difference.interval)
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "equivalent" if max(map(abs, difference.bounds or (low, high))) < margin else "undecided"
