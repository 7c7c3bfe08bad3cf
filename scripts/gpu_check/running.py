"""Runs one part in a process of its own, and stops it at its time limit."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# An interrupted part gets this long to print what it has found.
SECONDS_TO_STOP = 5


class Outcome(NamedTuple):
    result: str  # "passed", "failed" or "out of time"
    seconds: float


def run_python(
    arguments: list[str], limit: float, log: Path, folder: Path, environment: dict[str, str]
) -> Outcome:
    """Run Python in `folder`, with all its output in `log`. No process that it starts outlives it."""
    start = time.monotonic()
    with log.open("wb") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=environment,
            process_group=0,
            # A shell starts background jobs with SIGINT ignored, and the part would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        result = "passed" if process.wait(limit) == 0 else "failed"
    except subprocess.TimeoutExpired:
        result = "out of time"
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
    finally:
        with suppress(ProcessLookupError, PermissionError):  # The group is empty.
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return Outcome(result, time.monotonic() - start)
