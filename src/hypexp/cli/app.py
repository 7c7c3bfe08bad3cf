"""Runs one command line through Hydra, and turns its outcome into an exit status."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from hypexp import distributed
from hypexp.console import already_logged, console, log
from hypexp.jobs.arguments import for_hydra, key_of
from hypexp.jobs.catalogue import COMMANDS, CONF
from hypexp.jobs.choices import introduction
from hypexp.jobs.launch import Launch, new_launch_name
from hypexp.jobs.launchers import replace_launchers
from hypexp.jobs.launchers.workers import stop_idle_workers
from hypexp.jobs.messages import short_message
from hypexp.jobs.sweeps import SweepListener, close_sweep, repeat_command
from hypexp.jobs.task import RankLeftAloneError, run_task
from hypexp.jobs.wandb_sweep import close_wandb_sweep


class Terminated(KeyboardInterrupt):
    """SIGTERM, which a scheduler sends before it kills, is handled as Ctrl-C is."""


def run_command(command: str, words: Sequence[str]) -> int:
    distributed.init_groups()
    console.quiet = not distributed.is_main()
    launch = Launch(command, tuple(words), distributed.broadcast(new_launch_name(command)))
    SweepListener.folder, SweepListener.unrecorded = None, {}
    status = 0
    try:
        _run_hydra(launch)
    except KeyboardInterrupt as interrupt:
        status = 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)
    except RankLeftAloneError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # An orderly exit would wait for the other ranks, which are waiting for this one.
    except Exception as error:
        message = short_message(error, COMMANDS[command].schema)
        if message is None:
            raise
        if distributed.is_main():
            print(f"error: {message}", file=sys.stderr)
        status = 1
    finally:
        status = _conclude_sweep(launch, status)
    if status < 128:
        # torchrun stops every rank when one exits with an error, so none leaves before the first has spoken.
        distributed.barrier()
        distributed.destroy_groups()
    return status


def _run_hydra(launch: Launch) -> None:
    arguments = for_hydra(launch.words, launch.name, launch.command)
    if {"-h", "--help"} & set(arguments):
        print(introduction(launch.command))

    already_logged.clear()
    failures: list[Exception] = []

    def task(composed: DictConfig) -> float | None:
        try:
            return run_task(launch, composed)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise
            failures.append(error)  # Raised through Hydra, it would get a heading of Hydra's.
            return None

    replace_launchers()
    with ExitStack() as cleanup:
        cleanup.callback(stop_idle_workers)
        # Hydra makes a folder for every job. A resumed one has its own, and the working one may be read-only.
        if any(key_of(word) == "resume" and word not in ("resume=", "resume=null") for word in launch.words):
            unused = cleanup.enter_context(TemporaryDirectory())
            arguments.insert(0, f"hydra.run.dir='{unused}'")
        with _as_hydra_expects([f"hypexp {launch.command}", *arguments]):
            hydra.main(str(CONF), launch.command, version_base="1.3")(task)()
    if failures:
        raise failures[0]


@contextmanager
def _as_hydra_expects(argv: list[str]) -> Iterator[None]:
    def terminate(*_: object) -> None:
        raise Terminated

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Otherwise Hydra prints exceptions itself, and exits.
    argv, sys.argv = sys.argv, argv
    handler = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        sys.argv = argv
        signal.signal(signal.SIGTERM, handler)


def _conclude_sweep(launch: Launch, status: int) -> int:
    folder = SweepListener.folder
    if folder is None or not folder.is_dir() or not distributed.is_main():
        return status
    if [path.name for path in folder.iterdir()] == ["multirun.yaml"] and not SweepListener.unrecorded:
        return status  # Refused before its first job.
    complete = close_sweep(launch, folder)
    if status or not complete:
        log(f"To skip the finished jobs and resume the rest: {repeat_command(launch, folder)}")
    if COMMANDS[launch.command].mirrored or COMMANDS[launch.command].starts_jobs:
        log(f"For tables and figures: hypexp report {shlex.quote(f'runs={folder}')}")
    close_wandb_sweep(launch, folder, failed=bool(status) or not complete)
    return status or int(not complete)
