"""The one way to run a command, which the command line and `hypexp.run` share."""

import os
import shlex
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.utils import run_job as hydra_job
from hydra.types import HydraContext, RunMode

from hypexp import distributed
from hypexp.checks import require
from hypexp.console import already_logged, console, log
from hypexp.errors import UserError
from hypexp.jobs.arguments import key_of
from hypexp.jobs.catalogue import COMMANDS, require_command
from hypexp.jobs.hydra_session import hydra_session
from hypexp.jobs.job import run_job
from hypexp.jobs.launch import Launch, new_launch_name
from hypexp.jobs.launchers.workers import stop_idle_workers
from hypexp.jobs.messages import short_message
from hypexp.jobs.sweeps import SweepListener, list_unfinished, repeat_command
from hypexp.jobs.task import Work, run_task
from hypexp.jobs.wandb_sweep import close_wandb_sweep
from hypexp.runs.claim import readable_runs
from hypexp.runs.folder import RunFolder


@dataclass(frozen=True)
class Result:
    """What a command made: its folder, and the content of its results.json."""

    folder: Path
    results: dict[str, Any]
    jobs: list["Result"] = field(default_factory=list)  # of a sweep, which has no results of its own


class UnfinishedSweepError(UserError):
    """Some of a sweep's jobs did not finish. They have been listed, each with its cause."""


def run_command(command: str, words: Sequence[str]) -> Result:
    """Run a command with the words that follow it on a command line. A mistake raises `UserError`."""
    require_command(command)
    distributed.init_groups()
    launch = Launch(command, tuple(words), distributed.broadcast(new_launch_name(command)))
    with explaining_mistakes(command), _callers_state_kept(), hydra_session(launch) as (hydra, arguments):
        require(
            not (arguments.help or arguments.hydra_help or arguments.cfg or arguments.info),
            f"Help and configs are shown by the command line. Try: hypexp {command} --help",
        )
        if command == "compare":
            from hypexp.compare.defaults import default_overrides

            arguments.overrides += default_overrides(hydra, arguments.overrides)
        if arguments.multirun or "hydra.mode=MULTIRUN" in arguments.overrides:
            return _run_sweep(hydra, launch, arguments)
        return _run_once(hydra, launch, arguments)


@contextmanager
def explaining_mistakes(command: str) -> Iterator[None]:
    """Raise a `UserError`, with the cause and the remedy, in place of any failure that is no bug."""
    try:
        yield
    except Exception as error:
        message = short_message(error, COMMANDS[command].schema)
        if message is None or (isinstance(error, UserError) and message == str(error)):
            raise
        raise UserError(message) from error


def _work_of(command: str) -> Work:
    if command == "compare":
        from hypexp.compare.driver import run_comparison

        return run_comparison
    return run_job


def _run_once(hydra: Hydra, launch: Launch, arguments: Namespace) -> Result:
    overrides = [*arguments.overrides, "hydra.mode=RUN"]
    with ExitStack() as cleanup:
        # Hydra makes a folder for every job. A resumed one has its own, and the working one may be read-only.
        if any(key_of(word) == "resume" and word not in ("resume=", "resume=null") for word in overrides):
            overrides.insert(0, f"hydra.run.dir='{cleanup.enter_context(TemporaryDirectory())}'")
        task = partial(run_task, launch, _work_of(launch.command))
        config = hydra.compose_config(arguments.config_name or launch.command, overrides, RunMode.RUN)
        context = HydraContext(hydra.config_loader, Callbacks(config))
        outcome = hydra_job(task, config, "hydra.run.dir", None, context, configure_logging=False)
    if isinstance(outcome._return_value, Exception):
        raise outcome._return_value  # Reading `return_value` would print a heading of Hydra's first.
    return Result(launch.folders[0], RunFolder(launch.folders[0]).results)


def _run_sweep(hydra: Hydra, launch: Launch, arguments: Namespace) -> Result:
    SweepListener.folder, SweepListener.unrecorded = None, {}
    task = partial(run_task, launch, _work_of(launch.command))
    overrides = [*arguments.overrides, "hydra.mode=MULTIRUN"]
    stopped = True
    try:
        hydra.multirun(arguments.config_name or launch.command, task, overrides, with_log_configuration=False)
        stopped = False
    finally:
        unfinished = _close_sweep(launch, stopped)
    folder = SweepListener.folder
    assert folder is not None
    if unfinished:
        raise UnfinishedSweepError(f"{unfinished} of the jobs in {folder} did not finish.")
    if launch.command == "compare":
        from hypexp.compare.driver import report_on_sweep

        report_on_sweep(folder)
    jobs = [Result(run.path, run.results) for run in readable_runs(folder) if run.path.parent == folder]
    return Result(folder, {}, jobs)


def _close_sweep(launch: Launch, stopped: bool) -> int:
    """Print a sweep's closing lines, and return the number of its jobs that did not finish."""
    folder = SweepListener.folder
    if folder is None or not folder.is_dir() or not distributed.is_main():
        return 0
    if [path.name for path in folder.iterdir()] == ["multirun.yaml"] and not SweepListener.unrecorded:
        return 0  # It was refused before its first job.
    unfinished = list_unfinished(launch, folder)
    if stopped or unfinished:
        log(f"To skip the finished jobs and resume the rest: {repeat_command(launch, folder)}")
    if COMMANDS[launch.command].logged:
        log(f"For tables and figures: hypexp report {shlex.quote(f'runs={folder}')}")
    close_wandb_sweep(launch, folder, failed=stopped or bool(unfinished))
    return unfinished


@contextmanager
def _callers_state_kept() -> Iterator[None]:
    """Give the command the state that it needs, and the caller's back afterwards."""
    environment, quiet = dict(os.environ), console.quiet
    console.quiet = not distributed.is_main()
    already_logged.clear()
    try:
        with _torch_as_it_starts():
            yield
    finally:
        stop_idle_workers()
        console.quiet = quiet
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


@contextmanager
def _torch_as_it_starts() -> Iterator[None]:
    """Set aside the caller's modes, so that a command gives the same results as on the command line."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with ExitStack() as modes:
        modes.enter_context(torch.random.fork_rng(gpus))
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                modes.enter_context(torch.autocast(kind, enabled=False))
        if (
            torch.get_default_device().type != "cpu"
        ):  # This mode slows every call, so only where it is needed.
            modes.enter_context(torch.device("cpu"))
        modes.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield
