"""`hydra/launcher=parallel`: jobs side by side on this machine."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, configure_log
from hydra_plugins.hydra_joblib_launcher.joblib_launcher import JoblibLauncher

from hypexp.checks import require
from hypexp.jobs.launchers.endings import record_interruption, settle
from hypexp.jobs.launchers.workers import Worker, idle_workers, stop_workers

POLL_SECONDS = 0.5
logger = logging.getLogger("hydra_plugins.hypexp")


class ParallelLauncher(JoblibLauncher):
    """Runs jobs in workers, and replaces one whose job dies. joblib would end all the others too."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        from hydra_plugins.hydra_joblib_launcher._core import execute_job
        from joblib import effective_n_jobs

        config = self.config
        assert config is not None
        require(self.joblib["n_jobs"] != 0, "hydra.launcher.n_jobs must be 1 or more, or -1 for every core.")
        require(
            self.joblib["timeout"] is None, "Jobs have no time limit here. Leave hydra.launcher.timeout out."
        )
        n_jobs = effective_n_jobs(self.joblib["n_jobs"])
        configure_log(config.hydra.hydra_logging, config.hydra.verbose)
        Path(config.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
        logger.info(f"Launching {len(job_overrides)} jobs, {n_jobs} at a time, in {config.hydra.sweep.dir}")
        shared = (self.hydra_context, config, self.task_function, Singleton.get_state())
        jobs = [
            partial(execute_job, number, overrides, *shared)
            for number, overrides in enumerate(job_overrides, initial_job_idx)
        ]
        try:
            outcomes = _run(jobs, n_jobs)
        except BaseException:
            record_interruption(config)
            raise
        return settle(config, job_overrides, outcomes)


def _run(jobs: Sequence[Callable[[], JobReturn]], n_jobs: int) -> dict[int, JobReturn | str]:
    from joblib import cpu_count

    threads = max(1, cpu_count() // n_jobs)
    queue = deque(range(len(jobs)))
    busy: dict[Worker, int] = {}
    outcomes = {}
    try:
        while queue or busy:
            starting = []
            while queue and len(busy) < n_jobs:
                worker = idle_workers.pop() if idle_workers else Worker(threads)
                if worker.process.is_alive():
                    busy[worker] = queue.popleft()
                    starting.append(worker)
            for worker in starting:  # Only once all have been started, since this waits for each.
                worker.begin(jobs[busy[worker]])
            wait([worker.connection for worker in busy], POLL_SECONDS)
            for worker in [worker for worker in busy if worker.has_ended()]:
                outcomes[busy[worker]] = worker.outcome()
                del busy[worker]
                idle_workers.append(worker)
    finally:
        for worker in busy:
            worker.process.terminate()
        stop_workers(busy)
    return outcomes
