"""Starts W&B's client, waits for its uploads, and stops it when its server fails.

The client retries a silent server for hours, also at the exit of the process. Its own limit on finishing
would cut off a healthy upload as well, so the wait here ends only when the uploads make no progress.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from hypexp.console import log

if TYPE_CHECKING:
    from wandb import Run

PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.25
# The end of an artifact's upload shows no progress while buffers drain and the server checks the file.
_ARTIFACT_PATIENCE_SECONDS = 60
# Under these the client would make every run the agent's, or share a process that another job may stop.
_HIDDEN_VARIABLES = ("WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_SERVICE")
_FAILED_UPLOAD = re.compile(
    r"filestream: fatal|file transfer: upload|runfiles:|runupserter:|failed to log artifact"
)


class UploadError(Exception):
    """The server did not take all of a run. The message is a clause that says why."""


def start_client(**settings: Any) -> None:
    """Start the client's background process, unless it is running. This contacts no server."""
    # Its reports to its makers have waits of their own on a machine without a network.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    with environment(**dict.fromkeys(_HIDDEN_VARIABLES)):
        wandb.setup(wandb.Settings(silent=True, x_disable_viewer=True, **settings))


def stop_client() -> None:
    """Drop all uploads and end the client's background process. The next run starts another."""
    import wandb

    service = getattr(wandb.setup()._connection, "_proc", None)
    teardown = _in_thread(wandb.teardown)
    if wait([teardown], timeout=0.5).not_done and service is not None:
        service._process.kill()
        wait([teardown], timeout=2)


def is_logged_in(requested: str = "auto") -> bool:
    """Whether W&B has credentials. This neither prompts nor contacts the server."""
    if requested == "online":
        # W&B looks for none while its own variable or file says offline, but our setting overrules those.
        start_client(mode="online")
    else:
        start_client()
    import wandb

    return wandb.login(prompt=False, verify=False)


def wait_for_uploads(run: Run, call: Callable[[], object], patience: float) -> None:
    """Make a call that waits for the server. Raise UploadError after `patience` seconds without progress."""
    outcome = _in_thread(call)
    began = advanced = checked = time.monotonic()
    pending: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    announced = False
    while wait([outcome], timeout=_POLL_SECONDS).not_done:
        earlier, pending = pending, _pending_uploads(run)
        now = time.monotonic()
        # A retry sends the same bytes again, which is no progress.
        steps = set(pending.items()) - seen
        seen |= steps
        if earlier.keys() - pending.keys() or any(progress or not earlier for _, progress in steps):
            advanced = checked = now
        if now - checked > patience:
            sends_artifact = any(name.startswith("uploading artifact") for name in pending)
            if not (sends_artifact and now - advanced < _ARTIFACT_PATIENCE_SECONDS and _server_answers()):
                raise UploadError("W&B stopped answering")
            checked = time.monotonic()
        if checked - began > PATIENCE_SECONDS and not announced:
            log("The upload to W&B is slow, but it is moving. Press Ctrl-C to leave the rest for later.")
            announced = True
    outcome.result()


def require_complete_upload(run: Run) -> None:
    """Raise UploadError if the server refused a part of a finished run. The client tells only its log."""
    for line in Path(run.settings.log_internal).read_text(encoding="utf-8").splitlines():
        if '"level":"ERROR' in line and _FAILED_UPLOAD.search(line):
            entry = json.loads(line)
            raise UploadError(describe_refusal(f"{entry['msg']} {entry.get('error', '')}".strip()))


def describe_refusal(error: str) -> str:
    if re.search(r"\b401\b|Unauthorized", error):
        return "W&B refused the login (`wandb login --relogin` renews it)"
    return f"W&B gave an error ({' '.join(error.split())})"


@contextmanager
def environment(**variables: str | None) -> Iterator[None]:
    """Set these environment variables for a while. None removes one."""

    def assign(values: dict[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in variables}
    assign(variables)
    try:
        yield
    finally:
        assign(before)


def _pending_uploads(run: Run) -> dict[str, str]:
    """Map each of the client's unfinished operations to its progress, such as "3.1MB/100.0MB"."""

    def flatten(operations: Iterable[Any]) -> Iterator[tuple[str, str]]:
        for operation in operations:
            yield operation.desc, "" if operation.error_status else operation.progress
            yield from flatten(operation.subtasks)

    # The run may close at any moment, and then there is nobody to ask.
    with suppress(Exception):
        assert run._interface
        answer = run._interface.deliver_poll_exit().wait_or(timeout=1)
        return dict(flatten(answer.response.poll_exit_response.operation_stats.operations))
    return {}


def _server_answers() -> bool:
    import wandb

    try:
        wandb.Api(timeout=2)  # It verifies the login.
    except wandb.Error:
        return False
    return True


def _in_thread(call: Callable[[], object]) -> Future[object]:
    """Run a call in a daemon thread. An executor's threads would be waited for at the exit."""
    outcome: Future[object] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=work, daemon=True).start()
    return outcome
