"""Runs a comparison's two rounds of jobs: every model's trials, and then each winner with new seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hypexp.analysis.search import Search
from hypexp.analysis.selection import Trial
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
    trials: Mapping[str, Sequence[Values]]  # by entry, so a model that is listed twice is tuned once
    folder: Path
    group: str  # in W&B

    @property
    def trial_count(self) -> int:
        return sum(map(len, self.trials.values()))

    @property
    def job_count(self) -> int:
        return self.trial_count + self.config.seeds * len(self.candidates)

    def run(self, jobs: JobLauncher, on_end: Callable[[Path], None]) -> list[Search]:
        """Run the jobs that have not finished yet, and return each model's search."""
        trials: dict[Path, Overrides] = {}
        for candidate in self.candidates:
            trials |= self._trial_jobs(candidate)
        jobs.run(trials, on_end)

        searches = list(map(self._search, self.candidates))
        winners = list(map(self._winner_jobs, self.candidates, searches))
        # Seed by seed, so that whatever else happens on the machine affects every model alike.
        seeds: dict[Path, Overrides] = {}
        for same_seed in zip(*(own.items() for own in winners), strict=True):
            seeds.update(same_seed)
        jobs.run(seeds, on_end)

        for candidate, own in zip(self.candidates, winners, strict=True):
            if not any(is_run(folder) and RunFolder(folder).finished for folder in own):
                raise UserError(_none_finished(f"seed of {candidate.name}", next(iter(own))))
        return [
            replace(search, runs=[folder.relative_to(self.folder).as_posix() for folder in own])
            for search, own in zip(searches, winners, strict=True)
        ]

    def _trial_jobs(self, candidate: Candidate) -> dict[Path, Overrides]:
        first = next(each for each in self.candidates if each.entry == candidate.entry)
        jobs = {}
        for number, values in enumerate(self.trials[first.entry], 1):
            folder = self.folder / TRIALS / f"{stem_of(first, self.candidates)}-trial{number}"
            words = self._overrides(first, _as_trained(folder, values), self.config.seed)
            words |= overrides_of({"test": False})
            # A trial must not see the test images, so it is neither attacked nor scored.
            jobs[folder] = {
                key: word for key, word in words.items() if not under(key, ("attack", "eps", "ood"))
            }
        return jobs

    def _search(self, candidate: Candidate) -> Search:
        folders = list(self._trial_jobs(candidate))
        trials = list(map(_read_trial, folders, self.trials[candidate.entry]))
        search = Search(candidate.name, candidate.ranges, trials)
        if search.best is None:
            raise UserError(_none_finished(f"trial of {candidate.name}", folders[0]))
        return search

    def _winner_jobs(self, candidate: Candidate, search: Search) -> dict[Path, Overrides]:
        """Return a job for each seed of the best trial. A model's second copy gets different seeds."""
        assert search.best is not None
        first = self.config.seed + 1 + MOST_SEEDS * candidate.repeat
        stem = f"{stem_of(candidate, self.candidates)}-trial{search.best + 1}"
        values = search.trials[search.best].values
        seeds = [seed % 2**32 for seed in range(first, first + self.config.seeds)]
        return {
            self.folder / SEEDS / f"{stem}-seed{seed}": self._overrides(candidate, values, seed)
            for seed in seeds
        }

    def _overrides(self, candidate: Candidate, values: Values, seed: int) -> Overrides:
        """Return a job's overrides. What tells the jobs apart comes first, since W&B names a run by it."""
        chosen = {key: values[key] for key in SEARCHED.values() if key in values}
        overrides = {"model": candidate.overrides["model"]} | overrides_of(chosen | {"seed": seed})
        for key, word in candidate.overrides.items():
            overrides.setdefault(key, word)
        return overrides | overrides_of(
            {"model.name": candidate.name, "report": False, "wandb.group": self.group}
        )


def stem_of(candidate: Candidate, candidates: Sequence[Candidate]) -> str:
    """Return what the folders of a model's jobs begin with."""
    return f"{candidates.index(candidate) + 1}-{slug(candidate.name)}"


def _as_trained(folder: Path, values: Values) -> Values:
    """Return the values that a trial began with, if it has begun. The ranges may have changed since."""
    if not (is_run(folder) and has_progress(folder)):
        return values
    config = flatten(RunFolder(folder).config)
    return {**values, **{key: config[key] for key in SEARCHED.values() if key in values}}


def _read_trial(folder: Path, values: Values) -> Trial:
    if is_run(folder) and (run := RunFolder(folder)).finished:
        objective = run.results[run.config["objective"]]
        return Trial(_as_trained(folder, values), objective, run.results["val/loss"])
    first_sentence = _cause(folder).partition(". ")[0].rstrip(".")
    return Trial(values, error=f"{first_sentence}.")


def _cause(folder: Path) -> str:
    error = RunFolder(folder).record.get("error") if is_run(folder) else None
    return (error or "It was killed.").splitlines()[0]


def _none_finished(what: str, first: Path) -> str:
    return f"No {what} finished. The first failure was: {_cause(first)}\nIts log is {first / LOG}"
