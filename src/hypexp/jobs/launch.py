"""What all the jobs of one command line share. It travels to a launcher's workers."""

import os
import secrets
import shlex
import time
from dataclasses import dataclass, field
from pathlib import Path

from hypexp.runs.wandb_outage import Outage


@dataclass(frozen=True)
class Launch:
    command: str
    words: tuple[str, ...]  # as typed, after the command
    name: str  # Hydra's job name, and so the default folder's
    visible_gpus: str | None = field(default_factory=lambda: os.environ.get("CUDA_VISIBLE_DEVICES"))
    parent: Path | None = None  # the folder of the comparison that started these jobs, if the user did not
    outage: Outage | None = None  # the parent's, which its jobs share
    folders: list[Path] = field(default_factory=list)  # of the jobs that have run in this process


def restore_visible_gpus(launch: Launch) -> None:
    """Give a job back the user's GPUs, which submitit's local executor renumbers from 0 or hides."""
    if os.environ.get("SUBMITIT_EXECUTOR") != "local":
        return
    granted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if launch.visible_gpus is not None:
        count = len(granted.split(",")) if granted else None
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(launch.visible_gpus.split(",")[:count])
    elif granted == "":
        del os.environ["CUDA_VISIBLE_DEVICES"]


def resume_command(launch: Launch, folder: Path) -> str:
    """Return the command that resumes a run. It repeats the plugins, the config folder and the launcher."""
    words, flags = ["hypexp", launch.command, f"resume={folder}"], ("-cd", "--config-dir")
    for previous, word in zip(["", *launch.words], launch.words, strict=False):
        if previous in flags or word.lstrip("+").startswith(
            ("plugins=", "hydra/launcher", "hydra.launcher", "allow_changed_code=", *flags)
        ):
            words.append(word)
    return shlex.join(words)


def new_launch_name(command: str) -> str:
    return f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
