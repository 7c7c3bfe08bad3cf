"""Training jobs that another command starts: composed and launched by Hydra, as a sweep's are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from logging import NullHandler
from pathlib import Path
from threading import Event, Thread
from typing import Any, cast

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from hypexp.config.compare import OWN_KEYS
from hypexp.config.overrides import Overrides, overrides_of
from hypexp.config.train import TrainConfig
from hypexp.console import console, logger
from hypexp.errors import UserError
from hypexp.jobs.arguments import key_of
from hypexp.jobs.configure import resolve_config
from hypexp.jobs.device import choose_device
from hypexp.jobs.launch import Launch, resume_command
from hypexp.jobs.launchers import replace_launchers
from hypexp.jobs.launchers.endings import KILLED
from hypexp.jobs.messages import DECODER_KILLED, OUT_OF_MEMORY, LostJobsError, short_message
from hypexp.jobs.task import run_task
from hypexp.runs.folder import RunFolder, is_run
from hypexp.text import counted

POLL_SECONDS = 1.0
# Of the parent's command line, these say where it runs and not how its jobs do.
_PLACES = ("hydra.job.name", "hydra.mode", "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")
_QUIET_LAUNCHER = "++hydra.hydra_logging.loggers.hydra_plugins.level=WARNING"


class HydraJobs:
    """Made inside the parent's task. `began_with` is what its first attempt was given."""

    def __init__(self, launch: Launch, began_with: Sequence[str]) -> None:
        self.launch, given = launch, HydraConfig.get().overrides
        self.loader = GlobalHydra.instance().config_loader()
        self.on_cluster = HydraConfig.get().launcher._target_.endswith(".SlurmLauncher")
        self.hydra_words = [word for word in given.hydra if key_of(word) not in _PLACES]
        words = {key_of(word): word for word in (*began_with, *given.task)}
        self.typed = {
            key: word for key, word in words.items() if key.partition(".")[0] not in (*OWN_KEYS, "resume")
        }

    def configure(self, overrides: Overrides) -> TrainConfig:
        try:
            composed = self.loader.load_configuration(self.launch.command, [*overrides.values()], RunMode.RUN)
        except HydraException as error:  # A refusal, as it would be on the command line.
            raise UserError(short_message(error, TrainConfig)) from error
        with _silenced():  # about settings that only the other models read
            config = resolve_config("train", _for_training(composed), [*overrides.values()], sweeping=True)
        config = cast(TrainConfig, config)
        if not self.on_cluster:
            choose_device(config.device)  # One refusal here, in place of one from every job.
        return config

    def resume_command(self, folder: Path) -> str:
        return resume_command(self.launch, folder)

    def run(self, jobs: Mapping[Path, Overrides], on_end: Callable[[Path], None]) -> None:
        waiting = {
            folder: words for folder, words in jobs.items() if _record(folder).get("status") != "finished"
        }
        for folder in (folder for folder in jobs if folder not in waiting):
            on_end(folder)
        if not waiting:
            return
        # A name of their own, so that a sweep of comparisons does not list a diverged trial as its failure.
        launch = replace(
            self.launch, command="train", name=f"{self.launch.name}-jobs", parent=self.launch.command
        )
        sweep = str(next(iter(jobs)).parent)
        place = overrides_of(
            {"hydra.job.name": launch.name, "hydra.sweep.dir": sweep, "hydra.mode": "MULTIRUN"}
        )
        words = [*self.typed.values(), *self.hydra_words, _QUIET_LAUNCHER, *place.values()]
        master = self.loader.load_configuration(self.launch.command, words, RunMode.RUN)
        replace_launchers()  # This process may itself be a launcher's worker.
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(self.loader, Callbacks()),
            task_function=partial(_train, launch),
            config=master,
        )
        batch = [
            [*(overrides | overrides_of({"hydra.sweep.subdir": folder.name})).values()]
            for folder, overrides in waiting.items()
        ]
        with _watching(list(waiting), launch, on_end):
            outcomes = launcher.launch(batch, initial_job_idx=0)
        for outcome in outcomes:
            outcome.return_value  # noqa: B018  It raises what no job's folder could record.
        _require_none_lost([folder for folder in waiting if not _has_ended(folder, launch)])


def _has_ended(folder: Path, launch: Launch) -> bool:
    """Whether the job came to an end of its own: a result, or an error that the machine did not cause."""
    record = _record(folder)
    if record.get("launch") != launch.name or record.get("error") in (OUT_OF_MEMORY, DECODER_KILLED):
        return False
    return record["status"] in ("finished", "failed")


def _require_none_lost(lost: Sequence[Path]) -> None:
    """A verdict without these jobs would favour the models whose jobs were spared."""
    if lost:
        cause = _record(lost[0]).get("error") or KILLED
        raise LostJobsError(
            f"{counted(len(lost), 'job')} did not finish, so there is no verdict yet. The rest are kept.\n"
            f"{lost[0]}: {cause}"
        )


def _train(launch: Launch, composed: DictConfig) -> float | None:
    words = tuple(HydraConfig.get().overrides.task)
    with _silenced():
        return run_task(replace(launch, words=words), _for_training(composed))


@contextmanager
def _silenced() -> Iterator[None]:
    """Nothing reaches the terminal or the parent's log. A job still writes a log of its own."""
    quiet, handlers = console.quiet, logger.handlers
    console.quiet, logger.handlers = True, [NullHandler()]
    try:
        yield
    finally:
        console.quiet, logger.handlers = quiet, handlers


def _for_training(composed: DictConfig) -> dict[str, Any]:
    """A job without test images has nothing to attack or to score, whatever an experiment's file says."""
    dropped = (*OWN_KEYS, "hydra", *(() if composed.test else ("attack", "eps", "ood")))
    values = {str(key): composed[key] for key in composed if key not in dropped}
    return {
        key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        for key, value in values.items()
    }


@contextmanager
def _watching(folders: list[Path], launch: Launch, on_end: Callable[[Path], None]) -> Iterator[None]:
    """A launcher returns only when all its jobs have, wherever they run. Their folders tell sooner."""
    stop = Event()

    def look() -> None:
        for folder in list(folders):
            if _has_ended(folder, launch):
                folders.remove(folder)
                on_end(folder)

    def watch() -> None:
        while not stop.wait(POLL_SECONDS):
            look()

    watcher = Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()
    look()


def _record(folder: Path) -> dict[str, Any]:
    with suppress(UserError):
        return RunFolder(folder).record if is_run(folder) else {}
    return {}
