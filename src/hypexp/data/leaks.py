"""Finds the images that must stay on one side of a split, and those that a model has seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hypexp.data.images.sources import HASH_KINDS, UNREAD
from hypexp.data.interface import History
from hypexp.data.manifest import Manifest


def clusters_of(manifest: Manifest, copies: bool = True, groups: bool = True) -> np.ndarray:
    """Number the images from 0, so that those linked by a group or as copies of each other share a number.

    Without copies, the numbers follow the groups' names or else the rows, which saved runs' draws rely on.
    """
    numbers = np.arange(len(manifest))
    if groups and manifest.has_groups:
        codes = manifest.rows["group"].cat.codes.to_numpy(np.int64)
        numbers = np.unique(np.where(codes >= 0, codes, codes.max() + 1 + numbers), return_inverse=True)[1]
    return (
        with_copies(numbers, [manifest.rows[kind].to_numpy() for kind in HASH_KINDS]) if copies else numbers
    )


def with_copies(numbers: np.ndarray, hashes: Sequence[np.ndarray]) -> np.ndarray:
    """Merge the clusters with these numbers wherever two of their images share a hash of the same kind."""
    links = np.concatenate([_links(kind, numbers) for kind in hashes], axis=1)
    if not links.size:
        return numbers

    from scipy.sparse import coo_array, csgraph  # Most sets have no copies, and are spared this import.

    count = numbers.max() + 1
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)[numbers]


def _links(hashes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return pairs of numbers, as two rows, that chain together the images with each hash."""
    known = np.flatnonzero(hashes != UNREAD)
    if np.diff(np.sort(hashes[known])).all():  # Sorting values is far quicker than finding their order.
        return np.empty((2, 0), np.int64)
    order = known[np.argsort(hashes[known])]
    same = hashes[order[1:]] == hashes[order[:-1]]
    return np.stack([numbers[order[1:][same]], numbers[order[:-1][same]]])


def history_of(manifest: Manifest, seen: np.ndarray, train_on_val: bool = False) -> History:
    """Return the record of a job's images, given the hashes that its starting weights have `seen`."""
    if train_on_val:
        manifest = manifest.moved("train", manifest.is_in("validation"))

    def hashes_in(split: str, groups: bool = True) -> np.ndarray:
        inside = manifest.is_in(split)
        hashes = np.concatenate(
            [manifest.rows[kind].to_numpy()[inside] for kind in _hash_columns(manifest, groups)]
        )
        return hashes[hashes != UNREAD]

    trained = hashes_in("train")
    if len(seen) or manifest.has_groups:
        trained = pd.unique(np.concatenate([seen, trained]))
    return History(trained, hashes_in("validation"), hashes_in("test leak", groups=False))


def is_among(manifest: Manifest, hashes: np.ndarray, groups: bool = True) -> np.ndarray:
    """Mark the images whose file, whose pixels or whose group has one of the hashes."""
    if not len(hashes):
        return np.zeros(len(manifest), bool)
    return manifest.rows[_hash_columns(manifest, groups)].isin(hashes).any(axis=1).to_numpy()


def _hash_columns(manifest: Manifest, groups: bool) -> list[str]:
    return [*HASH_KINDS, "group_hash"] if groups and manifest.has_groups else [*HASH_KINDS]


def with_their_clusters(marked: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Extend a mask to every image that shares a cluster with a marked one."""
    return np.bincount(clusters, marked).astype(bool)[clusters]


def without_leaks(manifest: Manifest, seen: np.ndarray, published: bool) -> Manifest:
    """Leave out of each evaluation the images that are linked to training images, or to `seen` ones.

    Validation images also make way for test images. A `published` set keeps the links that it came with.
    """
    training, testing, is_seen = manifest.is_in("train"), manifest.is_in("test"), is_among(manifest, seen)
    if published and not is_seen.any():
        return manifest
    clusters = clusters_of(manifest)
    if published:
        leaks = with_their_clusters(is_seen, clusters) & ~with_their_clusters(training, clusters)
        barred = {"test": leaks, "validation": leaks}
    else:
        barred = {
            "test": with_their_clusters(training | is_seen, clusters),
            "validation": with_their_clusters(training | is_seen | testing, clusters),
        }
    for split, leaks in barred.items():
        manifest = manifest.moved(f"{split} leak", leaks & manifest.is_in(split))
    return manifest


def independent_groups(manifest: Manifest, copies: bool) -> np.ndarray | None:
    """Name each image's cluster after its first image, or return None if every image stands alone."""
    clusters = clusters_of(manifest, copies)
    if not manifest.has_groups and clusters.max() + 1 == len(manifest):
        return None
    firsts = np.unique(clusters, return_index=True)[1]
    names = pd.Series([f"image {first}" for first in firsts])
    if manifest.has_groups:
        names = manifest.rows["group"].iloc[firsts].astype(object).reset_index(drop=True).fillna(names)
    return names.to_numpy(str)[clusters]
