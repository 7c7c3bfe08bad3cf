"""Hydra's task function: resolves one job's config, finds it a folder and runs it there."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from hypexp import distributed
from hypexp.checks import require
from hypexp.config.identity import swept_keys
from hypexp.config.job import ClassifierConfig
from hypexp.console import console, log
from hypexp.errors import UserError
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.configure import resolve_config
from hypexp.jobs.launch import Launch, restore_visible_gpus
from hypexp.jobs.messages import is_full_disk, short_message
from hypexp.jobs.session import run_job
from hypexp.jobs.spec import JobSpec
from hypexp.models.changes import changes_to_work, require_same_code, require_same_inputs, with_changes
from hypexp.runs.claim import folder_in_sweep, lock_folder, require_usable
from hypexp.runs.folder import RunFolder, has_progress, is_run

# A failed job ranks last in a search that maximises validation accuracy.
FAILED_OBJECTIVE = -math.inf
# Ranks that fail for the same reason do so within moments of each other.
_FAILURE_TIMEOUT = timedelta(seconds=30)

Composed = DictConfig | dict[str, Any]


class RankLeftAloneError(RuntimeError):
    """One rank failed while the others are in mid-step, so no further job can run."""


class _UnrecordedError(Exception):
    """A failure that no folder holds. A sweep could not list it, so it ends the sweep."""


class _UnrecordedUserError(_UnrecordedError, UserError):
    """One that is no bug, and so gets no traceback."""


def run_task(launch: Launch, composed: Composed) -> float | None:
    restore_visible_gpus(launch)
    distributed.init_groups()
    console.quiet = bool(launch.parent) or not distributed.is_main()
    hydra = HydraConfig.get()
    proposed = Path(hydra.runtime.output_dir)
    sweep = Path(hydra.runtime.cwd, hydra.sweep.dir) if hydra.mode == RunMode.MULTIRUN else None
    overrides = list(hydra.overrides.task)
    if sweep:
        log(f"\nJob {hydra.job.num}: {' '.join(overrides)}")
    elif hydra.sweeper.get("params"):
        log("This is one job with the experiment's settings. Add -m to run its whole grid.")
    try:
        objective = _run(launch, composed, overrides, proposed, sweep)
    except Exception as error:
        if not distributed.barrier(_FAILURE_TIMEOUT):
            raise RankLeftAloneError(
                f"Rank {distributed.rank()} failed alone: {_cause(error, launch)}"
            ) from error
        if sweep is None or isinstance(error, _UnrecordedError) or is_full_disk(error):
            raise
        log(f"Failed: {_cause(error, launch)}")
        objective = FAILED_OBJECTIVE
    else:
        distributed.barrier()
    finally:
        with suppress(OSError):
            proposed.rmdir()  # Hydra made it, and it is empty if the job went elsewhere or never began.
    return distributed.broadcast(objective) if sweep else objective


def _run(
    launch: Launch, composed: Composed, overrides: list[str], proposed: Path, sweep: Path | None
) -> float | None:
    from hypexp.data.cache import reading_once  # Help does not wait for NumPy.

    with ExitStack() as held:
        held.enter_context(reading_once())
        with _before_any_record(launch):
            spec = _specify(launch, composed, overrides, sweep)
            folder, earlier = proposed, dict[str, Any]()
            with distributed.synchronised():
                if distributed.is_main():
                    with _before_any_record(launch):
                        folder = _claim(held, spec, proposed)
                        earlier = _earlier_attempt(spec, folder)
        folder, earlier = distributed.broadcast((folder, earlier))
        # A finished comparison can take more seeds, and skips the jobs that it has run.
        if earlier.get("status") == "finished" and not COMMANDS[launch.command].starts_jobs:
            log(f"Already finished: {folder}")
            return earlier.get("objective")
        return run_job(spec, folder, earlier)


def _specify(launch: Launch, composed: Composed, overrides: list[str], sweep: Path | None) -> JobSpec:
    plain = composed if isinstance(composed, dict) else OmegaConf.to_container(composed, resolve=True)
    values = cast(dict[str, Any], plain)
    require(
        not (sweep and values.get("resume")),
        "To resume a sweep, repeat its command with hydra.sweep.dir=FOLDER, not resume=.",
    )
    require(
        distributed.world_size() == 1 or COMMANDS[launch.command].parallel,
        f"hypexp {launch.command} runs in one process. Start it without torchrun.",
    )
    swept = _swept_keys(launch) if sweep and not launch.parent else []
    try:
        config = resolve_config(launch.command, values, overrides, sweep is not None)
    except UserError as error:
        if sweep:
            return JobSpec(launch, overrides, sweep, swept, error, values)
        raise
    if isinstance(config, ClassifierConfig):
        config.allow_changed_code = values["allow_changed_code"]  # Allowing one change allows no later one.
    return JobSpec(launch, overrides, sweep, swept, config, asdict(config))


def _swept_keys(launch: Launch) -> list[str]:
    grid = HydraConfig.get().sweeper.get("params") or {}
    return swept_keys([*launch.words, *(f"{key}={values}" for key, values in grid.items())])


def _claim(held: ExitStack, spec: JobSpec, proposed: Path) -> Path:
    if spec.launch.parent:
        held.callback(lock_folder(folder := proposed, wait=True).release)
    elif spec.sweep:
        folder = folder_in_sweep(spec.sweep, proposed, spec.stub_record(), spec.find_among)
        held.callback(lock_folder(folder, wait=True).release)
    elif spec.values.get("resume"):
        folder = Path(spec.values["resume"])
        held.callback(lock_folder(folder, wait=False).release)
    else:
        require_usable(folder := proposed, spec.has_settings_of)
        held.callback(lock_folder(folder, wait=False).release)
        require_usable(folder, spec.has_settings_of)  # Another job may have finished while this one waited.
    return folder


def _earlier_attempt(spec: JobSpec, folder: Path) -> dict[str, Any]:
    """The run.json of this job's earlier attempt, if any. Work with other data or code is refused."""
    if not is_run(folder):
        return {}
    run, resuming = RunFolder(folder), bool(spec.values.get("resume"))
    if not (spec.sweep or resuming or spec.has_settings_of(run)):
        return {}
    done = run.finished and not COMMANDS[spec.launch.command].starts_jobs
    has_work = bool(spec.sweep) if done else has_progress(folder)
    if not has_work:
        return run.record
    anew = "choose another hydra.sweep.dir" if spec.sweep else "start a new run"
    require_same_inputs(spec.changed_inputs(run), folder, anew)
    changes = changes_to_work(run, spec.values)
    require_same_code(changes, spec.values.get("allow_changed_code", False))
    return with_changes(run.record, changes)


@contextmanager
def _before_any_record(launch: Launch) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_bug = short_message(error, COMMANDS[launch.command].schema) is None
        raise (_UnrecordedError if is_bug else _UnrecordedUserError)(_cause(error, launch)) from error


def _cause(error: Exception, launch: Launch) -> str:
    return short_message(error, COMMANDS[launch.command].schema) or repr(error)
