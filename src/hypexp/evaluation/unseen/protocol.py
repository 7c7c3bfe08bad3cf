"""Runs either evaluation on a set's embeddings."""

import numpy as np

from hypexp.config.unseen import FewshotSettings, UnseenSettings
from hypexp.evaluation.unseen.embedded import Embedded
from hypexp.evaluation.unseen.fewshot import few_shot, usable_classes
from hypexp.evaluation.unseen.retrieval import retrieval, usable_queries
from hypexp.evaluation.unseen.tally import Tally


def usable_images(labels: np.ndarray, clusters: np.ndarray, settings: UnseenSettings) -> np.ndarray:
    """Mark the images that every result of the evaluation queries, or refuse the set."""
    if isinstance(settings, FewshotSettings):
        return usable_classes(labels, clusters, settings, max(settings.shots))
    return usable_queries(labels, clusters)


def measure(embedded: Embedded, settings: UnseenSettings) -> tuple[dict[str, float], dict[str, Tally]]:
    """Return the keys of results.json, and the tally of each result."""
    results, tallies = (
        few_shot(embedded, settings) if isinstance(settings, FewshotSettings) else retrieval(embedded)
    )
    is_queried = tallies[settings.headline].queries > 0
    counts = {"class_count": int(is_queried.sum()), "count": int(is_queried[embedded.labels].sum())}
    return results | {f"{settings.prefix}/{name}": count for name, count in counts.items()}, tallies
