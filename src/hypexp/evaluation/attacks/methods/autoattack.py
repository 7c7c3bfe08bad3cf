"""The standard AutoAttack (Croce and Hein, 2020). The library's own takes 10 steps and assumes 10 classes."""

from functools import partial

import torch
from torch import Tensor, nn

from hypexp import register
from hypexp.evaluation.attacks.methods.apgd import targeted_apgd, untargeted_apgd, wrong_class
from hypexp.evaluation.attacks.methods.square import black_box
from hypexp.evaluation.attacks.plans import Attempt, Round
from hypexp.evaluation.attacks.target import Budget

# It aims at the nine likeliest wrong classes, however many there are.
TARGETS = 9


@register.attack("autoattack", "AutoAttack", training=False, standard=True)
def autoattack(round: Round, steps: int = 100, queries: int = 5000) -> list[Attempt]:
    targeted = targeted_apgd(steps, round.num_classes, TARGETS)
    nearest = [
        partial(fab, steps=steps, rank=rank, random_start=round.restart > 0) for rank in range(len(targeted))
    ]
    return [*untargeted_apgd(steps), *targeted, *nearest, *black_box(round, queries)]


def fab(
    model: nn.Module,
    pixels: Tensor,
    labels: Tensor,
    budget: Budget,
    *,
    steps: int,
    rank: int,
    random_start: bool,
) -> Tensor:
    import torchattacks

    attack = torchattacks.FAB(model, norm=budget.library_norm, eps=budget.eps, steps=steps)
    # Given the labels, it would drop the misclassified images, and so change a batch's statistics.
    with torch.no_grad():
        predictions = model(pixels).argmax(1)
    attack.target_class = wrong_class(model, pixels, predictions, rank)
    nearest = attack.attack_single_run_targeted(pixels, predictions, use_rand_start=random_start)
    # FAB seeks the nearest mistake however far it is.
    return torch.where(budget.admits(pixels, nearest).view(-1, 1, 1, 1), nearest, pixels)
