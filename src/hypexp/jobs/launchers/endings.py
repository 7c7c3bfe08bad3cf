"""Records the end of jobs that could not record it themselves."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from omegaconf import DictConfig

from hypexp.files import write_text
from hypexp.jobs.sweeps import SweepListener, runs_of_launch
from hypexp.jobs.task import FAILED_OBJECTIVE
from hypexp.runs.folder import RECORD, RunFolder

KILLED = "It was killed, most often for lack of memory."


def settle(
    config: DictConfig, job_overrides: Sequence[Sequence[str]], outcomes: Mapping[int, JobReturn | str]
) -> list[JobReturn]:
    """Return the jobs' results for the sweeper. For a job that died, the outcome is the cause."""
    jobs = [tuple(filter_overrides(overrides)) for overrides in job_overrides]
    causes = {jobs[index]: outcome for index, outcome in outcomes.items() if isinstance(outcome, str)}
    if causes:
        _record_deaths(config, causes)
    failure = JobReturn(status=JobStatus.COMPLETED, _return_value=FAILED_OBJECTIVE)
    return [failure if isinstance(outcome, str) else outcome for _, outcome in sorted(outcomes.items())]


def record_interruption(config: DictConfig) -> None:
    """Mark the jobs that the launcher has stopped."""
    for run in _runs(config):
        if run.record["status"] == "running":
            _record_end(run, "interrupted", None)


def _record_deaths(config: DictConfig, causes: dict[tuple[str, ...], str]) -> None:
    unmatched = 0  # A resumed run keeps the overrides of its first attempt.
    for run in _runs(config):
        cause = causes.pop(tuple(run.record["overrides"]), None)
        if run.record["status"] == "running":
            _record_end(run, "killed", cause or KILLED)
            if cause is None:
                unmatched += 1
    if len(causes) > unmatched:
        SweepListener.unrecorded |= causes


def _runs(config: DictConfig) -> list[RunFolder]:
    return runs_of_launch(Path(config.hydra.sweep.dir), config.hydra.job.name)


def _record_end(run: RunFolder, status: str, error: str | None) -> None:
    record = run.record | {"status": status, "error": error}
    with suppress(OSError):  # The disk may be full, and the other jobs are still to be listed.
        write_text(run.path / RECORD, json.dumps(record, indent=2) + "\n")
