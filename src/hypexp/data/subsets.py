"""Seeded subsets that keep the classes' proportions."""

from typing import TypeVar

import numpy as np

from hypexp.data.groups import groups_of
from hypexp.data.images.sources import Source

S = TypeVar("S", bound=Source)


def hold_out(source: S, fraction: float, seed: int) -> tuple[S, S]:
    """Return (rest, held out)."""
    return split_by_mask(source, held_out_mask(source, fraction, seed))


def split_by_mask(source: S, held: np.ndarray) -> tuple[S, S]:
    return source.take(np.flatnonzero(~held)), source.take(np.flatnonzero(held))


def held_out_mask(source: Source, fraction: float, seed: int) -> np.ndarray:
    """Mark the images that are held out. Groups go whole, each counted under the rarest of its classes.

    Saved runs draw their split again, so it cannot be left to scikit-learn, whose draws change between
    versions.
    """
    if (groups := groups_of(source)) is None:
        return _held_of_each_class(source.labels, fraction, seed)
    members = np.unique(groups, return_inverse=True)[1]
    classes = source.labels.max() + 1
    group, label = np.divmod(np.unique(members * classes + source.labels), classes)  # the distinct pairs
    rarest_first = np.lexsort((label, np.bincount(label)[label], group))
    rarest = label[rarest_first][np.unique(group, return_index=True)[1]]
    return _held_of_each_class(rarest, fraction, seed)[members]


def cap(source: S, limit: int, seed: int) -> S:
    """Return at most `limit` images (0 means all), from every class if the limit allows."""
    if not 0 < limit < len(source.labels):
        return source
    places, class_sizes = _places_in_class(source.labels, seed)
    return source.take(np.sort(np.argsort(places / class_sizes, kind="stable")[:limit]))


def _held_of_each_class(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Mark a share of each class as held out. A class of two or more has some on each side."""
    places, class_sizes = _places_in_class(labels, seed)
    return places < np.minimum(np.maximum(np.round(fraction * class_sizes), 1), class_sizes - 1)


def _places_in_class(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's place in a shuffle of its class, and that class's size."""
    # Unlike Generator's, RandomState's stream is frozen, so a split survives an upgrade of NumPy.
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    places = np.empty(len(labels), np.int64)
    places[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places, sizes[labels]
