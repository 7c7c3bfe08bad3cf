"""Prints a sweep's closing lines. Its jobs may run anywhere, so they are read from their folders."""

import shlex
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from hypexp.console import log
from hypexp.jobs.arguments import key_of
from hypexp.jobs.launch import Launch
from hypexp.runs.claim import readable_runs
from hypexp.runs.folder import LOG, RunFolder


class SweepListener(Callback):
    """Learns the sweep's folder, which Hydra tells only to a callback."""

    folder: ClassVar[Path | None] = None
    # The jobs that died before they had a folder: their overrides, and the cause.
    unrecorded: ClassVar[dict[tuple[str, ...], str]] = {}

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        SweepListener.folder = Path(config.hydra.sweep.dir).absolute()


def list_unfinished(launch: Launch, folder: Path) -> int:
    """Print the jobs of this launch that did not finish, and return their number."""
    unfinished = [
        (run.record["overrides"], f"{_cause(run)}\n{run.path / LOG}")
        for run in runs_of_launch(folder, launch.name)
        if not run.finished
    ]
    unfinished += SweepListener.unrecorded.items()
    log(f"\nSweep: {folder}")
    if unfinished:
        log(f"{len(unfinished)} of its jobs did not finish:")
    for overrides, cause in unfinished:
        log(f"  {' '.join(overrides)}: " + cause.replace("\n", "\n    "))
    return len(unfinished)


def repeat_command(launch: Launch, folder: Path) -> str:
    words = [word for word in launch.words if key_of(word) not in ("hydra.sweep.dir", "hydra.run.dir")]
    return shlex.join(["hypexp", launch.command, *words, f"hydra.sweep.dir={folder}"])


def runs_of_launch(folder: Path, name: str) -> list[RunFolder]:
    """Return the runs under `folder` whose latest attempt belongs to the launch of this name."""
    return [run for run in readable_runs(folder) if run.record.get("launch") == name]


def _cause(run: RunFolder) -> str:
    if run.record["status"] == "running":
        return "It has recorded no end, and may still be running."
    return run.record["error"] or run.record["status"]
