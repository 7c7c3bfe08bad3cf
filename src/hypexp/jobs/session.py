"""One job from its first record to its last: status, log, device, W&B run and closing lines."""

import logging
import os
import platform
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from hypexp import distributed
from hypexp.config.job import ComputeConfig, WandbSettings
from hypexp.config.plain import from_plain
from hypexp.console import log, logger
from hypexp.errors import UserError
from hypexp.files import atomic_write
from hypexp.jobs.arguments import key_of
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.launch import resume_command
from hypexp.jobs.messages import short_message
from hypexp.jobs.spec import JobSpec
from hypexp.models.changes import with_changes
from hypexp.runs.claim import LOCK
from hypexp.runs.folder import CHECKPOINT, CONFIG, LOG, RECORD, has_progress
from hypexp.runs.job import Job
from hypexp.runs.wandb_agent import find_agent_run
from hypexp.runs.wandb_logger import WandbLogger
from hypexp.runs.wandb_outage import Outage

_RECORDED_PACKAGES = (
    "hypexp", "torch", "torchvision", "triton", "llvmlite", "torchattacks", "timm", "transformers",
    "numpy", "pillow",
)  # fmt: skip


def run_job(spec: JobSpec, folder: Path, earlier: dict[str, Any]) -> float | None:
    """`earlier` is the run.json of an earlier attempt at this job, if there was one."""
    job = Job(folder, _first_record(spec, earlier) | {"folder": str(folder)}, _make_logger(spec, folder))
    if job.wandb.agent_run:
        job.record["wandb_id"] = job.wandb.agent_run.id
    starts_jobs = COMMANDS[spec.launch.command].starts_jobs
    with ExitStack() as context:
        if spec.sweep is None and distributed.is_main():
            context.enter_context(_undoing_refusal(job, resumed=bool(earlier)))
        # Before torch is imported, so that a job that is killed in its first seconds can be resumed too.
        job.describe()
        job.record_config(spec.values)
        context.enter_context(_logging_to(folder / LOG))
        context.enter_context(_recording_failure(job, spec))
        command, config = spec.prepare(), spec.config
        job.record_config(asdict(config))
        _require_agents_parameters(spec)
        if isinstance(config, ComputeConfig) and not starts_jobs:
            from hypexp.jobs.compute import computing

            context.enter_context(computing(config, job))
        with distributed.synchronised():
            if distributed.is_main():
                job.describe(inputs=spec.inputs, identity=spec.digest())
                job.describe(**with_changes(job.record, spec.allowed_changes))
        if COMMANDS[spec.launch.command].mirrored:
            _start_wandb(spec, asdict(config), job)
        if starts_jobs:
            from hypexp.compare.launcher import HydraJobs

            launch = replace(spec.launch, outage=job.wandb.outage)
            objective = command.run(config, job, HydraJobs(launch, job.record["overrides"]))
        else:
            objective = command.run(config, job)
        job.write_results()
        job.describe(status="finished", objective=objective, seconds=_seconds(job))
    try:
        if COMMANDS[spec.launch.command].mirrored:
            log(f"Run: {folder}")
        if getattr(config, "report", False) and not (spec.sweep or starts_jobs) and distributed.is_main():
            from hypexp.report.build import build_report

            log(f"Report: {build_report([folder], folder / 'report', quiet=True)}")
    finally:
        # Last, so that nothing is lost if the user does not wait for the upload.
        with _logging_to(folder / LOG):
            _finish_wandb(spec, job, failed=False)
    return objective


def _first_record(spec: JobSpec, earlier: dict[str, Any]) -> dict[str, Any]:
    attempt = {
        "status": "running",
        "error": None,
        "launch": spec.launch.name,
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "versions": {"python": platform.python_version(), **_versions()},
        "ranks": distributed.world_size(),
    }
    argv = ["hypexp", spec.launch.command, *spec.launch.words]
    if "wandb_id" in earlier:
        kept = ("started", "status", "error", "versions", "device", "kernels", "ranks")
        history = [*earlier.get("earlier_attempts", []), {key: earlier.get(key) for key in kept}]
        return earlier | attempt | {"earlier_attempts": history, "resumed_with": argv}
    names = {"wandb_id": uuid.uuid4().hex[:12], "wandb_group": spec.sweep and spec.sweep.name}
    return spec.stub_record() | {"argv": argv} | names | attempt


