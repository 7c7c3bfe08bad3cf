"""Checks whether a model is robust, or only hides its gradient from the attack."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hypexp.config.attack import TOLERATED_PERCENT, AttackSettings, Eps
from hypexp.evaluation.attacks.methods.apgd import targeted_apgd
from hypexp.evaluation.attacks.methods.pgd import TRAVEL, ascend, fgsm
from hypexp.evaluation.attacks.methods.square import square
from hypexp.evaluation.attacks.plans import AttackPlan, Attempt
from hypexp.evaluation.attacks.robustness import AttackOutcome, AttackSetup, percent, run_plans
from hypexp.evaluation.attacks.target import Budget

# A sign must also be on more images than this. Where there are groups, this and MIN_CORRECT count groups.
TOLERATED_IMAGES = 2
# Trying several classes beats the cross-entropy even where gradients are sound, most where accuracy falls
# steeply with eps. That sign must also exceed these: of all the images, and of those still standing.
TOLERATED_PERCENT_TARGETED = 10.0
TOLERATED_PERCENT_OF_STANDING = 50.0
TARGETS = 3
# With fewer correctly classified images, finding no sign says little.
MIN_CORRECT = 30
# The first look that every attack gets: so many of the images that survived it, under short attacks.
SCREENED_IMAGES, SCREEN_STEPS, SCREEN_QUERIES = 32, 10, 100


@dataclass(frozen=True)
class Audit:
    count: int
    correct: int
    unbounded_top1: float
    top1: dict[str, dict[str, float]]  # by eps label, then by attack; "worst" is each image's worst case
    signs: list[str]
    survivors: dict[Eps, Tensor]  # for each audited image, whether it survived every attack
    grouped: bool = False  # whether `correct` counts the groups that have a correctly classified image

    @property
    def verdict(self) -> str:
        if self.signs:
            return "masked"
        return "clear" if self.correct >= MIN_CORRECT and self.top1 else "inconclusive"

    @property
    def explanation(self) -> str:
        if self.signs:
            return f"The model masks its gradients: {'; '.join(self.signs)}."
        if not self.top1:
            return "The audit needs an eps above 0."
        if self.correct < MIN_CORRECT:
            needed = (
                "groups with a correctly classified image" if self.grouped else "correctly classified images"
            )
            return f"The audit needs {MIN_CORRECT} {needed}, and had {self.correct}."
        label, top1 = max(self.top1.items(), key=lambda item: item[1]["reported"] - item[1]["worst"])
        explanation = f"No sign of gradient masking on {self.count} images."
        if top1["reported"] - top1["worst"] > TOLERATED_PERCENT:
            explanation += (
                f" Stronger attacks still lower the accuracy: at eps {label}, "
                f"from {top1['reported']:.1f}% to {top1['worst']:.1f}%."
            )
        return explanation


def suspects_masking(
    setup: AttackSetup, settings: AttackSettings, outcome: AttackOutcome, reported: Mapping[Eps, Tensor]
) -> bool:
    """Tell whether a brief audit finds a sign of masking, at the largest eps whose result is in doubt."""
    in_doubt = [eps for eps, flags in reported.items() if eps.value > 0 and _exceeds(flags, outcome.groups)]
    if not in_doubt:
        return False
    if _exceeds(outcome.zero_gradient, outcome.groups):
        return True
    eps = max(in_doubt, key=lambda each: each.value)
    brief = copy(settings)
    brief.audit_limit, brief.audit_steps, brief.audit_queries = SCREENED_IMAGES, SCREEN_STEPS, SCREEN_QUERIES
    if setup.batch_statistics:  # An image's prediction depends on its batch, so none can be left out.
        return bool(run_audit(setup, brief, {eps: reported[eps]}).signs)
    standing = reported[eps].nonzero()[:SCREENED_IMAGES, 0]
    return bool(run_audit(setup.among(standing), brief, {eps: reported[eps][standing]}).signs)


def run_audit(setup: AttackSetup, settings: AttackSettings, reported: Mapping[Eps, Tensor]) -> Audit:
    """Look for signs of masking. `reported` says, for each eps, which images survived the chosen attack."""
    setup = replace(setup, count=min(setup.count, settings.audit_limit))
    attacks = _attacks(setup, settings)
    budgets = [eps for eps in reported if eps.value > 0]
    # No random start: at this eps it would fool the model by itself, whatever the gradient.
    plans = [AttackPlan(_unbounded(setup, settings.norm), [partial(attacks["pgd"][0], random_start=False)])]
    plans += [
        AttackPlan(Budget(settings.norm, eps.value), each) for eps in budgets for each in attacks.values()
    ]
    outcome = run_plans(setup, plans, "Auditing")

    results = iter(outcome.robust)
    unbounded = next(results)
    signs, top1, survivors = _signs_at_any_eps(outcome, unbounded), {}, {}
    for eps in budgets:
        robust = {"reported": reported[eps][: setup.count]} | {name: next(results) for name in attacks}
        signs += [f"at eps {eps.label} {sign}" for sign in _signs_at_one_eps(robust, outcome.groups)]
        robust["worst"] = survivors[eps] = torch.stack(list(robust.values())).all(0)
        top1[eps.label] = {name: percent(flags) for name, flags in robust.items()}
    correct = _count(outcome.correct, outcome.groups)
    return Audit(setup.count, correct, percent(unbounded), top1, signs, survivors, outcome.groups is not None)


def survive_every_attack(
    setup: AttackSetup, settings: AttackSettings, eps: Eps, reported: Tensor, audit: Audit | None
) -> Tensor:
    """Return which of the images that survived the chosen attack also survive all of the audit's."""
    if eps.value == 0:
        return reported
    survivors, audited = reported.clone(), 0
    if audit:
        audited = audit.count
        survivors[:audited] = audit.survivors[eps]
    standing = audited + survivors[audited:].nonzero()[:, 0]
    if not len(standing):
        return survivors
    attempts = [attempt for each in _attacks(setup, settings).values() for attempt in each]
    plan = AttackPlan(Budget(settings.norm, eps.value), attempts)
    if setup.batch_statistics:  # No image may leave its batch.
        return survivors & run_plans(setup, [plan], "Finding the worst case").robust[0]
    rest = setup.among(standing)
    survivors[standing[rest.order()]] = run_plans(rest, [plan], "Finding the worst case").robust[0]
    return survivors


