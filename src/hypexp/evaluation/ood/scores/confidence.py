"""Scores of the logits alone."""

from torch import Tensor

from hypexp import register


@register.score("msp", "maximum softmax", axis="log-odds of the top class")
def msp(logits: Tensor, temperature: float) -> Tensor:
    """Return log(p / (1 − p)) of the largest probability p. It ranks as p does, without ties at 1."""
    ranked = logits.sort(dim=1, descending=True).values / temperature
    return ranked[:, 0] - ranked[:, 1:].logsumexp(1)


@register.score("energy", axis="− energy")
def energy(logits: Tensor, temperature: float) -> Tensor:
    return temperature * (logits / temperature).logsumexp(1)


@register.score("max_logit", "maximum logit", axis="logit")
def max_logit(logits: Tensor) -> Tensor:
    return logits.amax(1)
