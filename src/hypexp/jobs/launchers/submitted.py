"""`hydra/launcher=slurm` and `local`: jobs that submitit starts."""

from __future__ import annotations

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from subprocess import CalledProcessError
from typing import TYPE_CHECKING, Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, filter_overrides
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher

from hypexp.console import log
from hypexp.jobs.launchers.endings import KILLED, record_interruption, settle
from hypexp.jobs.launchers.workers import GRACE_SECONDS, interrupt_once

if TYPE_CHECKING:
    from submitit import Job

POLL_SECONDS = 1.0
# Slurm's states of a job that will go on, and that submitit takes for its end.
_PAUSED = ("CONFIGURING", "REQUEUE", "RESIZING", "RESV_DEL_HOLD", "SIGNALING", "STOPPED", "SUSPENDED")
logger = logging.getLogger("hydra_plugins.hypexp")


class _WaitingLauncher(BaseSubmititLauncher):
    """Waits for every job. Hydra's gives up at the first that is lost, and leaves the rest running."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        assert self.config is not None
        deferred = []  # In mid-submission, the jobs could not be stopped.
        with _handling(signal.SIGTERM, lambda number, _: deferred.append(number)):
            jobs = self._submit(job_overrides, initial_job_idx)
        try:
            if deferred:
                signal.raise_signal(signal.SIGTERM)
            for job in jobs:
                while not _has_ended(job):
                    time.sleep(POLL_SECONDS)
        except KeyboardInterrupt:
            if self._stop([job for job in jobs if not _has_ended(job)]):
                record_interruption(self.config)
            raise
        return settle(self.config, job_overrides, dict(enumerate(map(self._outcome, jobs))))

    def _submit(self, job_overrides: Sequence[Sequence[str]], first_number: int) -> list[Job]:
        from submitit import AutoExecutor

        assert self.config is not None
        common = {field.name for field in fields(BaseQueueConf)}
        params = {
            key if key in common else f"{self._EXECUTOR}_{key}": value for key, value in self.params.items()
        }
        requeues = {key: params.pop(key) for key in list(params) if key.endswith("max_num_timeout")}
        executor = AutoExecutor(params.pop("submitit_folder"), cluster=self._EXECUTOR, **requeues)
        executor.update_parameters(**params)

        sweep = self.config.hydra.sweep
        Path(sweep.dir).mkdir(parents=True, exist_ok=True)
        if "mode" in sweep:
            Path(sweep.dir).chmod(int(str(sweep.mode), 8))
        logger.info(f"Submitting {len(job_overrides)} jobs, in {sweep.dir}")
        calls = []
        for number, overrides in enumerate(job_overrides, first_number):
            logger.info(f"\t#{number} : {' '.join(filter_overrides(overrides))}")
            calls.append((list(overrides), "hydra.sweep.dir", number, str(number), Singleton.get_state()))
        return executor.map_array(self, *zip(*calls, strict=True))

    def _outcome(self, job: Job) -> JobReturn | str:
        """Return what the job returned, or else a sentence on how it died."""
        from submitit.core.utils import UncompletedJobError

        try:
            return job.results()[0]
        except UncompletedJobError:
            return f"{self._cause_of_death(job)} Its output is in {job.paths.folder}"

    def _cause_of_death(self, job: Job) -> str:
        raise NotImplementedError

    def _stop(self, jobs: Sequence[Job]) -> bool:
        """Stop the jobs, and tell whether that worked."""
        raise NotImplementedError


class SlurmLauncher(_WaitingLauncher):
    _EXECUTOR = "slurm"

    def _cause_of_death(self, job: Job) -> str:
        return f"It was killed, and Slurm reports {job.state}."

    def _stop(self, jobs: Sequence[Job]) -> bool:
        try:
            for job in jobs:
                job.cancel()
        except (OSError, CalledProcessError):
            log(
                f"Slurm did not cancel the jobs. To stop them: scancel {' '.join(job.job_id for job in jobs)}"
            )
            return False
        return True


class LocalLauncher(_WaitingLauncher):
    _EXECUTOR = "local"

    def __call__(self, *args: Any, **kwargs: Any) -> JobReturn:
        interrupt_once()  # submitit ignores SIGTERM, which Slurm sends before it requeues a job.
        return super().__call__(*args, **kwargs)

    def _submit(self, job_overrides: Sequence[Sequence[str]], first_number: int) -> list[Job]:
        # The controllers inherit this. On Ctrl-C each would print a traceback and kill its job.
        with _handling(signal.SIGINT, signal.SIG_IGN):
            return super()._submit(job_overrides, first_number)

    def _outcome(self, job: Job) -> JobReturn | str:
        job._results_timeout_s = 0  # No network file system delays the result.
        return super()._outcome(job)

    def _cause_of_death(self, job: Job) -> str:
        return KILLED

    def _stop(self, jobs: Sequence[Job]) -> bool:
        for job in jobs:
            os.kill(int(job.job_id), signal.SIGTERM)  # to its controller, which passes that on
        deadline = time.monotonic() + GRACE_SECONDS
        while not all(job.done() for job in jobs) and time.monotonic() < deadline:
            time.sleep(0.1)
        return all(job.done() for job in jobs)


@contextmanager
def _handling(number: signal.Signals, handler: Callable[[int, Any], object] | int) -> Iterator[None]:
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def _has_ended(job: Job) -> bool:
    return job.done() and (job.paths.result_pickle.exists() or not job.state.startswith(_PAUSED))
