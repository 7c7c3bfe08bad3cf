from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from hypexp import register
from hypexp.checks import at_least
from hypexp.config.model import DistanceTemperature, SquaredDistances
from hypexp.nn.heads import Head


@register.loss(
    "pairwise",
    "pairwise cross-entropy",
    per_class=lambda loss: loss.per_class,
    recipe={"model.embedding_dim": 128, "r": 2.3, "c": 0.1},
)
def pairwise(
    features: Tensor,
    labels: Tensor,
    head: Head,
    per_class: Annotated[
        int, partial(at_least, minimum=2), "The number of each class's images in a batch of loss=pairwise."
    ] = 2,
    temperature: DistanceTemperature = 0.2,
    squared: SquaredDistances = False,
) -> Tensor:
    """Ermolov et al.'s loss, in the model's own space.

    The batch is cut into slices with one image of each class. An image must pick out its partner in another
    slice, among all of that slice and the rest of its own.
    """
    metric, shape = head.metric(), (len(labels) // per_class, per_class) * 2
    points = metric.points(head.embedding(features))
    distances = metric.distances(points, points).float()
    logits = -(distances.square() if squared else distances) / temperature
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    # These three are indexed by an image's class, its slice, and another slice.
    partner = logits.view(shape).diagonal(dim1=0, dim2=2).permute(2, 0, 1)
    whole_slice = logits.masked_fill(itself, -torch.inf).view(shape).logsumexp(2)
    losses = whole_slice.logaddexp(whole_slice.diagonal(dim1=1, dim2=2)[..., None]) - partner
    return losses.masked_fill(itself[:per_class, :per_class], 0).sum(2).flatten() / (per_class - 1)
