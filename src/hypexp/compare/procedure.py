"""The two rounds of jobs: every model's trials, and then each winner under fresh seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hypexp.compare.contenders import Contender
from hypexp.compare.jobs import Jobs, Overrides, overrides_of
from hypexp.errors import UserError
from hypexp.identity import under
from hypexp.report.search import Search, Trial
from hypexp.report.text import slug
from hypexp.runs.folder import LOG, SEEDS, TRIALS, RunFolder, has_progress, is_run
from hypexp.settings.compare import MOST_SEEDS, SEARCHED, CompareConfig
from hypexp.settings.plain import flatten
from hypexp.settings.train import OBJECTIVES

Values = Mapping[str, float]


@dataclass
class Procedure:
    config: CompareConfig
    contenders: Sequence[Contender]
    trials: Mapping[str, Sequence[Values]]  # by entry: one that stands twice is searched once
    folder: Path
    group: str  # in W&B

    @property
    def trial_count(self) -> int:
        return sum(map(len, self.trials.values()))

    @property
    def job_count(self) -> int:
        return self.trial_count + self.config.seeds * len(self.contenders)

    def run(self, jobs: Jobs, on_end: Callable[[Path], None]) -> list[Search]:
        jobs.run(
            {folder: words for each in self.contenders for folder, words in self._trials(each).items()},
            on_end,
        )
        searches = list(map(self._search, self.contenders))
        winners = list(map(self._winner, self.contenders, searches))
        # Seed by seed, so that whatever else befalls the machine befalls every model alike.
        jobs.run(
            dict(job for same_seed in zip(*map(dict.items, winners), strict=True) for job in same_seed),
            on_end,
        )
        for contender, own in zip(self.contenders, winners, strict=True):
            if not any(is_run(folder) and RunFolder(folder).finished for folder in own):
                raise UserError(_none_finished(f"seed of {contender.name}", next(iter(own))))
        return [
            replace(search, runs=[folder.relative_to(self.folder).as_posix() for folder in own])
            for search, own in zip(searches, winners, strict=True)
        ]

    def _trials(self, contender: Contender) -> dict[Path, Overrides]:
        first = next(each for each in self.contenders if each.entry == contender.entry)
        jobs = {}
        for number, values in enumerate(self.trials[first.entry], 1):
            folder = self.folder / TRIALS / f"{stem_of(first, self.contenders)}-trial{number}"
            words = self._overrides(first, _as_trained(folder, values), self.config.seed)
            words |= overrides_of({"test": False})
            blind = {key: word for key, word in words.items() if not under(key, ("attack", "eps", "ood"))}
            jobs[folder] = blind
        return jobs

    def _search(self, contender: Contender) -> Search:
        folders = list(self._trials(contender))
        search = Search(
            contender.name, contender.ranges, [*map(_read_trial, folders, self.trials[contender.entry])]
        )
        if search.best is None:
            raise UserError(_none_finished(f"trial of {contender.name}", folders[0]))
        return search

    def _winner(self, contender: Contender, search: Search) -> dict[Path, Overrides]:
        """A model that stands twice gets other seeds the second time, which puts the verdicts to the test."""
        assert search.best is not None
        first = self.config.seed + 1 + MOST_SEEDS * contender.repeat
        stem = f"{stem_of(contender, self.contenders)}-trial{search.best + 1}"
        values = search.trials[search.best].values
        return {
            self.folder / SEEDS / f"{stem}-seed{seed}": self._overrides(contender, values, seed)
            for seed in (each % 2**32 for each in range(first, first + self.config.seeds))
        }

    def _overrides(self, contender: Contender, values: Values, seed: int) -> Overrides:
        """What tells the jobs apart comes first, since W&B names a run by it."""
        chosen = {key: values[key] for key in SEARCHED.values() if key in values} | {"seed": seed}
        own = {"model": contender.overrides["model"]} | overrides_of(chosen)
        rest = {"model.name": contender.name, "report": False, "wandb.group": self.group}
        return own | contender.overrides | own | overrides_of(rest)


def stem_of(contender: Contender, contenders: Sequence[Contender]) -> str:
    """Return what the folders of a model's jobs begin with."""
    return f"{contenders.index(contender) + 1}-{slug(contender.name)}"


def _as_trained(folder: Path, values: Values) -> Values:
    """A trial that has begun keeps its values, even if the ranges or the sampling have changed since."""
    if not (is_run(folder) and has_progress(folder)):
        return values
    config = flatten(RunFolder(folder).config)
    return {**values, **{key: config[key] for key in SEARCHED.values() if key in values}}


def _read_trial(folder: Path, values: Values) -> Trial:
    if is_run(folder) and (run := RunFolder(folder)).finished:
        objective = run.results[run.config.get("objective", OBJECTIVES[0])]
        return Trial(_as_trained(folder, values), objective, run.results["val/loss"])
    return Trial(values, error=_cause(folder).partition(". ")[0].rstrip(".") + ".")


def _cause(folder: Path) -> str:
    error = RunFolder(folder).record.get("error") if is_run(folder) else None
    return (error or "It was killed.").splitlines()[0]


def _none_finished(what: str, first: Path) -> str:
    return f"No {what} finished. The first: {_cause(first)}\nIts log is {first / LOG}"
