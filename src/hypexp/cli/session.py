"""One job from its first record to its last: status, log, device, W&B run and closing lines."""

import logging
import platform
import shlex
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from hypexp import distributed
from hypexp.cli.catalogue import COMMANDS
from hypexp.cli.launch import Launch
from hypexp.cli.messages import short_message
from hypexp.console import log, say
from hypexp.errors import UserError
from hypexp.runs.claim import LOCK
from hypexp.runs.folder import CHECKPOINT, CONFIG, FORMAT, LOG, RECORD, RunFolder
from hypexp.runs.job import Job
from hypexp.settings.job import ComputeConfig, JobConfig, WandbSettings
from hypexp.settings.plain import from_plain

_RECORDED_PACKAGES = (
    "hypexp",
    "torch",
    "torchvision",
    "triton",
    "torchattacks",
    "timm",
    "numpy",
    "pillow",
    "llvmlite",
)


@dataclass(frozen=True)
class Assignment:
    folder: Path
    sweep: Path | None
    overrides: list[str]
    identity: str
    values: dict[str, Any]  # the config as plain values, even if it is not valid
    earlier: dict[str, Any]  # run.json of an earlier attempt at this job


def conduct(launch: Launch, assignment: Assignment, config: JobConfig | UserError) -> float | None:
    job = Job(assignment.folder, _first_record(launch, assignment))
    # Before torch is imported, so that a job that is killed in its first seconds can be resumed too.
    job.describe()
    with ExitStack() as context:
        context.enter_context(_recording_config(job, assignment.values))
        context.enter_context(_logging_to(job.folder / LOG))
        context.enter_context(_recording_failure(job, launch, assignment))
        command = _prepare(launch, assignment, config, job)
        assert isinstance(config, JobConfig)
        if isinstance(config, ComputeConfig):
            from hypexp.cli.compute import computing

            context.enter_context(computing(config, job))
        objective = command.run(config, job)
        job.write_results()
        job.describe(status="finished", objective=objective, seconds=_seconds(job))
        if config.wandb.log_checkpoint and (job.folder / CHECKPOINT).exists():
            job.wandb.log_checkpoint(job.folder / CHECKPOINT)
    job.wandb.finish(job.results, failed=False)
    if COMMANDS[launch.command].mirrored:
        say(f"Run: {job.folder}")
    if getattr(config, "report", False) and assignment.sweep is None and distributed.is_main():
        from hypexp.report.build import build_report

        say(f"Report: {build_report([job.folder], job.folder / 'report', quiet=True)}")
    return objective


def stub_record(launch: Launch, overrides: list[str], identity: str) -> dict[str, Any]:
    """Enough of run.json for a job that dies at once to be listed."""
    job = {"command": launch.command, "overrides": overrides, "identity": identity, "launch": launch.name}
    return {"format": FORMAT, **job, "status": "running", "error": None}


def _first_record(launch: Launch, assignment: Assignment) -> dict[str, Any]:
    attempt = {
        "status": "running",
        "error": None,
        "launch": launch.name,
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "versions": {"python": platform.python_version(), **_versions()},
        "ranks": distributed.world_size(),
    }
    argv = ["hypexp", launch.command, *launch.words]
    if "wandb_id" in assignment.earlier:
        earlier = assignment.earlier
        kept = ("started", "status", "error", "versions", "device", "kernels", "ranks")
        history = [*earlier.get("earlier_attempts", []), {key: earlier.get(key) for key in kept}]
        return earlier | attempt | {"earlier_attempts": history, "resumed_with": argv}
    return {
        **stub_record(launch, assignment.overrides, assignment.identity),
        "argv": argv,
        "wandb_id": uuid.uuid4().hex[:12],
        "wandb_group": assignment.sweep and assignment.sweep.name,
        **attempt,
    }


def _versions() -> dict[str, str]:
    versions = {}
    for package in _RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _prepare(launch: Launch, assignment: Assignment, config: JobConfig | UserError, job: Job) -> ModuleType:
    """Let the command refuse or complete its config, and start the W&B run."""
    values = assignment.values
    try:
        if isinstance(config, UserError):
            raise config
        command = import_module(f"hypexp.commands.{launch.command}")
        if hasattr(command, "prepare"):
            command.prepare(config)
            job.record_config(values := asdict(config))
    except Exception:
        if assignment.sweep:
            with suppress(UserError):
                _start_wandb(launch, assignment, values, job)
        raise
    _start_wandb(launch, assignment, values, job)
    return command


def _start_wandb(launch: Launch, assignment: Assignment, values: dict[str, Any], job: Job) -> None:
    if not (COMMANDS[launch.command].mirrored and distributed.is_main()):
        return
    settings = from_plain(WandbSettings, values["wandb"])
    chosen = [override for override in job.record["overrides"] if not override.startswith("wandb.")]
    job.wandb.start(
        settings,
        job.folder,
        id=job.record["wandb_id"],
        name=(" ".join(chosen) or job.folder.name)[:128],
        group=settings.group or job.record["wandb_group"],
        job_type=launch.command,
        config=values,
    )
    job.describe(wandb=job.wandb.mode)


@contextmanager
def _recording_config(job: Job, values: dict[str, Any]) -> Iterator[None]:
    """A resumption that is refused, for a mistyped path say, leaves the run its earlier config."""
    resumed = distributed.is_main() and all((job.folder / name).exists() for name in (CONFIG, CHECKPOINT))
    earlier = RunFolder(job.folder).config if resumed else None
    job.record_config(values)
    try:
        yield
    except UserError:
        if earlier and not job.metrics:
            job.record_config(earlier)
        raise


@contextmanager
def _recording_failure(job: Job, launch: Launch, assignment: Assignment) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if job.record["status"] == "finished":
            raise
        failed = isinstance(error, Exception)
        cause = short_message(error, COMMANDS[launch.command].schema) or repr(error)
        log.exception("The job failed." if failed else "The job was interrupted.")
        with suppress(OSError):  # The disk may be what failed.
            job.describe(status="failed" if failed else "interrupted", error=cause if failed else None)
        job.wandb.finish(job.results, failed=True)
        if assignment.sweep is None:
            _advise(job, error, resumable="resume" in assignment.values, fresh=not assignment.earlier)
        raise


def _advise(job: Job, error: BaseException, resumable: bool, fresh: bool) -> None:
    refused = isinstance(error, UserError)
    if refused and fresh and "wandb" not in job.record and distributed.is_main():
        for name in (RECORD, CONFIG, LOG, LOCK):  # Refused before any work: there is nothing to keep.
            (job.folder / name).unlink(missing_ok=True)
    elif resumable and not refused:
        argument = shlex.quote(f"resume={job.folder}")
        say(f"\nResume it with: hypexp {job.record['command']} {argument}")


def _seconds(job: Job) -> float:
    return round(time.time() - datetime.fromisoformat(job.record["started"]).timestamp(), 2)


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8") if distributed.is_main() else logging.NullHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.raiseExceptions = False  # On a full disk, every line would print a traceback of its own.
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()
