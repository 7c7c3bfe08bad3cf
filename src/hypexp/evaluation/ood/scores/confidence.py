"""Scores of the logits alone."""

import math

from torch import Tensor

from hypexp import register


@register.score("msp", "maximum softmax", axis="log-odds of the top class")
def msp(logits: Tensor, temperature: float) -> Tensor:
    """Return log(p / (1 − p)) of the largest probability p. It ranks as p does, without ties at 1."""
    scaled = logits / temperature
    largest, winners = scaled.max(1)
    return largest - scaled.scatter_(1, winners[:, None], -math.inf).logsumexp(1)


@register.score("energy", axis="− energy")
def energy(logits: Tensor, temperature: float) -> Tensor:
    return temperature * (logits / temperature).logsumexp(1)


@register.score("max_logit", "maximum logit", axis="logit")
def max_logit(logits: Tensor) -> Tensor:
    return logits.amax(1)
