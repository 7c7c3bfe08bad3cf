"""A set's embeddings, as the points of a metric."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hypexp.geometry.metric import BallMetric, FlatMetric, Metric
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
