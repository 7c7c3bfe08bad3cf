"""What a `hypexp compare` folder records: each model's trials, and the runs of its winner."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hypexp.analysis.records import SOURCES, LeftOut, Run, group_by
from hypexp.analysis.sections import Section, make_sections, varying
from hypexp.analysis.selection import Trial, best_trial
from hypexp.config.compare import SEARCHED
from hypexp.config.train import OBJECTIVES
from hypexp.errors import UserError
from hypexp.runs.folder import find_runs


@dataclass(frozen=True)
class Search:
    """One model's trials. Their values are the searched quantities, and the temperature for the scale."""

    model: str
    ranges: Mapping[str, Sequence[float]]
    trials: Sequence[Trial]
    runs: Sequence[str] = ()  # the winner's, one for each seed, relative to the comparison's folder

    @property
    def best(self) -> int | None:
        return best_trial(self.trials)


@dataclass(frozen=True)
class Tuning:
    """What a finished comparison keeps under "comparison" in its run.json."""

    searches: Sequence[Search]
    baseline: str
    margin: float
    metrics: Sequence[str]
    notes: Sequence[str]
    objective: str = OBJECTIVES[0]  # what the trials' `top1` is

    @property
    def ranges(self) -> dict[str, Sequence[float]]:
        """The range of each quantity that was searched for any model."""
        return {name: ends for search in self.searches for name, ends in search.ranges.items()}

    def section(self, runs: Sequence[Run], left_out: Sequence[LeftOut]) -> Section:
        """Return the winners' runs as one section, with the models in the order in which they were given."""
        section, *others = make_sections(runs, left_out)
        folder = section.first.path.parent
        if others:
            raise UserError(f"The data changed between the runs in {folder}. Start a new comparison.")
        for model, groups in group_by(section.groups, lambda group: group.model).items():
            if keys := [key for key in varying(groups) if key in SOURCES]:
                remedy = "Start a new comparison."
                if all(key.endswith("_code") for key in keys):
                    remedy += " To pool the seeds anyway, resume this one with allow_changed_code=true"
                raise UserError(f"The seeds of {model} in {folder} differ in {', '.join(keys)}.\n{remedy}")
        order = [search.model for search in self.searches]
        groups = sorted(section.groups, key=lambda group: order.index(group.model))
        tuned = [key for name, key in SEARCHED.items() if name in self.ranges]
        return replace(section, groups=groups, keys=["model.name"], selected=tuned)


def find_tunings(paths: Sequence[Path]) -> dict[Path, Tuning]:
    """Return the comparisons at or under the paths that have run all their jobs, by their folders."""
    found = {}
    for run in find_runs(paths):
        with suppress(UserError):  # It is listed with the other runs that cannot be read.
            if saved := run.record.get("comparison"):
                searches = [_read_search(search) for search in saved["searches"]]
                found[run.path] = Tuning(**saved | {"searches": searches})
    return found


def _read_search(saved: dict[str, Any]) -> Search:
    trials = [Trial(**trial) for trial in saved["trials"]]
    return Search(saved["model"], saved["ranges"], trials, saved["runs"])
