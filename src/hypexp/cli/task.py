"""Hydra's task function: settles one job's config, finds it a folder and runs it there."""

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
from hypexp.cli.arguments import key_of
from hypexp.cli.catalogue import COMMANDS
from hypexp.cli.configure import resolve_config
from hypexp.cli.launch import Launch, restore_visible_gpus
from hypexp.cli.messages import is_full_disk, short_message
from hypexp.cli.session import Assignment, conduct, stub_record
from hypexp.console import console, say
from hypexp.errors import UserError
from hypexp.runs.claim import folder_in_sweep, identity_of, lock_folder, require_usable
from hypexp.runs.folder import RunFolder, is_run
from hypexp.settings.checks import require
from hypexp.settings.job import JobConfig

# A failed job ranks last in a search that maximises validation accuracy.
FAILED_OBJECTIVE = -math.inf
# Ranks that fail for the same reason do so within moments of each other.
_FAILURE_MEETING = timedelta(seconds=30)


class RankLeftAloneError(RuntimeError):
    """One rank failed while the others are in mid-step, so no further job can run."""


class _UnrecordedError(UserError):
    """A failure that no folder holds. A sweep could not list it, so it ends the sweep."""


def run_task(launch: Launch, composed: DictConfig) -> float | None:
    restore_visible_gpus(launch)
    distributed.init_groups()
    console.quiet = not distributed.is_main()
    hydra = HydraConfig.get()
    proposed = Path(hydra.runtime.output_dir)
    sweep = Path(hydra.sweep.dir).absolute() if hydra.mode == RunMode.MULTIRUN else None
    overrides = list(hydra.overrides.task)
    if sweep:
        say(f"\nJob {hydra.job.num}: {' '.join(overrides)}")
    elif hydra.sweeper.get("params"):
        say("This is one job with the experiment's settings. Add -m to run its whole grid.")
    try:
        objective = _run(launch, composed, overrides, proposed, sweep)
    except Exception as error:
        if not distributed.barrier(_FAILURE_MEETING):
            raise RankLeftAloneError(
                f"Rank {distributed.rank()} failed alone: {_cause(error, launch)}"
            ) from error
        if sweep is None or isinstance(error, _UnrecordedError) or is_full_disk(error):
            raise
        say(f"Failed: {_cause(error, launch)}")
        objective = FAILED_OBJECTIVE
    else:
        distributed.barrier()
    finally:
        with suppress(OSError):
            proposed.rmdir()  # Hydra made it, and it is empty if the job went elsewhere or never began.
    return distributed.broadcast(objective) if sweep else objective


def _run(
    launch: Launch, composed: DictConfig, overrides: list[str], proposed: Path, sweep: Path | None
) -> float | None:
    with ExitStack() as held:
        with _before_any_record(launch):
            config, values = _settle(launch, composed, overrides, sweep is not None)
            identity = identity_of(launch.command, values, _swept_keys(launch) if sweep else ())
            resuming = bool(values.get("resume"))
            folder, earlier = Path(values["resume"]) if resuming else proposed, {}
            with distributed.synchronised():
                if distributed.is_main():
                    with _before_any_record(launch):
                        folder = _claim(
                            held, folder, sweep, stub_record(launch, overrides, identity), resuming
                        )
                        earlier = RunFolder(folder).record if is_run(folder) else {}
        folder, earlier = distributed.broadcast((folder, earlier))
        if earlier.get("status") == "finished":
            say(f"Already finished: {folder}")
            return earlier.get("objective")
        if not resuming and earlier.get("identity") != identity:
            earlier = {}
        return conduct(launch, Assignment(folder, sweep, overrides, identity, values, earlier), config)


def _settle(
    launch: Launch, composed: DictConfig, overrides: list[str], sweeping: bool
) -> tuple[JobConfig | UserError, dict[str, Any]]:
    """In a sweep, an invalid config still gets a folder and a W&B run, where it is marked as failed."""
    values = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    require(
        not (sweeping and values.get("resume")),
        "To resume a sweep, repeat its command with hydra.sweep.dir=FOLDER, not resume=.",
    )
    require(
        distributed.world_size() == 1 or COMMANDS[launch.command].parallel,
        f"hypexp {launch.command} runs in one process. Start it without torchrun.",
    )
    try:
        config = resolve_config(launch.command, values, overrides, sweeping)
    except UserError as error:
        if sweeping:
            return error, values
        raise
    return config, asdict(config)


def _swept_keys(launch: Launch) -> set[str]:
    grid = HydraConfig.get().sweeper.get("params") or {}
    entries = [*launch.words, *(f"{key}={values}" for key, values in grid.items())]
    return {key_of(entry) for entry in entries if "," in entry or "(" in entry}


def _claim(held: ExitStack, folder: Path, sweep: Path | None, stub: dict[str, Any], resuming: bool) -> Path:
    if sweep:
        folder = folder_in_sweep(sweep, folder, stub)
    elif not resuming:
        require_usable(folder, stub["identity"])
    held.callback(lock_folder(folder, wait=sweep is not None).release)
    if not sweep and not resuming:
        require_usable(folder, stub["identity"])  # Another job may have finished here while this one waited.
    return folder


@contextmanager
def _before_any_record(launch: Launch) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _UnrecordedError(_cause(error, launch)) from error


def _cause(error: Exception, launch: Launch) -> str:
    return short_message(error, COMMANDS[launch.command].schema) or repr(error)
