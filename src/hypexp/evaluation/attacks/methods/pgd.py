"""Signed or normalised steps up the cross-entropy's gradient."""

from torch import Tensor, nn

from hypexp import register
from hypexp.evaluation.attacks.target import Budget, UnitGradient

# PGD's steps add up to this many times eps, enough to cross the ball from any start.
TRAVEL = 2.5


@register.attack("fgsm", "FGSM", deterministic=True)
def fgsm(model: nn.Module, pixels: Tensor, labels: Tensor, budget: Budget) -> Tensor:
    import torchattacks

    if budget.norm == "l2":
        return ascend(model, pixels, labels, budget, steps=1, step_size=1.0, random_start=False)
    return torchattacks.FGSM(model, eps=budget.eps).forward(pixels, labels)


@register.attack("pgd", "PGD", derived={"step_size": lambda settings: TRAVEL / settings.steps})
def pgd(
    model: nn.Module, pixels: Tensor, labels: Tensor, budget: Budget, step_size: float | None, steps: int = 40
) -> Tensor:
    return ascend(model, pixels, labels, budget, steps, step_size or TRAVEL / steps, random_start=True)


def ascend(
    model: nn.Module,
    pixels: Tensor,
    labels: Tensor,
    budget: Budget,
    steps: int,
    step_size: float,
    random_start: bool,
) -> Tensor:
    """Run projected gradient ascent on the cross-entropy. `step_size` is a share of eps."""
    import torchattacks

    kind = torchattacks.PGD
    if budget.norm == "l2":
        kind, model = torchattacks.PGDL2, nn.Sequential(UnitGradient(), model)
    attack = kind(model, eps=budget.eps, alpha=step_size * budget.eps, steps=steps, random_start=random_start)
    return attack.forward(pixels, labels)
