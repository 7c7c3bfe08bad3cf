"""Chooses the best settings on the validation images, for `compare` and for `report select=`.

No test result is read here.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from hypexp.analysis.records import group_by
from hypexp.analysis.sections import Group, Section, distinct, varying
from hypexp.config.train import OBJECTIVES
from hypexp.errors import UserError
from hypexp.text import is_number, setting_name


@dataclass(frozen=True)
class Trial:
    """One combination of settings, and how it did on the validation images."""

    values: Mapping[str, Any]
    top1: float | None = None  # the objective; None if the trial failed
    loss: float | None = None
    error: str = ""
    temperature: float | None = None  # that calibrates it
    recheck: "Trial | None" = None  # the same settings under another seed

    def with_recheck(self) -> "Trial":
        """Return the mean of the trial and its recheck, which has failed if either has."""
        if self.recheck is None:
            return self
        pairs = ((self.top1, self.recheck.top1), (self.loss, self.recheck.loss))
        top1, loss = (None if one is None or other is None else (one + other) / 2 for one, other in pairs)
        return Trial(self.values, top1, loss)


def ranked_trials(trials: Sequence[Trial], by_loss: bool = False) -> list[int]:
    """Return the indices of the trials that did not fail, the best first.

    The best has the lowest loss, or else the highest objective. Accuracies often tie on a small validation
    set. The lower loss then wins, and after that the first trial.
    """
    ranks = {}
    for index, trial in enumerate(trials):
        if trial.top1 is not None:
            loss = math.inf if trial.loss is None else trial.loss
            # Two means of the same number of right answers can differ in their last bits.
            ranks[index] = (0 if by_loss else -round(trial.top1, 9), loss)
    return sorted(ranks, key=ranks.__getitem__)


def end_of_range(value: Any, tried: Collection[Any]) -> str | None:
    """Return "lowest" or "highest" if the value is that among several numbers tried, and otherwise None.

    Pass the values of failed trials too: nothing better is to be had beyond them.
    """
    numbers = sorted(set(filter(is_number, tried)))
    if len(numbers) < 2:
        return None
    return {numbers[0]: "lowest", numbers[-1]: "highest"}.get(value)


@dataclass(frozen=True)
class Winner:
    """The best of the groups that differ only in the settings being chosen."""

    group: Group
    finished: int  # how many combinations had a run that finished
    tried: int  # how many there were in all
    ends: dict[str, str]  # "lowest" or "highest", for each setting whose chosen value ends its range


@dataclass(frozen=True)
class SettingSelection:
    """What `select=` chose among a section's groups."""

    whole: Section
    keys: list[str]
    objective: str
    winners: list[Winner]

    @property
    def section(self) -> Section:
        """The section with only the winners in it."""
        return replace(self.whole, groups=[winner.group for winner in self.winners], selected=self.keys)


def select(section: Section, keys: list[str], objective: str | None) -> SettingSelection:
    """Choose the best values of `keys` for each combination of the other settings.

    Without an `objective`, use the one that the runs were trained with, if they agree on it.
    """
    if objective is None:
        named = distinct(section.groups, "objective")
        objective = named[0] if len(named) == 1 else OBJECTIVES[0]
    if not all(group.values(objective) for group in section.groups):
        raise UserError(
            f"Choosing {', '.join(map(setting_name, keys))} needs validation results, which some runs on "
            f"{section.source} lack.\nTrain with dataset.val_fraction=0.1, or add select=[] to see every run."
        )
    others = [key for key in section.keys if key not in keys]
    winners = []
    for fixed, groups in group_by(section.groups, lambda group: group.at(others)).items():
        # A value at which a seed diverged must not win on the seeds that survived.
        eligible = [group for group in groups if not group.failed] or groups
        best = eligible[ranked_trials([_as_trial(group, objective) for group in eligible])[0]]

        runs = [run for run in (*section.runs, *section.failures) if run.at(others) == fixed]
        ends = {}
        for key in varying(groups, keys):
            if end := end_of_range(best.settings.get(key), [run.settings.get(key) for run in runs]):
                ends[key] = end
        winners.append(Winner(best, len(groups), len({run.at(keys) for run in runs}), ends))
    return SettingSelection(section, keys, objective, winners)


def _as_trial(group: Group, objective: str) -> Trial:
    losses = group.values("val/loss")
    return Trial(group.settings, fmean(group.values(objective)), fmean(losses) if losses else None)
