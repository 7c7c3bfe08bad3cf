"""Guo et al.'s expected calibration error, and the temperature that they fit."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

BINS = 15
LOG_TEMPERATURE_BOUND = 7
# Logits that are worked on at once, so that the steps between stay in the processor's cache.
VALUES_AT_ONCE = 2**16


class Bins(NamedTuple):
    """(BINS,) each: the images in each bin of confidence, and the sums over them."""

    images: np.ndarray
    confidence: np.ndarray
    correct: np.ndarray


class Temperature(NamedTuple):
    value: float
    bound: str  # "none", or the end of the range that the likelihood is highest at: "lower" or "upper"


def confidence_bins(confidence: ArrayLike, correct: ArrayLike) -> Bins:
    """Sort the images into equal bins of confidence, closed on the right."""
    confidence = np.asarray(confidence, float)
    bins = np.searchsorted(np.arange(1, BINS) / BINS, confidence)
    return Bins(*(np.bincount(bins, each, BINS) for each in (None, confidence, np.asarray(correct, float))))


def expected_calibration_error(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Return the mean gap between confidence and accuracy over the bins, in percent."""
    bins = confidence_bins(confidence, correct)
    return 100 * float(np.abs(bins.correct - bins.confidence).sum() / bins.images.sum())


def row_blocks(rows: int, columns: int) -> list[slice]:
    """Return slices that cut a matrix into blocks of whole rows, each small enough for the cache."""
    step = max(1, VALUES_AT_ONCE // columns)
    return [slice(first, first + step) for first in range(0, rows, step)]


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> Temperature:
    """Return the T under which softmax(logits / T) gives the labels their highest likelihood.

    If all n images are classified rightly, that T is 0, which claims certainty. The T returned then has a
    mean confidence of (n + 1)/(n + 2), which is Laplace's estimate of the accuracy.
    """
    largest = logits.max(1).astype(float)
    label_gaps = logits[np.arange(len(labels)), labels] - largest

    def blocks(log_temperature: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the logits less each image's largest, and the softmax's numerators."""
        for rows in row_blocks(*logits.shape):
            gaps = logits[rows] - largest[rows, None]
            yield gaps, np.exp(gaps * math.exp(-log_temperature))

    @cache  # The ends of the range are asked for several times.
    def slope(log_temperature: float) -> float:
        """Return the loss's derivative by 1/T. The loss is convex in that, so this falls as T rises."""
        expected = [np.einsum("ij,ij->i", odds, gaps) / odds.sum(1) for gaps, odds in blocks(log_temperature)]
        return float((np.concatenate(expected) - label_gaps).mean())

    @cache
    def overconfidence(log_temperature: float) -> float:
        confidence = np.concatenate([1 / odds.sum(1) for _, odds in blocks(log_temperature)]).mean()
        return float(confidence) - (len(labels) + 1) / (len(labels) + 2)

    if slope(-LOG_TEMPERATURE_BOUND) <= 0:
        return Temperature(_root(overconfidence), "lower")
    return Temperature(_root(slope), "upper" if slope(LOG_TEMPERATURE_BOUND) >= 0 else "none")


def _root(falling: Callable[[float], float]) -> float:
    """Return the temperature at whose logarithm a falling function is 0, or the nearest one in the range."""
    from scipy.optimize import brentq  # Only jobs with validation images wait for this import.

    if falling(-LOG_TEMPERATURE_BOUND) <= 0:
        return math.exp(-LOG_TEMPERATURE_BOUND)
    if falling(LOG_TEMPERATURE_BOUND) >= 0:
        return math.exp(LOG_TEMPERATURE_BOUND)
    return math.exp(brentq(falling, -LOG_TEMPERATURE_BOUND, LOG_TEMPERATURE_BOUND, xtol=1e-6))
