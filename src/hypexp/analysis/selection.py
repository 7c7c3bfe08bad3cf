"""Choosing a setting, such as the learning rate, on validation data. No test result is read here."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from hypexp.analysis.records import Run, group_by
from hypexp.analysis.sections import Group, Section, distinct, varying
from hypexp.config.train import OBJECTIVES
from hypexp.errors import UserError
from hypexp.text import counted, describe, is_number, listed, setting_name, setting_value

OBJECTIVE_NAMES = dict(zip(OBJECTIVES, ("validation accuracy", "balanced validation accuracy"), strict=True))
# What each experiment searches over.
SEARCHES = {"fair_comparison": ["lr", "model.temperature"], "norm_penalty": ["model.norm_penalty"]}


def objective_of(section: Section) -> str:
    """What the runs were to be chosen by, if they agree on it."""
    named = distinct(section.groups, "objective")
    return named[0] if len(named) == 1 else OBJECTIVES[0]


def select(section: Section, keys: Sequence[str], objective: str) -> tuple[Section, list[str]]:
    """Keep, for each combination of the other settings, the group with the best mean; and any warnings."""
    if not all(group.values(objective) for group in section.groups):
        raise UserError(
            f"Choosing {', '.join(map(setting_name, keys))} needs validation results, which some runs on "
            f"{section.source} lack.\nTrain with dataset.val_fraction=0.1, or add select=[] to see every run."
        )
    others = [key for key in section.keys if key not in keys]
    chosen, warnings, budgets = [], [], {}
    for candidates in group_by(section.groups, lambda group: group.at(others)).values():
        # A rate at which a seed diverged must not win on its survivors.
        steady = [group for group in candidates if not group.failed]
        best = max(steady or candidates, key=lambda group: fmean(group.values(objective)))
        chosen.append(best)
        name = describe(best.settings, others) or "The choice"
        budgets[name] = len({tuple(map(run.settings.get, keys)) for run in _rivals(section, best, others)})
        if not steady:
            warnings.append(f"{name}: a seed failed at every value tried.")
        elif len(candidates) == 1 and any(_tried(section, best, key, others)[1:] for key in keys):
            warnings.append(
                f"{name}: {describe(best.settings, keys)} is the only value at which a run finished."
            )
        warnings += [
            f"{name}: {setting_name(key)}={setting_value(key, best.settings[key])} is at the end of the "
            "range tried, so a better value may lie beyond it."
            for key in varying(candidates, keys)
            if _at_an_end(section, best, key, others)
        ]
    if len(set(budgets.values())) > 1:
        spent = listed(f"{counted(count, 'trial')} for {name}" for name, count in budgets.items())
        warnings.insert(0, f"The tuning was unequal, which favours whichever had more: {spent}.")
    return replace(section, groups=chosen, selected=list(keys)), warnings


def _rivals(section: Section, best: Group, others: Sequence[str]) -> list[Run]:
    """The runs that competed with the best ones, those that failed included."""
    runs = (*section.runs, *section.failures)
    return [run for run in runs if tuple(map(run.settings.get, others)) == best.at(others)]


def _tried(section: Section, best: Group, key: str, others: Sequence[str]) -> list[Any]:
    return list({run.settings.get(key) for run in _rivals(section, best, others)} - {None})


def _at_an_end(section: Section, best: Group, key: str, others: Sequence[str]) -> bool:
    tried = list(filter(is_number, _tried(section, best, key, others)))
    return bool(tried) and best.settings.get(key) in (min(tried), max(tried))
