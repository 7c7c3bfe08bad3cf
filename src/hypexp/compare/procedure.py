"""The two rounds of jobs: every model's trials, and then each winner under fresh seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hypexp.analysis.search import Search, Trial
from hypexp.compare.candidates import Candidate
from hypexp.compare.launcher import JobLauncher
from hypexp.config.compare import MOST_SEEDS, SEARCHED, CompareConfig
from hypexp.config.identity import under
from hypexp.config.overrides import Overrides, overrides_of
from hypexp.config.plain import flatten
from hypexp.errors import UserError
from hypexp.runs.folder import LOG, SEEDS, TRIALS, RunFolder, has_progress, is_run
from hypexp.text import slug

Values = Mapping[str, float]


@dataclass
class Procedure:
    config: CompareConfig
    candidates: Sequence[Candidate]
    trials: Mapping[str, Sequence[Values]]  # by entry: one that stands twice is searched once
    folder: Path
    group: str  # in W&B

    @property
    def trial_count(self) -> int:
        return sum(map(len, self.trials.values()))

    @property
    def job_count(self) -> int:
        return self.trial_count + self.config.seeds * len(self.candidates)

    def run(self, jobs: JobLauncher, on_end: Callable[[Path], None]) -> list[Search]:
        jobs.run(
            {folder: words for each in self.candidates for folder, words in self._trials(each).items()},
            on_end,
        )
        searches = list(map(self._search, self.candidates))
        winners = list(map(self._winner, self.candidates, searches))
        # Seed by seed, so that whatever else befalls the machine befalls every model alike.
        jobs.run(
            dict(job for same_seed in zip(*map(dict.items, winners), strict=True) for job in same_seed),
            on_end,
        )
        for candidate, own in zip(self.candidates, winners, strict=True):
            if not any(is_run(folder) and RunFolder(folder).finished for folder in own):
                raise UserError(_none_finished(f"seed of {candidate.name}", next(iter(own))))
        return [
            replace(search, runs=[folder.relative_to(self.folder).as_posix() for folder in own])
            for search, own in zip(searches, winners, strict=True)
        ]

    def _trials(self, candidate: Candidate) -> dict[Path, Overrides]:
        first = next(each for each in self.candidates if each.entry == candidate.entry)
        jobs = {}
        for number, values in enumerate(self.trials[first.entry], 1):
            folder = self.folder / TRIALS / f"{stem_of(first, self.candidates)}-trial{number}"
            words = self._overrides(first, _as_trained(folder, values), self.config.seed)
            words |= overrides_of({"test": False})
            blind = {key: word for key, word in words.items() if not under(key, ("attack", "eps", "ood"))}
            jobs[folder] = blind
        return jobs

    def _search(self, candidate: Candidate) -> Search:
        folders = list(self._trials(candidate))
        search = Search(
            candidate.name, candidate.ranges, [*map(_read_trial, folders, self.trials[candidate.entry])]
        )
        if search.best is None:
            raise UserError(_none_finished(f"trial of {candidate.name}", folders[0]))
        return search

    def _winner(self, candidate: Candidate, search: Search) -> dict[Path, Overrides]:
        """A model that stands twice gets other seeds the second time, which puts the verdicts to the test."""
        assert search.best is not None
        first = self.config.seed + 1 + MOST_SEEDS * candidate.repeat
        stem = f"{stem_of(candidate, self.candidates)}-trial{search.best + 1}"
        values = search.trials[search.best].values
        return {
            self.folder / SEEDS / f"{stem}-seed{seed}": self._overrides(candidate, values, seed)
            for seed in (each % 2**32 for each in range(first, first + self.config.seeds))
        }

    def _overrides(self, candidate: Candidate, values: Values, seed: int) -> Overrides:
        """What tells the jobs apart comes first, since W&B names a run by it."""
        chosen = {key: values[key] for key in SEARCHED.values() if key in values} | {"seed": seed}
        own = {"model": candidate.overrides["model"]} | overrides_of(chosen)
        rest = {"model.name": candidate.name, "report": False, "wandb.group": self.group}
        return own | candidate.overrides | own | overrides_of(rest)


def stem_of(candidate: Candidate, candidates: Sequence[Candidate]) -> str:
    """Return what the folders of a model's jobs begin with."""
    return f"{candidates.index(candidate) + 1}-{slug(candidate.name)}"


def _as_trained(folder: Path, values: Values) -> Values:
    """A trial that has begun keeps its values, even if the ranges or the sampling have changed since."""
    if not (is_run(folder) and has_progress(folder)):
        return values
    config = flatten(RunFolder(folder).config)
    return {**values, **{key: config[key] for key in SEARCHED.values() if key in values}}


def _read_trial(folder: Path, values: Values) -> Trial:
    if is_run(folder) and (run := RunFolder(folder)).finished:
        objective = run.results[run.config["objective"]]
        return Trial(_as_trained(folder, values), objective, run.results["val/loss"])
    return Trial(values, error=_cause(folder).partition(". ")[0].rstrip(".") + ".")


def _cause(folder: Path) -> str:
    error = RunFolder(folder).record.get("error") if is_run(folder) else None
    return (error or "It was killed.").splitlines()[0]


def _none_finished(what: str, first: Path) -> str:
    return f"No {what} finished. The first: {_cause(first)}\nIts log is {first / LOG}"
