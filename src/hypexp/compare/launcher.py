"""Composes a comparison's training jobs, and runs them with the launcher that the user chose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from logging import NullHandler
from pathlib import Path
from threading import Event, Thread
from typing import Any, cast

from hydra._internal.callbacks import Callbacks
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
from hypexp.forking import free_cores, side_by_side
from hypexp.jobs.arguments import key_of
from hypexp.jobs.configure import resolve_config
from hypexp.jobs.device import choose_device
from hypexp.jobs.hydra_session import config_loader
from hypexp.jobs.job import run_job
from hypexp.jobs.launch import Launch
from hypexp.jobs.launchers import replace_launchers
from hypexp.jobs.launchers.endings import KILLED
from hypexp.jobs.messages import DECODER_KILLED, OUT_OF_MEMORY, LostJobsError, short_message
from hypexp.jobs.resolvers import register_resolvers
from hypexp.jobs.task import run_task
from hypexp.runs.folder import RunFolder, is_run
from hypexp.text import counted

POLL_SECONDS = 1.0
MEASURES = ("attack", "eps", "ood")
# Of the comparison's command line, these say where it runs and not how its jobs do.
_PLACES = ("hydra.job.name", "hydra.mode", "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")


class JobLauncher:
    """Starts the training jobs of the comparison that is running. `began_with` is what it was first given."""

    def __init__(self, launch: Launch, folder: Path, began_with: Sequence[str]) -> None:
        hydra = HydraConfig.get()
        # A name of their own, so that a sweep of comparisons does not list a diverged trial as its failure.
        self.launch = replace(launch, command="train", name=f"{launch.name}-jobs", parent=folder)
        added = [each.path for each in hydra.runtime.config_sources if each.provider == "command-line"]
        self.loader, self.cwd = config_loader(next(iter(added), None)), Path(hydra.runtime.cwd)
        self.on_cluster = hydra.launcher._target_.endswith(".SlurmLauncher")
        self.is_chosen = any(key_of(word) == "hydra/launcher" for word in hydra.overrides.hydra)
        self.is_chosen |= not hydra.launcher._target_.endswith(".BasicLauncher")
        self.forks = False
        self.hydra_words = [word for word in hydra.overrides.hydra if key_of(word) not in _PLACES]
        words = {key_of(word): word for word in (*began_with, *hydra.overrides.task)}
        # What the user gave for all the models.
        self.typed: Overrides = {
            key: word for key, word in words.items() if key.partition(".")[0] not in (*OWN_KEYS, "resume")
        }

    def use_every_core(self) -> None:
        """Run the jobs side by side, unless the user has chosen a launcher."""
        self.forks = not self.is_chosen and free_cores() > 1

    def configure(self, overrides: Overrides) -> TrainConfig:
        """Return the settings that a job with these overrides would have."""
        words = [*overrides.values()]
        try:
            composed = self.loader.load_configuration("compare", words, RunMode.RUN)
        except HydraException as error:  # It is a refusal, as it would be on the command line.
            raise UserError(short_message(error, TrainConfig)) from error
        with _silenced():
            config = cast(TrainConfig, resolve_config("train", _for_training(composed), words, self.cwd))
        if not self.on_cluster:
            choose_device(config.device)  # One refusal here, in place of one from every job.
        return config

    def run(
        self, jobs: Mapping[Path, Overrides], on_end: Callable[[Path], None], measured: bool = True
    ) -> None:
        """Train each job in its folder, unless it has finished there. The folders share one parent.

        Jobs that are not `measured` are neither attacked nor scored, whatever an experiment's file says.
        """
        waiting = {}
        for folder, overrides in jobs.items():
            if _record(folder).get("status") == "finished":
                on_end(folder)
            else:
                waiting[folder] = [*(overrides | overrides_of({"hydra.sweep.subdir": folder.name})).values()]
        if not waiting:
            return
        place = {"job.name": self.launch.name, "sweep.dir": next(iter(jobs)).parent, "mode": "MULTIRUN"}
        words = [*self.typed.values(), *self.hydra_words, *overrides_of(place, "hydra.").values()]
        replace_launchers()  # This process may itself be a launcher's worker.
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(self.loader, Callbacks()),
            task_function=partial(_train, self.launch, measured),
            config=self.loader.load_configuration("compare", words, RunMode.RUN),
        )

        def launch(*own: list[str]) -> None:
            for outcome in launcher.launch(own, initial_job_idx=0):
                outcome.return_value  # noqa: B018  It raises what no job's folder could record.

        if self.forks:
            # If a copy of this process is killed, its job and those after it are named below.
            with _silenced(), suppress(BrokenExecutor):
                # A copy cannot ask CUDA about a GPU, and this process has found that the jobs get none.
                ends = side_by_side([partial(launch, [*own, "device=cpu"]) for own in waiting.values()])
                for _, folder in zip(ends, waiting, strict=True):
                    if _has_ended(folder, self.launch):
                        on_end(folder)
        else:
            with _watching([*waiting], self.launch, on_end), _silenced():
                launch(*waiting.values())
        _require_none_lost([folder for folder in waiting if not _has_ended(folder, self.launch)])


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


def _train(launch: Launch, measured: bool, composed: DictConfig) -> float | None:
    words = tuple(HydraConfig.get().overrides.task)
    with _silenced():
        return run_task(replace(launch, words=words), run_job, _for_training(composed, measured))


@contextmanager
def _silenced() -> Iterator[None]:
    """Nothing reaches the terminal or the parent's log. A job still writes a log of its own."""
    quiet, handlers = console.quiet, logger.handlers
    console.quiet, logger.handlers = True, [NullHandler()]
    try:
        yield
    finally:
        console.quiet, logger.handlers = quiet, handlers


def _for_training(composed: DictConfig, measured: bool = True) -> dict[str, Any]:
    dropped = (*OWN_KEYS, "hydra", *(() if measured else MEASURES))
    register_resolvers()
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
