"""Computes how far each test image moves a run's results, from the tables that the run saved."""

import re
from collections.abc import Sequence
from functools import cache
from zipfile import is_zipfile

import numpy as np
import pandas as pd

from hypexp.analysis.metrics import get_metric
from hypexp.analysis.ood_scores import read_score_pairs
from hypexp.analysis.records import Run
from hypexp.analysis.statistics import Sample
from hypexp.config.ood import MEAN, SCORES_FILE
from hypexp.evaluation.calibration import BINS
from hypexp.runs.image_table import IMAGE_TABLE, read_image_table

# Results that are the mean of a column over its filled cells. A column named as a result needs no entry.
MEANS = {"test/top1": "correct", "test/loss": "loss", "test/calibrated/loss": "calibrated_loss"}
CONFIDENCES = {"test/ece": "confidence", "test/calibrated/ece": "calibrated_confidence"}

# The influences, and the number of images that the result rests on.
Found = tuple[np.ndarray, int]


class Influences:
    """Gives samples of runs' results with each image's influence. It reads each run's table only once."""

    def __init__(self) -> None:
        self._table = cache(_read_table)
        self._found = cache(self._find)

    def sample(self, runs: Sequence[Run], metric: str) -> Sample:
        values = np.array([run.number(metric) for run in runs], dtype=float)
        found = [each for run in runs if (each := self._found(run, metric))]
        if len(found) < len(runs) or len({len(influence) for influence, _ in found}) > 1:
            return Sample(values)
        influence = np.stack([influence for influence, _ in found])
        if not get_metric(metric).percent:
            return Sample(values, influence)
        return Sample(values, 100 * influence, 100 / min(count for _, count in found))

    def _find(self, run: Run, metric: str) -> Found | None:
        if ood := re.fullmatch(r"ood/([^/]+)/([^/]+)/auroc", metric):
            return _of_ood(run, *ood.groups())
        table = self._table(run)
        confidence = CONFIDENCES.get(metric)
        if confidence in table:
            return of_ece(table[confidence].to_numpy(float), table["correct"].to_numpy(float)), len(table)
        if metric == "test/balanced_top1" and "correct" in table:
            return of_balanced_accuracy(table)
        name = MEANS.get(metric, metric)
        if name in table and table[name].count():
            return of_mean(table[name].to_numpy(float)), int(table[name].count())
        return None


def of_mean(values: np.ndarray) -> np.ndarray:
    """Return each value's influence on their mean. NaN marks an image that does not count."""
    return np.nan_to_num(values - np.nanmean(values)) / np.count_nonzero(~np.isnan(values))


def of_balanced_accuracy(table: pd.DataFrame) -> Found:
    """Return the influences on the mean of the classes' accuracies.

    That mean moves in steps as coarse as if every class were as small as the smallest.
    """
    classes = table["correct"].astype(float).groupby(table["label_index"])
    influence = classes.transform(lambda correct: of_mean(correct.to_numpy())) / classes.ngroups
    return influence.to_numpy(), classes.ngroups * int(classes.size().min())


def of_ece(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Return the influences on the ECE, which is the mean of the gaps, each with the sign of its bin."""
    bins, gaps = np.ceil(confidence * BINS).astype(int), correct - confidence
    return of_mean(np.sign(np.bincount(bins, gaps))[bins] * gaps)


def of_auroc(test: np.ndarray, ood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the test images' and the OOD images' influences on the AUROC, by DeLong's method.

    The AUROC is the mean, over either side, of the share of the other side that an image is ranked rightly
    against.
    """
    return of_mean(_share_below(test, ood)), of_mean(1 - _share_below(ood, test))


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))


def _of_ood(run: Run, name: str, score: str) -> Found | None:
    """Return the influences of the test images, which all sets share, and then of each set's images."""
    if not is_zipfile(run.path / SCORES_FILE):
        return None
    pairs = read_score_pairs(run.path / SCORES_FILE).get(score, {})
    chosen = [pairs[each] for each in sorted(pairs) if name in (MEAN, each)]
    if not chosen:
        return None
    tests, sets = zip(*(of_auroc(*pair) for pair in chosen), strict=True)
    return np.concatenate([np.sum(tests, axis=0), *sets]) / len(chosen), len(tests[0])


def _read_table(run: Run) -> pd.DataFrame:
    return read_image_table(run.path) if (run.path / IMAGE_TABLE).exists() else pd.DataFrame()
