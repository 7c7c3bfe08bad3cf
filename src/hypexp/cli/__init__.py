"""The `hypexp` command. Its overview needs only the standard library, so everything else is imported late."""

import gc
import os
import platform
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from hypexp.checks import require
from hypexp.errors import UserError
from hypexp.jobs.catalogue import overview, require_command
from hypexp.kernels.threads import sleep_when_idle


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] in ("-h", "--help", "help"):
        print(overview())
        return 0
    if words[0] == "--version":
        from importlib.metadata import version

        print(f"hypexp {version('hypexp')}")
        return 0
    try:
        require_command(words[0])
        _require_supported_system()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    sleep_when_idle()
    try:
        # A caller that passes its own words is a program with its own objects, whose collector is left alone.
        with _exempt_from_collection() if argv is None else nullcontext():
            from hypexp.cli.status import run_for_status

        return run_for_status(words[0], words[1:])
    except KeyboardInterrupt:  # It came before any job began, or after the last had ended.
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As in `hypexp train --help | head`.
        # Python would otherwise fail once more, when it flushes on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


@contextmanager
def _exempt_from_collection() -> Iterator[None]:
    """Keep the garbage collector away from the modules that the block imports, now and at the exit.

    They live as long as the process, and searching them again and again takes over a second.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _require_supported_system() -> None:
    require(
        platform.system() != "Windows",
        "hypexp does not support Windows. Install it under WSL 2, which runs Linux there.",
    )
    require(
        (platform.system(), platform.machine()) != ("Darwin", "x86_64"),
        "hypexp does not support Intel Macs, for which PyTorch has no current release. "
        "Use Linux, or an arm64 build of Python on Apple silicon.",
    )
