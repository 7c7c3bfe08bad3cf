"""Wang et al.'s virtual-logit matching: log Σ exp(logit) − α‖residual‖.

The residual is the part of an embedding that lies outside the training images' principal half of the
directions, and α gives it the size of their largest logits.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from hypexp import register
from hypexp.evaluation.ood.scoring import Outputs
from hypexp.nn.heads import Head, LinearHead

# Features are float32, so a second moment below this share of the largest is their rounding.
SMALLEST_MOMENT = 1e-12


@register.score("vim", "virtual-logit matching", axis="− energy − virtual logit")
def vim(train: Outputs, head: Head | None) -> Callable[[Tensor, Tensor], Tensor]:
    points = train.embedding.double()
    origin = points.mean(0)
    if isinstance(head, LinearHead):  # The point at which its bias vanishes.
        origin = -torch.linalg.pinv(head.weight.double()) @ head.bias.double()
    points = points - origin
    moments, directions = torch.linalg.eigh(points.T @ points / len(points))  # in rising order
    dim, rank = len(moments), int((moments > SMALLEST_MOMENT * moments[-1]).sum())
    # Too few images, or too many dead features, would leave no residual to take α from.
    principal = dim // 2 if rank > dim // 2 else rank // 2
    outside = directions[:, : dim - principal]
    # Its size only: logits that are all negative, as minus distances are, would turn the score around.
    largest_logit = train.logits.amax(1).double().mean().abs()
    alpha = largest_logit / (points @ outside).norm(dim=1).mean() if rank else 0
    return lambda logits, embedding: (
        logits.logsumexp(1) - alpha * ((embedding - origin) @ outside).norm(dim=1)
    )