def _versions() -> dict[str, str]:
    versions = {}
    for package in _RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _make_logger(spec: JobSpec, folder: Path) -> WandbLogger:
    outage = spec.launch.outage or Outage(spec.sweep or folder, spec.launch.name)
    is_agents = spec.sweep is None and spec.launch.logs_to_wandb
    return WandbLogger(outage, find_agent_run() if is_agents else None)


def _require_agents_parameters(spec: JobSpec) -> None:
    # Only of a command that trains: a sweep's script may go on to evaluate, with other settings.
    if "resume" in spec.values and not spec.launch.parent and (agent_run := find_agent_run()):
        agent_run.require_passed(spec.values, [key_of(word) for word in spec.overrides])


def _start_wandb(spec: JobSpec, values: dict[str, Any], job: Job) -> None:
    if not (spec.launch.logs_to_wandb and distributed.is_main()):
        return
    settings = from_plain(WandbSettings, values["wandb"])
    chosen = [override for override in job.record["overrides"] if not override.startswith("wandb.")]
    job.wandb.start(
        settings,
        job.folder,
        id=job.record["wandb_id"],
        name=os.environ.get("WANDB_NAME") or (" ".join(chosen) or job.folder.name)[:128],
        group=settings.group or job.record["wandb_group"],
        job_type=os.environ.get("WANDB_JOB_TYPE") or spec.launch.command,
        config=values,
    )
    job.describe(wandb=job.wandb.mode)
    if spec.sweep is None:
        job.wandb.outage.report()


def _finish_wandb(spec: JobSpec, job: Job, failed: bool) -> None:
    if not distributed.is_main():
        return
    checkpoint = job.folder / CHECKPOINT
    try:
        try:
            if not failed and spec.config.wandb.log_checkpoint and checkpoint.exists():
                job.wandb.log_checkpoint(checkpoint)
        finally:
            job.wandb.finish(job.results, failed)
    finally:
        with suppress(OSError):
            if job.wandb.mode is not None:
                job.describe(wandb=job.wandb.mode)
        if spec.sweep is None:
            job.wandb.outage.report()


@contextmanager
def _undoing_refusal(job: Job, resumed: bool) -> Iterator[None]:
    """A command that is refused before it has done any work leaves the folder as it was."""
    paths = [job.folder / name for name in (RECORD, CONFIG, LOG)]
    before = {path: path.read_bytes() for path in paths if path.exists()}
    try:
        yield
    except UserError:
        has_work = has_progress(job.folder)
        if not job.metrics and (resumed if has_work else job.wandb.mode is None):
            for path in paths if before else [*paths, job.folder / LOCK]:
                if path in before:
                    with atomic_write(path) as file:
                        file.write(before[path])
                else:
                    path.unlink(missing_ok=True)
        raise


@contextmanager
def _recording_failure(job: Job, spec: JobSpec) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if job.record["status"] == "finished":
            _finish_wandb(spec, job, failed=False)
            raise
        failed = isinstance(error, Exception)
        cause = short_message(error, COMMANDS[spec.launch.command].schema) or repr(error)
        logger.exception("The job failed." if failed else "The job was interrupted.")
        # The settings or the disk may be what failed.
        with suppress(OSError):
            job.describe(status="failed" if failed else "interrupted", error=cause if failed else None)
        with suppress(UserError, OSError):
            # So that W&B shows every job of a sweep, whether that is Hydra's or an agent's.
            if failed and (spec.sweep or job.wandb.agent_run) and job.wandb.mode is None:
                _start_wandb(spec, spec.values, job)
        if spec.sweep is None and "resume" in spec.values and not isinstance(error, UserError):
            log(f"\nResume it with: {resume_command(spec.launch, job.folder)}")
        _finish_wandb(spec, job, failed=True)
        raise


def _seconds(job: Job) -> float:
    return round(time.time() - datetime.fromisoformat(job.record["started"]).timestamp(), 2)


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8") if distributed.is_main() else logging.NullHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.raiseExceptions = False  # On a full disk, every line would print a traceback of its own.
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
