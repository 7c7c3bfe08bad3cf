"""Is the model robust, or does it only hide its gradient?"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from hypexp.attacks.methods.apgd import targeted_apgd
from hypexp.attacks.methods.pgd import TRAVEL, ascend, fgsm
from hypexp.attacks.methods.square import square
from hypexp.attacks.plans import Attempt, Plan
from hypexp.attacks.robustness import AttackSetup, Outcome, percent, run_plans
from hypexp.attacks.target import Budget
from hypexp.settings.attack import AttackSettings, Eps

# Attacks are random, so a weaker one wins on a few images of any model. A sign must exceed both of these.
TOLERATED_PERCENT = 2.0
TOLERATED_IMAGES = 2
# Trying several classes beats the cross-entropy even where gradients are sound, most where accuracy falls
# steeply with eps. That sign must also exceed these: of all the images, and of those still standing.
TOLERATED_PERCENT_TARGETED = 10.0
TOLERATED_PERCENT_OF_STANDING = 50.0
TARGETS = 3
# With fewer correctly classified images, finding no sign says little.
MIN_CORRECT = 30


@dataclass(frozen=True)
class Audit:
    count: int
    correct: int
    unbounded_top1: float
    top1: dict[str, dict[str, float]]  # by eps label, then by attack; "worst" is each image's worst case
    signs: list[str]

    @property
    def verdict(self) -> str:
        if self.signs:
            return "masked"
        return "clear" if self.correct >= MIN_CORRECT and self.top1 else "inconclusive"

    @property
    def explanation(self) -> str:
        if self.signs:
            return (
                f"The model masks its gradients: {'; '.join(self.signs)}. "
                "FGSM and PGD can overstate its robustness: quote the worst case, or AutoAttack."
            )
        if not self.top1:
            return "The audit needs an eps above 0."
        if self.correct < MIN_CORRECT:
            return f"The audit needs {MIN_CORRECT} correctly classified images, and had {self.correct}."
        label, top1 = max(self.top1.items(), key=lambda item: item[1]["reported"] - item[1]["worst"])
        explanation = f"No sign of gradient masking on {self.count} images."
        if top1["reported"] - top1["worst"] > TOLERATED_PERCENT:
            explanation += (
                f" Stronger attacks still lower the accuracy: at eps {label}, "
                f"from {top1['reported']:.1f}% to {top1['worst']:.1f}%."
            )
        return explanation


def run_audit(setup: AttackSetup, settings: AttackSettings, reported: Mapping[Eps, Tensor]) -> Audit:
    """`reported` says, for each eps, which of the setup's images survived the attack being audited."""
    setup = replace(setup, count=min(setup.count, settings.audit_limit))
    descent = partial(
        ascend, steps=settings.audit_steps, step_size=TRAVEL / settings.audit_steps, random_start=True
    )
    attacks: dict[str, list[Attempt]] = {
        "fgsm": [fgsm],
        "pgd": [descent],
        "targeted": targeted_apgd(settings.audit_steps, setup.num_classes, TARGETS),
        "square": [partial(square, queries=settings.audit_queries, whole_batch=setup.batch_statistics)],
    }
    budgets = [eps for eps in reported if eps.value > 0]
    # No random start: at this eps it would fool the model by itself, whatever the gradient.
    plans = [Plan(_unbounded(setup, settings.norm), [partial(descent, random_start=False)])]
    plans += [Plan(Budget(settings.norm, eps.value), each) for eps in budgets for each in attacks.values()]
    outcome = run_plans(setup, plans, "Auditing")

    results = iter(outcome.robust)
    unbounded = next(results)
    signs, top1 = _signs_at_any_eps(outcome, unbounded), {}
    for eps in budgets:
        robust = {"reported": reported[eps][: setup.count]} | {name: next(results) for name in attacks}
        signs += [f"at eps {eps.label} {sign}" for sign in _signs_at_one_eps(robust)]
        robust["worst"] = torch.stack(list(robust.values())).all(0)
        top1[eps.label] = {name: percent(flags) for name, flags in robust.items()}
    return Audit(setup.count, int(outcome.correct.sum()), percent(unbounded), top1, signs)


def _unbounded(setup: AttackSetup, norm: str) -> Budget:
    """A budget within which any image can become any other."""
    pixels, _ = next(setup.images.batches(1, torch.tensor([0])))
    return Budget(norm, 1.0 if norm == "linf" else math.sqrt(pixels.numel()))


def _signs_at_any_eps(outcome: Outcome, unbounded: Tensor) -> list[str]:
    return [
        *_sign(outcome.zero_gradient, "{} have a zero gradient"),
        *_sign(unbounded, "{} survive PGD with no limit on eps"),
    ]


def _signs_at_one_eps(robust: Mapping[str, Tensor]) -> list[str]:
    white_box = robust["fgsm"] & robust["pgd"]
    return [
        *_sign(robust["pgd"] & ~robust["fgsm"], "one step of FGSM fools {} that PGD does not"),
        *_sign(white_box & ~robust["square"], "Square, with no gradient, fools {} that FGSM and PGD do not"),
        *_sign(
            white_box & ~robust["targeted"],
            "targeted APGD, with no softmax, fools {} that FGSM and PGD do not",
            max(TOLERATED_PERCENT_TARGETED, TOLERATED_PERCENT_OF_STANDING * percent(white_box) / 100),
        ),
    ]


def _sign(flags: Tensor, sentence: str, tolerated: float = TOLERATED_PERCENT) -> list[str]:
    if int(flags.sum()) <= TOLERATED_IMAGES or percent(flags) <= tolerated:
        return []
    return [sentence.format(f"{percent(flags):.1f}% of the images")]
