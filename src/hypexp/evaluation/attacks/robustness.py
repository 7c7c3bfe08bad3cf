"""Runs attacks over a test set, a batch at a time, and keeps a few booleans for each image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import binomtest
from torch import Tensor, nn

from hypexp.console import progress_bar
from hypexp.data.interface import Images, shuffled_order
from hypexp.data.loading.selection import Selection
from hypexp.errors import UserError
from hypexp.evaluation.attacks.plans import AttackPlan
from hypexp.evaluation.attacks.target import Target, frozen
from hypexp.evaluation.groups import grouped_interval
from hypexp.models.modes import device_of

EXAMPLES = 10
CONFIDENCE = 0.95


@dataclass(frozen=True)
class AttackSetup:
    """A model and the images to attack it on: the first `count` of a seeded order."""

    model: nn.Module
    images: Images
    count: int
    num_classes: int
    batch_size: int
    seed: int
    batch_statistics: bool = False
    groups: np.ndarray | None = None  # of all the images

    def order(self) -> Tensor:
        """Return the images' order. Under batch statistics, uncounted images fill the last batch."""
        full_batches_of = self.batch_size if self.batch_statistics else None
        return shuffled_order(len(self.images), self.count, self.seed, full_batches_of)

    def among(self, places: Tensor) -> "AttackSetup":
        """Return the setup for only some of these images, given by their places in the order."""
        indices = self.order()[places]
        images = Selection(self.images, indices)
        return replace(self, images=images, count=len(places), groups=self.groups_at(indices))

    def groups_at(self, indices: Tensor) -> np.ndarray | None:
        return None if self.groups is None else self.groups[indices.numpy()]


class Examples(NamedTuple):
    """The first few images of a setup, with what the last plan made of them."""

    clean: Tensor
    adversarial: Tensor
    labels: Tensor
    clean_predictions: Tensor
    adversarial_predictions: Tensor


@dataclass(frozen=True)
class AttackOutcome:
    """One boolean for each image, in the setup's order."""

    correct: Tensor
    zero_gradient: Tensor
    robust: list[Tensor]  # one for each plan
    examples: Examples
    groups: np.ndarray | None = None


def run_plans(setup: AttackSetup, plans: Sequence[AttackPlan], title: str = "Attacking") -> AttackOutcome:
    """Run each plan on the images. Its result depends on the seed and batch size, but on no other plan."""
    device = device_of(setup.model)
    target = Target(setup.model, device)
    order = setup.order()
    flags, shown = [], []
    with (
        frozen(setup.model),
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        progress_bar() as bar,
    ):
        task = bar.add_task(title, total=math.ceil(len(order) / setup.batch_size) * len(plans))
        for number, (pixels, labels) in enumerate(setup.images.batches(setup.batch_size, order)):
            pixels = pixels.contiguous()
            predictions, zero_gradient = _probe(target, pixels, labels)
            columns = [predictions == labels, zero_gradient]
            for plan in plans:
                _seed_generators(device, setup.seed, number)
                worst, judged = worst_case(target, plan, pixels, labels, predictions, setup.batch_statistics)
                columns.append(judged == labels)
                bar.advance(task)
            flags.append(torch.stack(columns).cpu())
            if number * setup.batch_size < EXAMPLES:
                shown.append([part[:EXAMPLES].cpu() for part in (pixels, worst, labels, predictions, judged)])
    correct, zero_gradient, *robust = torch.cat(flags, dim=1)[:, : setup.count]
    examples = Examples(
        *(torch.cat(parts)[: min(EXAMPLES, setup.count)] for parts in zip(*shown, strict=True))
    )
    return AttackOutcome(correct, zero_gradient, robust, examples, setup.groups_at(order[: setup.count]))


def worst_case(
    target: Target,
    plan: AttackPlan,
    pixels: Tensor,
    labels: Tensor,
    predictions: Tensor,
    batch_statistics: bool,
) -> tuple[Tensor, Tensor]:
    """Return each image's first version that is misclassified, the clean one included, and its prediction."""
    worst, predictions = pixels.clone(), predictions.clone()
    if plan.budget.eps == 0:
        return worst, predictions
    for attempt in plan.attempts:
        standing = predictions == labels
        if not standing.any():
            break
        # Dropping finished images would change the statistics that the others are normalised by.
        rows = torch.ones_like(standing) if batch_statistics else standing
        adversarial = attempt(target, pixels[rows], labels[rows], plan.budget)
        with torch.no_grad():
            judged = target(adversarial).argmax(1)
        _require_finite(target)
        if not plan.budget.admits(pixels[rows], adversarial).all():
            attack = plan.component
            name = attack.name if attack else "of the audit"
            error_type = UserError if attack and not attack.built_in else RuntimeError
            raise error_type(
                f"The attack {name} returned an image outside [0, 1], or beyond eps={plan.budget.eps:g} "
                f"in {plan.budget.norm}. Clamp its result to both."
            )
        worst[standing], predictions[standing] = adversarial[standing[rows]], judged[standing[rows]]
    return worst, predictions


def percent(flags: Tensor) -> float:
    return 100 * int(flags.sum()) / len(flags)


def confidence_interval(flags: Tensor, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Return Wilson's 95% interval for the share that is true, in percent."""
    if groups is None:
        low, high = binomtest(int(flags.sum()), len(flags)).proportion_ci(CONFIDENCE, method="wilson")
    else:
        low, high = grouped_interval(flags.numpy(), groups, CONFIDENCE)
    return 100 * float(low), 100 * float(high)


def _probe(target: Target, pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the clean predictions, and where the gradient that FGSM follows is exactly zero."""
    pixels = pixels.detach().requires_grad_()
    logits = target(pixels)
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(logits, labels), pixels)
    _require_finite(target)
    return logits.argmax(1), (gradient == 0).flatten(1).all(1)


def _require_finite(target: Target) -> None:
    if not target.finite:
        raise UserError(
            "The model gave a non-finite logit or input gradient, which would pass for robustness. "
            "If its training diverged, train it again with a lower lr."
        )


def _seed_generators(device: torch.device, seed: int, batch_number: int) -> None:
    """Seed only the generators that `fork_rng` will restore: the library draws from the global ones."""
    state = int(np.random.SeedSequence([seed, batch_number]).generate_state(1)[0])
    torch.default_generator.manual_seed(state)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(state)
