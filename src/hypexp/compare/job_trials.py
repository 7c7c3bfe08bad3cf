"""Runs a search's trials as ordinary jobs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from hypexp.analysis.search import CALIBRATED_LOSS, Design
from hypexp.analysis.selection import Trial
from hypexp.compare.launcher import JobLauncher
from hypexp.compare.plan import Plan, Subject
from hypexp.compare.progress import Counter
from hypexp.compare.search import Attempt, Outcome, Searching, Values, run_searches
from hypexp.config.plain import flatten
from hypexp.evaluation.predictions import TEMPERATURE
from hypexp.runs.folder import CHECKPOINT, LOG, RunFolder, has_progress, is_run


class JobTrials:
    def __init__(self, plan: Plan, jobs: JobLauncher, counter: Counter) -> None:
        self.plan, self.jobs, self.counter = plan, jobs, counter

    def run(self, searches: Mapping[Subject, Searching]) -> Iterator[tuple[Subject, Outcome]]:
        """Advance all the searches together, so that each round has enough jobs to fill a launcher."""
        return run_searches(searches, self.train)

    def train(self, wanted: Mapping[Subject, list[Attempt]]) -> dict[Subject, list[Trial]]:
        """Run those of the trials that have not finished before, and return the results of all."""
        jobs, started = {}, dict[Subject, list[tuple[Path, Values]]]()
        for subject, attempts in wanted.items():
            for attempt in attempts:
                folder, settings = self.plan.trial_job(subject, attempt)
                values = _as_trained(folder, attempt.values)
                jobs[folder] = self.plan.overrides(subject.model, values, settings, measured=False)
                started.setdefault(subject, []).append((folder, values))
        self.jobs.run(jobs, self._ended, measured=False)
        return {
            subject: [_read_trial(*each, self.plan.design) for each in own]
            for subject, own in started.items()
        }

    def describe_failure(self, subject: Subject, outcome: Outcome) -> str:
        return first_failure(self.plan.trial_job(subject, Attempt(1, {}))[0])

    def _ended(self, folder: Path) -> None:
        (folder / CHECKPOINT).unlink(missing_ok=True)  # The winner is trained anew, so no weights are needed.
        self.counter.ended(folder)


def first_failure(folder: Path) -> str:
    return f"{_cause(folder)}\nIts log is {folder / LOG}"


def _as_trained(folder: Path, values: Values) -> Values:
    """Return the values that a trial began with, if it has begun. The ranges may have changed since."""
    if not (is_run(folder) and (RunFolder(folder).finished or has_progress(folder))):
        return values
    config = flatten(RunFolder(folder).config)
    return {key: config.get(key, value) for key, value in values.items()}


def _read_trial(folder: Path, values: Values, design: Design) -> Trial:
    if is_run(folder) and (run := RunFolder(folder)).finished:
        results = run.results
        if design.on_classes:
            return Trial(values, results[design.criterion], 1 - results[design.criterion] / 100)
        return Trial(
            values, results[run.config["objective"]], results[CALIBRATED_LOSS], "", results[TEMPERATURE]
        )
    first_sentence = _cause(folder).partition(". ")[0].rstrip(".")
    return Trial(values, error=f"{first_sentence}.")


def _cause(folder: Path) -> str:
    error = RunFolder(folder).record.get("error") if is_run(folder) else None
    return (error or "It was killed.").splitlines()[0]
