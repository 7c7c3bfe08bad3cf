"""A set's embeddings, as the points of a metric."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hypexp.checks import require
from hypexp.data.interface import Images
from hypexp.errors import DIVERGED
from hypexp.evaluation.predictions import evaluation_batches
from hypexp.geometry.metric import BallMetric, FlatMetric, Metric
from hypexp.models.modes import use_statistics
from hypexp.nn.heads import Head


class Embedded(NamedTuple):
    metric: Metric
    points: Tensor  # on the CPU
    labels: np.ndarray
    clusters: np.ndarray  # copies of an image, and the images of a group, share a number


def clusters_per_class(labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Count each class's different images or groups."""
    return np.bincount(np.unique(np.stack([labels, clusters]), axis=1)[0])


@torch.no_grad()
def features_and_labels(
    model: nn.Module,
    features: Callable[[Tensor], Tensor],
    images: Images,
    batch_size: int,
    statistics: str,
    seed: int,
) -> tuple[Tensor, np.ndarray]:
    """Return each image's features, on the model's device, and its label."""
    batches = []
    with use_statistics(model.eval(), statistics):
        for indices, pixels, labels in evaluation_batches(images, batch_size, statistics, seed):
            found = features(pixels)
            require(
                isinstance(found, Tensor) and found.dim() == 2 and len(found) == len(pixels),
                "features must map pixels to a tensor of shape (batch, dim).",
            )
            # A copy, since a view of a transformer's first token would keep all the others alive.
            batches.append((indices, found[: len(indices)].clone(), labels.cpu()))
    order, found, labels = map(torch.cat, zip(*batches, strict=True))
    require(bool(found.isfinite().all()), f"The model's features are not finite on some images. {DIVERGED}")
    back = order.argsort()
    return found[back.to(found.device)], labels[back].numpy()


@torch.no_grad()
def embed(
    features: Tensor, head: Head | None, distance: str, labels: np.ndarray, clusters: np.ndarray
) -> Embedded:
    """Place features in the space of the model's head. A model without one is flat."""
    embeddings = (head.embedding(features) if head else features).cpu().double()
    metric: Metric = FlatMetric()
    if distance == "cosine":
        embeddings = F.normalize(embeddings)
    elif head and head.curvature:
        metric = BallMetric(float(head.curvature()))
    return Embedded(metric, metric.points(embeddings), labels, clusters)
