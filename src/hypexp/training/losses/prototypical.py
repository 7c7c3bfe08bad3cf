from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

from hypexp import register
from hypexp.checks import Count
from hypexp.config.model import DistanceTemperature, SquaredDistances
from hypexp.nn.heads import Head


@register.loss("prototypical", "prototypical", per_class=lambda loss: loss.shots + loss.queries)
def prototypical(
    features: Tensor,
    labels: Tensor,
    head: Head,
    shots: Annotated[
        Count, "The number of a class's images that make its prototype, in loss=prototypical."
    ] = 1,
    queries: Annotated[
        Count, "The number of a class's images that loss=prototypical then classifies by the prototypes."
    ] = 3,
    temperature: DistanceTemperature = 0.3,
    squared: SquaredDistances = False,
) -> Tensor:
    """Snell et al.'s loss, in the model's own space. The batch is one episode."""
    metric, per_class = head.metric(), shots + queries
    points = metric.points(head.embedding(features)).unflatten(0, (-1, per_class))
    distances = metric.distances(points[:, shots:].flatten(0, 1), metric.midpoints(points[:, :shots]))
    logits = -(distances.square() if squared else distances) / temperature
    own = torch.arange(len(logits), device=labels.device) // queries
    losses = F.cross_entropy(logits, own, reduction="none").view(-1, queries)
    # The support has no loss of its own, so the mean over the batch is that over the queries.
    return F.pad(losses * per_class / queries, (shots, 0)).flatten().float()
