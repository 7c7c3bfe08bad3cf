"""Processes that run one job after another, so that each imports torch once."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

# How long a job that is told to stop may take to close its files and its W&B run.
GRACE_SECONDS = 15


class Worker:
    """One process with a pipe of its own. In a shared pool, the death of one would break them all."""

    def __init__(self, threads: int) -> None:
        from joblib import ParallelBackendBase
        from joblib.externals.loky.backend.process import LokyProcess

        limits = {
            name: os.environ.get(name, str(threads)) for name in ParallelBackendBase.MAX_NUM_THREADS_VARS
        }
        self.connection, theirs = Pipe()
        self.process = LokyProcess(target=_serve, args=(theirs,), env=limits)
        self.process.start()
        theirs.close()

    def begin(self, job: Callable[[], Any]) -> None:
        with suppress(ConnectionError):  # It has died, which `outcome` will tell.
            _send(self.connection, job)

    def has_ended(self) -> bool:
        """Whether its job has ended. A dead job's image decoders keep the pipe open for some seconds."""
        return self.connection.poll() or not self.process.is_alive()

    def outcome(self) -> Any:
        """Return what the job returned, or else a sentence on how the process died."""
        with suppress(EOFError, OSError):
            if self.connection.poll():
                return self.connection.recv()
        stop_workers([self])
        code = self.process.exitcode
        if code == -signal.SIGKILL:
            return "It was killed by SIGKILL, most often for lack of memory."
        if code < 0:
            return f"It was killed by signal {-code} ({signal.strsignal(-code)})."
        return f"Its process exited in mid-job, with status {code}."


# Kept between launches: a comparison has two rounds of jobs, and a search has many.
idle_workers: list[Worker] = []


def stop_workers(workers: Iterable[Worker]) -> None:
    """Let the workers exit, and kill those that take too long."""
    workers, deadline = list(workers), time.monotonic() + GRACE_SECONDS
    try:
        for worker in workers:
            worker.connection.close()
        for worker in workers:
            while worker.process.is_alive() and time.monotonic() < deadline:
                time.sleep(0.02)
    finally:
        for worker in workers:
            if worker.process.is_alive():
                os.kill(worker.process.pid, signal.SIGKILL)
            worker.process.join()


def stop_idle_workers() -> None:
    stop_workers(idle_workers)
    idle_workers.clear()


def interrupt_once() -> None:
    """Treat SIGTERM as Ctrl-C, and heed only the first: the terminal and the launcher may both send one."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        if not interrupted:
            interrupted = True
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)


def _serve(connection: Connection) -> None:
    interrupt_once()
    try:
        with suppress(EOFError, ConnectionError):  # The launcher has no more jobs, or is gone.
            while True:
                job = connection.recv()
                _send(connection, job())
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        stop_idle_workers()  # In a sweep of comparisons, a worker has workers.


def _send(connection: Connection, value: Any) -> None:
    from joblib import wrap_non_picklable_objects

    connection.send(wrap_non_picklable_objects(value, keep_wrapper=False))
