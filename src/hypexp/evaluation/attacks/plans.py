"""An attack as a sequence of attempts. An image is robust only if it survives them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from hypexp import registry
from hypexp.config.attack import AnyAttackSettings, AttackSettings
from hypexp.evaluation.attacks.target import Budget
from hypexp.registry.outputs import blamed_on, require_shape

# (model, pixels, labels, budget) → adversarial pixels
Attempt = Callable[..., Tensor]


class Round(NamedTuple):
    """What an attack that returns a list of attempts may depend on."""

    num_classes: int
    restart: int  # from 0
    batch_statistics: bool  # if so, no image may leave its batch


@dataclass(frozen=True)
class AttackPlan:
    budget: Budget
    attempts: list[Attempt]
    component: registry.Component | None = None  # to be named if an attempt breaks its limits


def plan_attack(settings: AttackSettings, eps: float, num_classes: int, batch_statistics: bool) -> AttackPlan:
    component, attempts = settings.component, []
    for restart in range(1 if component.traits["deterministic"] else settings.restarts):
        if component.takes("pixels"):
            attempts.append(single_attempt(settings))
        else:
            attempts += component.bind(settings)(round=Round(num_classes, restart, batch_statistics))
    return AttackPlan(Budget(settings.norm, eps), attempts, component)


def single_attempt(settings: AnyAttackSettings) -> Attempt:
    component = settings.component
    attack = component.bind(settings)

    def attempt(model: nn.Module, pixels: Tensor, labels: Tensor, budget: Budget) -> Tensor:
        # A copy, since an attack may well write to its input or have it require a gradient.
        with blamed_on(component):
            found = attack(model=model, pixels=pixels.clone(), labels=labels, budget=budget, eps=budget.eps)
        return require_shape(component, found, pixels.shape).detach()

    return attempt
