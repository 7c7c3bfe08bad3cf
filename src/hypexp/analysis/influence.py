"""Computes how far each test image moves a run's results, from the tables that the run saved."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from zipfile import is_zipfile

import numpy as np
import pandas as pd

from hypexp.analysis.metrics import get_metric
from hypexp.analysis.ood_scores import read_score_pairs
from hypexp.analysis.records import Run
from hypexp.analysis.statistics import Sample
from hypexp.config.identity import same_content
from hypexp.config.ood import MEAN, SCORES_FILE
from hypexp.config.unseen import evaluation_of
from hypexp.evaluation.calibration import BINS
from hypexp.evaluation.groups import effective_count, group_influence, group_numbers
from hypexp.runs.folder import RunFolder
from hypexp.runs.image_table import IMAGE_TABLE, read_image_table, read_unseen_table

# Results that are the mean of a column over its filled cells. A column named as a result needs no entry.
MEANS = {"test/top1": "correct", "test/loss": "loss", "test/calibrated/loss": "calibrated_loss"}
CONFIDENCES = {"test/ece": "confidence", "test/calibrated/ece": "calibrated_confidence"}
FOLD = "fold"  # the column that says which fold tested an image, in a run that pools several


class Found(NamedTuple):
    influence: np.ndarray  # of the test images or their groups, and then of any OOD images
    size: float  # the number of images or groups that the result rests on
    # For each test image, which of the result's equally weighted means it is in, or −1 for none.
    strata: np.ndarray
    groups: float = 0.0  # their effective number


class Influences:
    """Gives samples of runs' results with each image's influence. It reads each run's table only once.

    Given the number of each test image's group, it gives each group's influence instead.
    """

    def __init__(self, groups: np.ndarray | None = None) -> None:
        self._groups = groups
        self._table = cache(_read_table)
        self._found = cache(self._find)
        self._folds = cache(lambda run: RunFolder(run.path).folds)

    def sample(self, runs: Sequence[Run], metric: str) -> Sample:
        sample = self._by_image(runs, metric)
        if not runs[0].pooling:
            return sample
        by_fold = np.array([[fold.results.get(metric) for fold in self._folds(run)] for run in runs], float)
        # A fold has no severity if it has no mistake, and then says nothing of the spread.
        by_fold = np.where(np.isnan(by_fold), sample.values[:, None], by_fold)
        return sample._replace(folds=by_fold, redrawn=runs[0].pooling["redrawn"])

    def _by_image(self, runs: Sequence[Run], metric: str) -> Sample:
        values = np.array([run.number(metric) for run in runs], dtype=float)
        found = [each for run in runs if (each := self._found(run, metric))]
        if len(found) < len(runs) or len({len(each.influence) for each in found}) > 1:
            return Sample(values)
        if self._groups is not None and not evaluation_of(metric):
            found = [by_group(each, self._groups) for each in found]
        influence = np.stack([each.influence for each in found])
        groups = min(each.groups for each in found)
        if not get_metric(metric).percent:
            return Sample(values, influence, groups=groups)
        return Sample(values, 100 * influence, 100 / min(each.size for each in found), groups)

    def _find(self, run: Run, metric: str) -> Found | None:
        if ood := re.fullmatch(r"ood/([^/]+)/([^/]+)/auroc", metric):
            if not run.pooling:
                return _of_ood(run.path, *ood.groups())
            found = [_of_ood(fold.path, *ood.groups()) for fold in self._folds(run)]
            return (
                _over_folds(list(filter(None, found)), self._table(run)[FOLD].to_numpy())
                if all(found)
                else None
            )
        if evaluation := evaluation_of(metric):
            classes = read_unseen_table(run.path, evaluation)
            return (
                None
                if classes is None or f"{metric}/influence" not in classes
                else of_classes(classes, metric)
            )
        table = self._table(run)
        confidence = CONFIDENCES.get(metric)
        if confidence in table:
            influence = of_ece(table[confidence].to_numpy(float), table["correct"].to_numpy(float))
            return Found(influence, len(table), np.zeros(len(table), int))
        if metric == "test/balanced_top1" and "correct" in table:
            return of_balanced_accuracy(table)
        name = MEANS.get(metric, metric)
        if name in table and table[name].count():
            strata = np.where(table[name].isna(), -1, 0)
            return Found(of_mean(table[name].to_numpy(float)), int(table[name].count()), strata)
        return None


def saved_groups(runs: Sequence[Run], others: Sequence[Run]) -> np.ndarray | None:
    """Return the number of each test image's group, or None if no run saved them.

    Groups belong to the images, so any of the `others` that was tested on the same images can tell them.
    Where runs group the images differently, the fewest groups are the safe choice.
    """
    digest = runs[0].inputs.get("test", "")
    same_images = [run for run in others if same_content(run.inputs.get("test", ""), digest)]
    for candidates in (runs, same_images):
        counted = [run for run in candidates if "data/test_groups" in run.results]
        for run in sorted(counted, key=lambda run: run.results["data/test_groups"]):
            if "group" in (table := _read_table(run)):
                return group_numbers(table["group"].to_numpy(str))
    return None


def by_group(found: Found, groups: np.ndarray) -> Found:
    """Replace the test images' influences with those of their groups."""
    strata, images = found.strata, len(groups)
    summed = group_influence(found.influence[:images], groups, strata)
    weights = np.where(strata < 0, 0, 1 / np.bincount(strata + 1)[strata + 1])
    count = effective_count(groups, weights)
    # Many small groups must not make a result look finer than its images do.
    return Found(np.concatenate([summed, found.influence[images:]]), min(count, found.size), strata, count)


