"""A model's features of a whole set."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from hypexp.checks import require
from hypexp.data.interface import Images
from hypexp.errors import DIVERGED
from hypexp.evaluation.predictions import evaluation_batches
from hypexp.models.modes import use_statistics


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
