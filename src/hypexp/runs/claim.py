"""Gives a job a folder of its own, without ever writing over other work."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hypexp.errors import UserError
from hypexp.files import PARTIAL_SUFFIX, write_text
from hypexp.runs.folder import (
    CHECKPOINT,
    CONFIG,
    METRICS,
    RECORD,
    RESULTS,
    RunFolder,
    find_runs,
    has_progress,
    is_run,
)

LOCK = ".lock"
# Data loader workers of a job that was killed hold its lock for up to five seconds more.
_LOCK_WAIT_SECONDS = 6


def folder_in_sweep(
    sweep: Path,
    proposed: Path,
    stub: Mapping[str, Any],
    find_same: Callable[[Iterable[RunFolder]], RunFolder | None],
) -> Path:
    """Return the folder in which this job ran before, wherever in the grid it stood, or else a free one.

    `stub` is the start of its run.json. Within one launch, each point of the grid has a folder of its own.
    """

    def own(key: str, run: RunFolder) -> bool:
        return run.record.get(key) == stub[key]

    # This launch's other jobs are left out, but not one that it took over from an earlier launch.
    earlier = [run for run in readable_runs(sweep) if not own("launch", run) or "resumed_with" in run.record]
    compared = {run.path for run in earlier if (run.path / CONFIG).exists()}
    # Outside the lock, since it may read the data. The likeliest come first.
    if same := find_same(sorted(earlier, key=lambda run: not own("overrides", run))):
        return same.path
    with FileLock(sweep / LOCK):
        # A job that was requeued or killed at once, or that another launch has begun this very moment.
        for run in readable_runs(sweep):
            if run.path not in compared and own("command", run) and own("overrides", run):
                return run.path
        folder, numbers = proposed, count()
        while folder == sweep or (folder.exists() and any(folder.iterdir())):
            folder = sweep / str(next(numbers))
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / RECORD, json.dumps(stub))
        return folder


def readable_runs(sweep: Path) -> list[RunFolder]:
    runs = []
    for run in find_runs([sweep]):
        with suppress(UserError):
            if run.record:
                runs.append(run)
    return runs


def require_usable(folder: Path, is_same: Callable[[RunFolder], bool]) -> None:
    """Refuse a folder, unless it is empty, holds this same job unfinished, or holds no progress."""
    remedy = "Choose another hydra.run.dir, or leave that out."
    if not is_run(folder):
        for name in (CONFIG, METRICS, RESULTS, CHECKPOINT):
            if (folder / name).exists():
                raise UserError(f"{folder} has a {name} that this job would overwrite. {remedy}")
        return
    run = RunFolder(folder)
    if run.finished:
        raise UserError(f"{folder} holds a finished run, which is never overwritten. {remedy}")
    if has_progress(folder) and not is_same(run):
        raise UserError(f"{folder} holds an unfinished run with other settings. {remedy}")


def lock_folder(folder: Path, wait: bool) -> FileLock:
    """Hold the folder until the lock is released or the process dies, and clear what a kill half wrote."""
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=-1 if wait else _LOCK_WAIT_SECONDS)
    except Timeout:
        raise UserError(f"Another job is still running in {folder}. Wait for it, or stop it.") from None
    for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
        partial.unlink()
    return lock
