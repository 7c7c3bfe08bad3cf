from typing import Annotated

import torch.nn.functional as F
from torch import Tensor

from hypexp import register
from hypexp.checks import fraction


@register.loss("cross_entropy", "cross-entropy")
def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    label_smoothing: Annotated[
        float,
        fraction,
        "The share of each target that cross_entropy spreads evenly over all classes. 0 means none.",
    ] = 0.0,
) -> Tensor:
    """Return each image's loss. `labels` is (batch,), or (batch, classes) of probabilities."""
    return F.cross_entropy(logits, labels, reduction="none", label_smoothing=label_smoothing)
