import torch.nn.functional as F
from torch import Tensor

from hypexp import register
from hypexp.config.model import LabelSmoothing


@register.loss("cross_entropy", "cross-entropy")
def cross_entropy(logits: Tensor, labels: Tensor, label_smoothing: LabelSmoothing = 0.0) -> Tensor:
    """Return each image's loss. `labels` is (batch,), or (batch, classes) of probabilities."""
    return F.cross_entropy(logits, labels, reduction="none", label_smoothing=label_smoothing)
