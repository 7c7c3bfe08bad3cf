"""Takes a comparison as far as a number of seeds: tunes each model, and then trains and tests its winners."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hypexp.analysis.pooling import pool_folds
from hypexp.analysis.search import Budget, Search, Split
from hypexp.compare.head_trials import HeadTrials
from hypexp.compare.job_trials import JobTrials, first_failure
from hypexp.compare.launcher import JobLauncher
from hypexp.compare.plan import Plan, Subject
from hypexp.compare.progress import Counter
from hypexp.compare.search import Space, search
from hypexp.config.compare import EACH_RUN
from hypexp.errors import UserError
from hypexp.runs.folder import POOLED, RunFolder, is_run


@dataclass
class Procedure:
    plan: Plan
    spaces: Mapping[str, Space]  # by model
    trials: JobTrials | HeadTrials
    jobs: JobLauncher
    counter: Counter

    def tune(self, seeds: int, done: Sequence[Search]) -> Iterator[Search]:
        """Run the searches that so many seeds need and that are not `done`, and yield each as it ends."""
        design, budget = self.plan.design, Budget.of(self.plan.design.trials)
        splits = dict.fromkeys(map(design.tuned_on, design.splits(seeds)))
        known = {Subject(each.model, each.split) for each in done}
        needed = [Subject(model, split) for split in splits for model in self.spaces]
        subjects = [subject for subject in needed if subject not in known]
        searches = {
            each: search(self.spaces[each.model], budget, self.plan.search_seed(each), design.by_loss)
            for each in subjects
        }
        with self.counter.stage("Trials", len(subjects) * sum(budget)):
            for subject, outcome in self.trials.run(searches):
                if outcome.best is None:
                    cause = self.trials.describe_failure(subject, outcome)
                    raise UserError(f"No trial of {subject.model} finished. The first failure was: {cause}")
                ranges = {
                    name: [axis.low, axis.high] for name, axis in self.spaces[subject.model].axes.items()
                }
                yield Search(
                    subject.model, ranges, outcome.trials, outcome.best, outcome.edges, subject.split
                )

    def test(self, seeds: int, searches: Sequence[Search]) -> dict[str, list[str]]:
        """Train and test the winners that have not been yet. Return each model's run for each seed."""
        design, by_subject = self.plan.design, {Subject(each.model, each.split): each for each in searches}
        # Split by split, so that whatever else happens on the machine affects every model alike.
        jobs = {
            Subject(model, split): self.plan.tested_job(
                by_subject[Subject(model, design.tuned_on(split))], split
            )
            for split in design.splits(seeds)
            for model in self.spaces
        }
        with self.counter.stage("Tested runs", len(jobs)):
            self.jobs.run(dict(jobs.values()), self.counter.ended)

        runs = {}
        for model in self.spaces:
            folders = [
                [jobs[Subject(model, Split(repeat, fold))][0] for fold in range(design.folds or 1)]
                for repeat in range(seeds)
            ]
            if not any(all(map(_has_finished, folds)) for folds in folders):
                cause = first_failure(next(each for each in folders[0] if not _has_finished(each)))
                raise UserError(f"No seed of {model} finished. The first failure was: {cause}")
            places = [self._as_one_run(model, repeat, folds) for repeat, folds in enumerate(folders)]
            runs[model] = [place.relative_to(self.plan.folder).as_posix() for place in places]
        return runs

    def _as_one_run(self, model: str, repeat: int, folds: Sequence[Path]) -> Path:
        if not self.plan.design.folds:
            return folds[0]
        folder = self.plan.folder / POOLED / f"{self.plan.stem(model)}-repeat{repeat}"
        pool_folds(list(map(RunFolder, folds)), folder, repeat, self.plan.design.tuning == EACH_RUN)
        return folder


def _has_finished(folder: Path) -> bool:
    return is_run(folder) and RunFolder(folder).finished
