"""Episodes in which a few labelled images of each class make its prototype."""

from typing import NamedTuple

import numpy as np
import torch

from hypexp.config.unseen import FewshotSettings
from hypexp.data.draws import distinct_draws, sorted_by_class
from hypexp.errors import UserError
from hypexp.evaluation.unseen.embedded import Embedded, clusters_per_class
from hypexp.evaluation.unseen.tally import Tally
from hypexp.text import counted

VALUES_AT_ONCE = 2**20


class Episodes(NamedTuple):
    support: np.ndarray  # (episodes, ways, shots), of images' indices
    queries: np.ndarray  # (episodes, ways, queries)
    counts: np.ndarray  # whether each query counts


def usable_classes(
    labels: np.ndarray, clusters: np.ndarray, settings: FewshotSettings, shots: int
) -> np.ndarray:
    """Mark the images of the classes that have something to query beside any support, or refuse too few."""
    sizes = clusters_per_class(labels, clusters)
    is_enough = sizes > shots
    if (count := int(is_enough.sum())) < settings.ways:
        remedy = f"Add fewshot.ways={count}" if count > 1 else "Name other images with fewshot.path=PATH"
        if shots > 1 and (sizes > 1).sum() >= settings.ways:
            remedy = "Add fewshot.shots=1"
        raise UserError(
            f"An episode needs {settings.ways} classes with more than {counted(shots, 'different image')} or "
            f"groups each, and the images have {count}. {remedy}",
        )
    return is_enough[labels]


def draw_episodes(
    labels: np.ndarray, clusters: np.ndarray, settings: FewshotSettings, shots: int
) -> Episodes:
    """Draw the episodes from the labels alone, so that every model gets the same ones."""
    usable = np.flatnonzero(usable_classes(labels, clusters, settings, shots))
    order, starts, sizes = sorted_by_class(labels[usable])
    random = np.random.RandomState(shots)  # Its stream is frozen.
    classes = distinct_draws(np.full(settings.episodes, len(sizes)), settings.ways, random)
    places = distinct_draws(sizes[classes], shots + settings.queries, random)
    support, queries = np.split(usable[order][starts[classes][..., None] + places], [shots], -1)
    counts = shots + np.arange(settings.queries) < sizes[classes][..., None]
    for shot in range(shots):  # A copy of a labelled image, or one of its group, would be too easy.
        counts &= clusters[queries] != clusters[support[..., shot, None]]
    return Episodes(support, queries, counts)


def few_shot(embedded: Embedded, settings: FewshotSettings) -> tuple[dict[str, float], dict[str, Tally]]:
    """Return the accuracies with their intervals over episodes, and each one's tally."""
    results, tallies, labels = dict[str, float](), {}, embedded.labels
    for shots, key in zip(settings.shots, settings.keys, strict=True):
        episodes = draw_episodes(labels, embedded.clusters, settings, shots)
        right, rivals = _classify(embedded, episodes)
        counts = episodes.counts
        tally = Tally.of(labels.max() + 1, labels[episodes.queries][counts], rivals[counts], right[counts])
        deviations = ((100 * right[..., 0] - tally.percent) * counts).sum((1, 2))
        half = 1.96 * float(np.linalg.norm(deviations) / counts.sum())
        low, high = max(0.0, tally.percent - half), min(100.0, tally.percent + half)
        results |= {key: tally.percent, f"{key}_low": low, f"{key}_high": high}
        tallies[key] = tally
    return results, tallies


def _classify(embedded: Embedded, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each query is right, with and without its nearest wrong class, and that class."""
    metric, points, shape = embedded.metric, embedded.points, episodes.queries.shape
    at_once = max(1, VALUES_AT_ONCE // (episodes.queries[0].size * max(points.shape[1], shape[1])))
    own = torch.arange(shape[1]).repeat_interleave(shape[2])[None, :, None]
    right, ways = [], []
    for support, queries in zip(
        *(torch.from_numpy(each).split(at_once) for each in episodes[:2]), strict=True
    ):
        prototypes = metric.midpoints(points[support])
        remoteness = metric.remoteness(points[queries.flatten(1)], prototypes)
        index = own.expand(len(support), -1, -1)
        nearest, way = remoteness.scatter(2, index, torch.inf).topk(2, largest=False)
        right.append(remoteness.gather(2, index) < nearest)
        ways.append(way[..., 0])
    rivals = np.take_along_axis(embedded.labels[episodes.support[..., 0]], torch.cat(ways).numpy(), 1)
    return torch.cat(right).numpy().reshape(*shape, 2), rivals.reshape(shape)
