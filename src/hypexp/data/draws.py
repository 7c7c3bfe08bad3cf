"""Seeded draws that keep the classes' proportions, and keep each cluster of images together.

Saved runs draw their splits again, so this cannot be left to scikit-learn, whose draws change between
versions. `clusters` numbers the images from 0, and those with one number always go together.
"""

from typing import TypeVar

import numpy as np

from hypexp.data.images.sources import Source

S = TypeVar("S", bound=Source)


def held_out_mask(
    labels: np.ndarray, clusters: np.ndarray, fraction: float, seed: int, barred: np.ndarray | None = None
) -> np.ndarray:
    """Mark a share of each class's clusters. A class that has two or more has some on each side.

    A cluster with a `barred` image is passed over for the next in the draw, as long as there is one.
    """
    classes = _rarest_classes(labels, clusters)
    last = np.zeros(len(classes), bool) if barred is None else np.bincount(clusters, barred) > 0
    places, class_sizes = _places_in_class(classes, seed, last)
    quotas = np.minimum(np.maximum(np.round(fraction * class_sizes), 1), class_sizes - 1)
    return ((places < quotas) & ~last)[clusters]


def fold_numbers(labels: np.ndarray, clusters: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Deal each class's clusters out to the folds, and return each image's fold."""
    classes = _rarest_classes(labels, clusters)
    places, _ = _places_in_class(classes, seed)
    sizes = np.bincount(classes)
    # Each class begins where the last one ended, so that no fold gets all the remainders.
    return ((places + (np.cumsum(sizes) - sizes)[classes]) % folds)[clusters]


def shots_mask(labels: np.ndarray, shots: int, seed: int) -> np.ndarray:
    """Mark so many images of each class. A draw of fewer lies within a draw of more."""
    return _places_in_class(labels, seed)[0] < shots


def limit_mask(labels: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """Mark at most `limit` images (0 means all), from every class if the limit allows."""
    if not 0 < limit < len(labels):
        return np.ones(len(labels), bool)
    places, class_sizes = _places_in_class(labels, seed)
    return np.isin(np.arange(len(labels)), np.argsort(places / class_sizes, kind="stable")[:limit])


def cap(source: S, limit: int, seed: int) -> S:
    """Return the pictures that `limit_mask` marks."""
    kept = limit_mask(source.labels, limit, seed)
    return source if kept.all() else source.take(np.flatnonzero(kept))


def sorted_by_class(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the order that sorts the labels, and where in it each class that occurs starts, and its size."""
    counts = np.unique(labels, return_counts=True)[1]
    return np.argsort(labels, kind="stable"), np.cumsum(counts) - counts, counts


def distinct_draws(sizes: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    """Draw `count` different numbers below each size, on a new last axis. Once all are drawn, they repeat."""
    drawn = np.empty((*sizes.shape, count), np.int64)
    for place in range(count):
        # A rank among the numbers that are left, which moves past each one that is taken.
        number = random.randint(np.maximum(sizes - place, 1))
        for taken in np.moveaxis(np.sort(drawn[..., :place]), -1, 0):
            number += number >= taken
        drawn[..., place] = number
    return np.take_along_axis(drawn, np.arange(count) % sizes[..., None], -1)


def _rarest_classes(labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the class under which each cluster counts: the rarest of its images' classes."""
    if np.array_equal(clusters, np.arange(len(labels))):  # Every image stands alone, as in most sets.
        return labels
    count = labels.max() + 1
    cluster, label = np.divmod(np.unique(clusters * count + labels), count)  # the distinct pairs
    rarest_first = np.lexsort((label, np.bincount(label)[label], cluster))
    return label[rarest_first][np.unique(cluster, return_index=True)[1]]


def _places_in_class(
    labels: np.ndarray, seed: int, last: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's place in a shuffle of its class, and that class's size. `last` ones come last."""
    # Unlike Generator's, RandomState's stream is frozen, so a split survives an upgrade of NumPy.
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    ranks = labels if last is None else 2 * labels + last
    by_class = shuffled[np.argsort(ranks[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    places = np.empty(len(labels), np.int64)
    places[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places, sizes[labels]
