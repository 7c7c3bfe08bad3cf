"""PGD that adapts its step size (Croce and Hein, 2020)."""

from functools import partial

import torch
from torch import Tensor, nn

from hypexp import register
from hypexp.evaluation.attacks.plans import Attempt
from hypexp.evaluation.attacks.target import Budget, UnitGradient


@register.attack("apgd", "APGD", training=False)
def untargeted_apgd(steps: int = 100) -> list[Attempt]:
    return [partial(apgd, steps=steps)]


def targeted_apgd(steps: int, num_classes: int, targets: int) -> list[Attempt]:
    return [partial(apgd, steps=steps, rank=rank) for rank in range(min(num_classes - 1, targets))]


def apgd(
    model: nn.Module, pixels: Tensor, labels: Tensor, budget: Budget, *, steps: int, rank: int | None = None
) -> Tensor:
    """Run APGD on the cross-entropy or, given a rank, towards the rank-th likeliest wrong class."""
    import torchattacks

    attack = torchattacks.APGD(
        nn.Sequential(UnitGradient(), model), norm=budget.library_norm, eps=budget.eps, steps=steps
    )
    if rank is not None:
        # Not the library's APGDT: that needs four classes, and in L2 gives all images the first one's step.
        targets = wrong_class(model, pixels, labels, rank)
        attack.loss = "dlr"
        attack.dlr_loss = lambda logits, labels: targeted_loss(logits, labels, targets)
    highest_loss, never_fooled, _, fooling = attack.attack_single_run(pixels, labels)
    return torch.where(never_fooled.view(-1, 1, 1, 1), highest_loss, fooling).detach()


@torch.no_grad()
def wrong_class(model: nn.Module, pixels: Tensor, labels: Tensor, rank: int) -> Tensor:
    """Return each image's likeliest wrong class for rank 0, the next for rank 1, and so on."""
    logits = model(pixels).scatter(1, labels[:, None], -torch.inf)
    return logits.topk(rank + 1).indices[:, rank]


def targeted_loss(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """Return the targeted difference-of-logits ratio or, below four classes, the plain difference."""
    lead = (logits.gather(1, targets[:, None]) - logits.gather(1, labels[:, None])).squeeze(1)
    if logits.shape[1] < 4:
        return lead
    top = logits.topk(4).values
    return lead / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)
