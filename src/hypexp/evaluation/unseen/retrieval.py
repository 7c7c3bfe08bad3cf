"""Recall@K and MAP@R, where each image queries all the others. A tie goes against the query."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from hypexp.checks import require
from hypexp.config.unseen import RANKS, RetrievalSettings
from hypexp.console import progress_bar
from hypexp.data.draws import sorted_by_class
from hypexp.evaluation.groups import group_numbers
from hypexp.evaluation.unseen.embedded import Embedded, clusters_per_class
from hypexp.evaluation.unseen.tally import Tally

DISTANCES_AT_ONCE = 2**24


def usable_queries(labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Mark the images that have another of their class to find, or refuse a set that has none."""
    usable = (clusters_per_class(labels, clusters) > 1)[labels]
    require(
        usable.any() and labels.min() < labels.max(),
        "Retrieval needs two classes, and one with two different images or groups. "
        "Name other images with retrieval.path=PATH",
    )
    return usable


def retrieval(embedded: Embedded) -> tuple[dict[str, float], dict[str, Tally]]:
    """Return the results, and each one's tally."""
    gallery, threads = _Gallery(embedded), torch.get_num_threads()
    queries = np.flatnonzero(usable_queries(gallery.labels, gallery.clusters))
    at_once, found = max(1, DISTANCES_AT_ONCE // len(gallery.labels)), []
    with ThreadPoolExecutor(threads) as pool, progress_bar() as bar:
        for block in bar.track(
            np.split(queries, range(at_once, len(queries), at_once)), description="Retrieving"
        ):
            rows = embedded.metric.remoteness(gallery.points[block], gallery.points).numpy()
            for part in pool.map(
                gallery.judge, np.array_split(block, threads), np.array_split(rows, threads)
            ):
                found += part
    first_hits, precisions, rivals = map(np.array, zip(*found, strict=True))
    scores = dict(
        zip(RetrievalSettings().keys, [*(first_hits <= rank for rank in RANKS), precisions], strict=True)
    )
    labels = gallery.labels
    tallies = {
        key: Tally.of(labels.max() + 1, labels[queries], labels[rivals], each) for key, each in scores.items()
    }
    return {key: tally.percent for key, tally in tallies.items()}, tallies


class _Judged(NamedTuple):
    """A query's results, each with and without the class of its nearest wrong image."""

    first_hit: np.ndarray  # its rank
    average_precision: np.ndarray
    rival: int  # that image


class _Gallery:
    """The images in the order of their classes, so that a query's hits are one slice of its row."""

    def __init__(self, embedded: Embedded) -> None:
        order = np.argsort(embedded.labels, kind="stable")
        self.points, self.labels = embedded.points[order], embedded.labels[order]
        self.clusters = group_numbers(embedded.clusters[order])
        by_cluster, starts, _ = sorted_by_class(self.clusters)
        self.members = np.split(by_cluster, starts[1:])
        self.starts, self.ends = (self.labels.searchsorted(self.labels, side) for side in ("left", "right"))

    def judge(self, queries: np.ndarray, rows: np.ndarray) -> list[_Judged]:
        return [self._judge(query, row) for query, row in zip(queries, rows, strict=True)]

    def _judge(self, query: int, row: np.ndarray) -> _Judged:
        row[self.members[self.clusters[query]]] = np.inf
        hits = self._take_class(query, row)
        rival = int(row.argmin())
        rivals = self._take_class(rival, row)
        # Only the nearest wrong images can come before a hit that still counts.
        depth = min(max(len(hits), *RANKS), len(row))
        row.partition(depth - 1)
        found = np.arange(1, len(hits) + 1)
        unrivalled = found + np.sort(row[:depth]).searchsorted(hits, "right")
        ranks = np.stack([unrivalled + rivals.searchsorted(hits, "right"), unrivalled])
        return _Judged(ranks[:, 0].copy(), (found / ranks * (ranks <= len(hits))).mean(1), rival)

    def _take_class(self, image: int, row: np.ndarray) -> np.ndarray:
        """Remove an image's class from the row, and return its values in order."""
        values = row[self.starts[image] : self.ends[image]]
        taken = np.sort(values[values < np.inf])
        values[:] = np.inf
        return taken
