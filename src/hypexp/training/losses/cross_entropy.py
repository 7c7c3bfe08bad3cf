import torch.nn.functional as F
from torch import Tensor

from hypexp import register


@register.loss("cross_entropy", "cross-entropy")
def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` is (batch,) or, after an augmentation that mixes images, (batch, classes) of probabilities."""
    return F.cross_entropy(logits, labels, reduction="none")