def of_mean(values: np.ndarray) -> np.ndarray:
    """Return each value's influence on their mean. NaN marks an image that does not count."""
    return np.nan_to_num(values - np.nanmean(values)) / np.count_nonzero(~np.isnan(values))


def of_balanced_accuracy(table: pd.DataFrame) -> Found:
    """Return the influences on the mean of the classes' accuracies.

    That mean moves in steps as coarse as if every class were as small as the smallest.
    """
    classes = table["correct"].astype(float).groupby(table["label_index"])
    influence = classes.transform(lambda correct: of_mean(correct.to_numpy())) / classes.ngroups
    size = classes.ngroups * int(classes.size().min())
    return Found(influence.to_numpy(), size, table["label_index"].to_numpy(int))


def of_classes(table: pd.DataFrame, metric: str) -> Found:
    """Return the influences of the classes of few-shot learning or retrieval, with each family as one."""
    families, images = group_numbers(table["family"].to_numpy(str)), table["images"].to_numpy()
    strata = np.zeros(len(table), int)
    influence = group_influence(table[f"{metric}/influence"].to_numpy() / 100, families, strata)
    return Found(influence, images.sum(), strata, effective_count(families, images))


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


def _of_ood(folder: Path, name: str, score: str) -> Found | None:
    """Return the influences of the test images, which all sets share, and then of each set's images."""
    if not is_zipfile(folder / SCORES_FILE):
        return None
    pairs = read_score_pairs(folder / SCORES_FILE).get(score, {})
    chosen = [pairs[each] for each in sorted(pairs) if name in (MEAN, each)]
    if not chosen:
        return None
    tests, sets = zip(*(of_auroc(*pair) for pair in chosen), strict=True)
    influence = np.concatenate([np.sum(tests, axis=0), *sets]) / len(chosen)
    return Found(influence, len(tests[0]), np.zeros(len(tests[0]), int))


def _over_folds(found: Sequence[Found], folds: np.ndarray) -> Found | None:
    """Return the influences on the mean of the folds' AUROCs. The folds share the OOD images."""
    sizes = np.bincount(folds)
    tests = np.zeros(len(folds))
    sets = []
    for fold, (each, size) in enumerate(zip(found, sizes, strict=True)):
        weighted = each.influence * size / len(folds)
        tests[folds == fold] = weighted[:size]
        sets.append(weighted[size:])
    if len(set(map(len, sets))) > 1:
        return None
    return Found(np.concatenate([tests, np.sum(sets, axis=0)]), len(folds), np.zeros(len(folds), int))


def _read_table(run: Run) -> pd.DataFrame:
    return read_image_table(run.path) if (run.path / IMAGE_TABLE).exists() else pd.DataFrame()
