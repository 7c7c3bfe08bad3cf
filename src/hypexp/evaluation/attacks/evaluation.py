"""An attack at each eps, with its audit, as the keys of results.json."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from hypexp.config.attack import WORST_CASE, AttackSettings, Eps, parse_eps_list
from hypexp.data.interface import groups_of
from hypexp.evaluation.attacks.audit import Audit, run_audit, survive_every_attack, suspects_masking
from hypexp.evaluation.attacks.plans import plan_attack
from hypexp.evaluation.attacks.robustness import (
    AttackOutcome,
    AttackSetup,
    confidence_interval,
    percent,
    run_plans,
)
from hypexp.models.modes import use_statistics
from hypexp.models.tested import ModelUnderTest

Results = dict[str, float | str]


@dataclass(frozen=True)
class Evaluation:
    outcome: AttackOutcome
    robust: dict[Eps, Tensor]  # the images that survived the chosen attack or, if `worst_case`, every attack
    worst_case: bool
    audit: Audit | None
    indices: Tensor  # of the attacked images, in the test set

    def results(self, curve: bool) -> Results:
        """Return the keys of results.json. Each point of a curve has its own, under "attack/eps=<label>/"."""
        results: Results = {
            "attack/reported": WORST_CASE if self.worst_case else "chosen",
            "attack/count": len(self.outcome.correct),
            **_with_interval("attack/clean_top1", self.outcome.correct, self.outcome.groups),
            "attack/zero_gradient_percent": percent(self.outcome.zero_gradient),
        }
        audited = self.audit.top1 if self.audit else {}
        for (eps, flags), chosen in zip(self.robust.items(), self.outcome.robust, strict=True):
            stem = _stem(eps, curve)
            if self.worst_case:
                results[f"{stem}/chosen_top1"] = percent(chosen)
            results[f"{stem}/eps"] = eps.value
            results |= _with_interval(f"{stem}/robust_top1", flags, self.outcome.groups)
            results |= {
                f"{stem}/audit/{name}_top1": top1 for name, top1 in audited.get(eps.label, {}).items()
            }
        if self.audit:
            for name in ("verdict", "explanation", "count", "unbounded_top1"):
                results[f"attack/audit/{name}"] = getattr(self.audit, name)
        return results

    def columns(self, curve: bool, images: int) -> dict[str, np.ndarray]:
        """Return columns with 1 for a test image classified rightly, 0 if not, and NaN if not attacked."""
        robust = {f"{_stem(eps, curve)}/robust_top1": flags for eps, flags in self.robust.items()}
        columns = {}
        for key, flags in {"attack/clean_top1": self.outcome.correct, **robust}.items():
            columns[key] = np.full(images, np.nan)
            columns[key][self.indices.numpy()] = flags.numpy()
        return columns


def attack_model(tested: ModelUnderTest, settings: AttackSettings, eps: object) -> tuple[Evaluation, Results]:
    """Return the outcome, and the keys of results.json. `eps` is a number, a fraction, or a list of them."""
    count = min(settings.limit or len(tested.test), len(tested.test))
    setup = AttackSetup(
        tested.model,
        tested.test,
        count,
        tested.num_classes,
        tested.batch_size,
        tested.seed,
        tested.statistics == "batch",
        groups_of(tested.test),
    )
    with use_statistics(tested.model, tested.statistics):
        evaluation = evaluate_attack(setup, settings, parse_eps_list(eps, settings.norm))
    facts: Results = {
        "attack/name": settings.name,
        "attack/norm": settings.norm,
        "attack/statistics": tested.statistics,
    }
    return evaluation, facts | evaluation.results(curve=isinstance(eps, list))


def evaluate_attack(setup: AttackSetup, settings: AttackSettings, budgets: Sequence[Eps]) -> Evaluation:
    plans = [plan_attack(settings, eps.value, setup.num_classes, setup.batch_statistics) for eps in budgets]
    outcome = run_plans(setup, plans)
    robust = dict(zip(budgets, outcome.robust, strict=True))
    audit, worst_case = None, settings.worst_case
    if settings.audit or (worst_case is None and suspects_masking(setup, settings, outcome, robust)):
        audit = run_audit(setup, settings, robust)
    if worst_case is None:
        worst_case = bool(audit and audit.signs)
    if worst_case:
        robust = {eps: survive_every_attack(setup, settings, eps, robust[eps], audit) for eps in budgets}
    return Evaluation(outcome, robust, worst_case, audit, setup.order()[: setup.count])


def _stem(eps: Eps, curve: bool) -> str:
    return f"attack/eps={eps.label}" if curve else "attack"


def _with_interval(key: str, flags: Tensor, groups: np.ndarray | None) -> Results:
    low, high = confidence_interval(flags, groups)
    return {key: percent(flags), f"{key}_low": low, f"{key}_high": high}
