"""Hydra's task function: makes a request of a composed config, and keeps a failure from ending a sweep."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from hypexp import distributed
from hypexp.checks import require
from hypexp.config.identity import swept_keys
from hypexp.config.job import ClassifierConfig, JobConfig
from hypexp.console import console, log
from hypexp.data.cache import reading_once
from hypexp.errors import UserError
from hypexp.files import is_full_disk
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.configure import resolve_config
from hypexp.jobs.launch import Launch, restore_visible_gpus
from hypexp.jobs.messages import short_message
from hypexp.jobs.request import Request
from hypexp.jobs.resolvers import register_resolvers

# A failed job ranks last in a search that maximises validation accuracy.
FAILED_OBJECTIVE = -math.inf
# Ranks that fail for the same reason do so within moments of each other.
_FAILURE_TIMEOUT = timedelta(seconds=30)

# Carries a request out, and returns the objective that a search maximises.
Work = Callable[[Request], float | None]


class RankLeftAloneError(RuntimeError):
    """One rank failed while the others are in mid-step, so no further job can run."""


class _UnrecordedError(Exception):
    """A failure that no folder holds. A sweep could not list it, so it ends the sweep."""


class _UnrecordedUserError(_UnrecordedError, UserError):
    """Such a failure that is no bug, and so gets no traceback."""


def run_task(launch: Launch, work: Work, composed: DictConfig | dict[str, Any]) -> float | None:
    """Do the work for one composed config, in this process or in a launcher's."""
    restore_visible_gpus(launch)
    distributed.init_groups()
    console.quiet = bool(launch.parent) or not distributed.is_main()
    hydra = HydraConfig.get()
    sweeping = hydra.mode == RunMode.MULTIRUN
    if sweeping:
        log(f"\nJob {hydra.job.num}: {' '.join(hydra.overrides.task)}")
    elif hydra.sweeper.get("params"):
        log("This is one job with the experiment's settings. Add -m to run its whole grid.")
    try:
        with reading_once():
            with before_any_record(launch):
                request = _request(launch, composed)
            objective = work(request)
    except Exception as error:
        cause = _cause(error, launch)
        if not distributed.barrier(_FAILURE_TIMEOUT):
            raise RankLeftAloneError(f"Rank {distributed.rank()} failed alone: {cause}") from error
        if not sweeping or isinstance(error, _UnrecordedError) or is_full_disk(error):
            raise
        log(f"Failed: {cause}")
        objective = FAILED_OBJECTIVE
    else:
        distributed.barrier()
    finally:
        with suppress(OSError):
            # Hydra made it, and it is empty if the job went elsewhere or never began.
            Path(hydra.runtime.output_dir).rmdir()
    return distributed.broadcast(objective) if sweeping else objective


@contextmanager
def before_any_record(launch: Launch) -> Iterator[None]:
    """Mark a failure in the block as one that no run's folder holds."""
    try:
        yield
    except Exception as error:
        is_bug = short_message(error, COMMANDS[launch.command].schema) is None
        raise (_UnrecordedError if is_bug else _UnrecordedUserError)(_cause(error, launch)) from error


def _request(launch: Launch, composed: DictConfig | dict[str, Any]) -> Request:
    hydra = HydraConfig.get()
    sweep = Path(hydra.runtime.cwd, hydra.sweep.dir) if hydra.mode == RunMode.MULTIRUN else None
    register_resolvers()
    plain = composed if isinstance(composed, dict) else OmegaConf.to_container(composed, resolve=True)
    values, overrides = cast(dict[str, Any], plain), list(hydra.overrides.task)
    require(
        not (sweep and values.get("resume")),
        "To resume a sweep, repeat its command with hydra.sweep.dir=FOLDER, not resume=.",
    )
    require(
        distributed.world_size() == 1 or COMMANDS[launch.command].parallel,
        f"hypexp {launch.command} runs in one process. Start it without torchrun.",
    )
    swept = []
    if sweep and not launch.parent:
        grid = hydra.sweeper.get("params") or {}
        swept = swept_keys([*launch.words, *(f"{key}={choices}" for key, choices in grid.items())])
    resolved: JobConfig | UserError
    try:
        resolved = resolve_config(launch.command, values, overrides, Path(hydra.runtime.cwd))
    except UserError as error:
        if not sweep:
            raise
        resolved = error
    if isinstance(resolved, ClassifierConfig):
        resolved.allow_changed_code = values["allow_changed_code"]  # Allowing one change allows no later one.
    return Request(launch, overrides, values, resolved, Path(hydra.runtime.output_dir), sweep, swept)


def _cause(error: Exception, launch: Launch) -> str:
    return short_message(error, COMMANDS[launch.command].schema) or repr(error)
