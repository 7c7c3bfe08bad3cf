"""Keeps the record of a job or a comparison, from its start to its end: status, log and W&B run."""

import logging
import os
import platform
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from hypexp import distributed
from hypexp.config.job import WandbSettings
from hypexp.config.plain import from_plain
from hypexp.console import log, logger
from hypexp.errors import UserError
from hypexp.files import atomic_write
from hypexp.jobs.arguments import key_of
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.launch import resume_command
from hypexp.jobs.messages import short_message
from hypexp.jobs.request import Request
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


@contextmanager
def recording(request: Request, folder: Path, earlier: dict[str, Any]) -> Iterator[Job]:
    """Yield the run's writer, and record any failure. `earlier` is the run.json of an earlier attempt."""
    record = _first_record(request, earlier) | {"folder": str(folder)}
    job = Job(folder, record, _make_logger(request, folder))
    job.comparison = request.launch.parent
    if job.wandb.agent_run:
        job.record["wandb_id"] = job.wandb.agent_run.id
    with ExitStack() as context:
        if request.sweep is None and distributed.is_main():
            context.enter_context(_undoing_refusal(job, resumed=bool(earlier)))
        # At once, so that a job that is killed in its first seconds can be resumed too.
        job.describe()
        job.record_config(request.values)
        context.enter_context(_logging_to(folder / LOG))
        with _recording_failure(job, request):
            job.record_config(asdict(request.config))
            _require_agents_parameters(request)
            yield job
        # Last, so that nothing is lost if the user does not wait for the upload.
        _finish_wandb(request, job, failed=False)


def record_inputs(request: Request, job: Job) -> None:
    """Record the digests of all that the request reads."""
    with distributed.synchronised():
        if distributed.is_main():
            job.describe(inputs=request.inputs, identity=request.digest())
            job.describe(**with_changes(job.record, request.allowed_changes))


def _first_record(request: Request, earlier: dict[str, Any]) -> dict[str, Any]:
    attempt = {
        "status": "running",
        "error": None,
        "launch": request.launch.name,
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "versions": {"python": platform.python_version(), **_versions()},
        "ranks": distributed.world_size(),
    }
    argv = ["hypexp", request.launch.command, *request.launch.words]
    if "wandb_id" in earlier:
        kept = ("started", "status", "error", "versions", "device", "kernels", "ranks")
        history = [*earlier.get("earlier_attempts", []), {key: earlier.get(key) for key in kept}]
        return earlier | attempt | {"earlier_attempts": history, "resumed_with": argv}
    names = {"wandb_id": uuid.uuid4().hex[:12], "wandb_group": request.sweep and request.sweep.name}
    return request.stub_record() | {"argv": argv} | names | attempt


def _versions() -> dict[str, str]:
    versions = {}
    for package in _RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _make_logger(request: Request, folder: Path) -> WandbLogger:
    outage = request.launch.outage or Outage(request.sweep or folder, request.launch.name)
    is_agents = request.sweep is None and COMMANDS[request.launch.command].logged
    return WandbLogger(outage, find_agent_run() if is_agents else None)


def _require_agents_parameters(request: Request) -> None:
    # Only of a command that trains: a sweep's script may go on to evaluate, with other settings.
    if "resume" in request.values and not request.launch.parent and (agent_run := find_agent_run()):
        agent_run.require_passed(request.values, [key_of(word) for word in request.overrides])


def start_wandb(request: Request, job: Job) -> None:
    if not (COMMANDS[request.launch.command].logged and distributed.is_main()):
        return
    settings = from_plain(WandbSettings, job.config["wandb"])
    chosen = [override for override in job.record["overrides"] if not override.startswith("wandb.")]
    job.wandb.start(
        settings,
        job.folder,
        id=job.record["wandb_id"],
        name=os.environ.get("WANDB_NAME") or (" ".join(chosen) or job.folder.name)[:128],
        group=settings.group or job.record["wandb_group"],
        job_type=os.environ.get("WANDB_JOB_TYPE") or request.launch.command,
        config=job.config,
    )
    job.describe(wandb=job.wandb.mode)
    if request.sweep is None:
        job.wandb.outage.report()


def _finish_wandb(request: Request, job: Job, failed: bool) -> None:
    if not distributed.is_main():
        return
    checkpoint = job.folder / CHECKPOINT
    try:
        try:
            if not failed and request.config.wandb.log_checkpoint and checkpoint.exists():
                job.wandb.log_checkpoint(checkpoint)
        finally:
            job.wandb.finish(job.results, failed)
    finally:
        with suppress(OSError):
            if job.wandb.mode is not None:
                job.describe(wandb=job.wandb.mode)
        if request.sweep is None:
            job.wandb.outage.report()


@contextmanager
def _undoing_refusal(job: Job, resumed: bool) -> Iterator[None]:
    """Put the folder back as it was, if the command is refused before it has done any work."""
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
def _recording_failure(job: Job, request: Request) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if job.record["status"] == "finished":
            _finish_wandb(request, job, failed=False)
            raise
        failed = isinstance(error, Exception)
        cause = short_message(error, COMMANDS[request.launch.command].schema) or repr(error)
        logger.exception("The job failed." if failed else "The job was interrupted.")
        # The settings or the disk may be what failed.
        with suppress(OSError):
            job.describe(status="failed" if failed else "interrupted", error=cause if failed else None)
        with suppress(UserError, OSError):
            # So that W&B shows every job of a sweep, whether that is Hydra's or an agent's.
            if failed and (request.sweep or job.wandb.agent_run) and job.wandb.mode is None:
                start_wandb(request, job)
        if request.sweep is None and "resume" in request.values and not isinstance(error, UserError):
            log(f"\nResume it with: {resume_command(request.launch, job.folder)}")
        _finish_wandb(request, job, failed=True)
        raise


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Drop the line. On a full disk, every line would print a traceback of its own."""


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    handler = _LogFile(path, encoding="utf-8") if distributed.is_main() else logging.NullHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
