"""Liu et al.'s generalised entropy: −Σ (p(1 − p))^γ over the likeliest classes."""

import torch
from torch import Tensor

from hypexp import register

GAMMA = 0.1
CLASSES = 100


@register.score("gen", "generalised entropy", axis="− entropy")
def gen(logits: Tensor) -> Tensor:
    everything = logits.log_softmax(1)
    log_p, classes = everything.topk(min(CLASSES, logits.shape[1]))
    # 1 − p would round to 0 for a confident model's first class. For every other, p is at most a half.
    others = everything.scatter(1, classes[:, :1], -torch.inf).logsumexp(1, keepdim=True)
    log_rest = torch.cat([others, (-log_p[:, 1:].exp()).log1p()], dim=1)
    return -(GAMMA * (log_p + log_rest)).exp().sum(1)