def _attacks(setup: AttackSetup, settings: AttackSettings) -> dict[str, list[Attempt]]:
    steps = settings.audit_steps
    return {
        "fgsm": [fgsm],
        "pgd": [partial(ascend, steps=steps, step_size=TRAVEL / steps, random_start=True)],
        "targeted": targeted_apgd(steps, setup.num_classes, TARGETS),
        "square": [partial(square, queries=settings.audit_queries, whole_batch=setup.batch_statistics)],
    }


def _unbounded(setup: AttackSetup, norm: str) -> Budget:
    """Return a budget within which any image can become any other."""
    pixels, _ = next(setup.images.batches(1, torch.tensor([0])))
    return Budget(norm, 1.0 if norm == "linf" else math.sqrt(pixels.numel()))


def _signs_at_any_eps(outcome: AttackOutcome, unbounded: Tensor) -> list[str]:
    return [
        *_sign(outcome.zero_gradient, outcome.groups, "{} have a zero gradient"),
        *_sign(unbounded, outcome.groups, "{} survive PGD with no limit on eps"),
    ]


def _signs_at_one_eps(robust: Mapping[str, Tensor], groups: np.ndarray | None) -> list[str]:
    white_box = robust["fgsm"] & robust["pgd"]
    return [
        *_sign(robust["pgd"] & ~robust["fgsm"], groups, "one step of FGSM fools {} that PGD does not"),
        *_sign(
            white_box & ~robust["square"],
            groups,
            "Square, with no gradient, fools {} that FGSM and PGD do not",
        ),
        *_sign(
            white_box & ~robust["targeted"],
            groups,
            "targeted APGD, with no softmax, fools {} that FGSM and PGD do not",
            max(TOLERATED_PERCENT_TARGETED, TOLERATED_PERCENT_OF_STANDING * percent(white_box) / 100),
        ),
    ]


def _sign(
    flags: Tensor, groups: np.ndarray | None, sentence: str, tolerated: float = TOLERATED_PERCENT
) -> list[str]:
    return (
        [sentence.format(f"{percent(flags):.1f}% of the images")]
        if _exceeds(flags, groups, tolerated)
        else []
    )


def _exceeds(flags: Tensor, groups: np.ndarray | None, tolerated: float = TOLERATED_PERCENT) -> bool:
    if int(flags.sum()) <= TOLERATED_IMAGES or percent(flags) <= tolerated:
        return False
    # A set of one or two groups could otherwise never show a sign.
    return groups is None or _count(flags, groups) > min(TOLERATED_IMAGES, len(np.unique(groups)) - 1)


def _count(flags: Tensor, groups: np.ndarray | None) -> int:
    """Return the number of flagged images, or of the groups that have one."""
    return int(flags.sum()) if groups is None else len(np.unique(groups[flags.numpy()]))
