"""The `hypexp` command. Help needs only the standard library, so everything else is imported late."""

import os
import platform
import signal
import sys
from collections.abc import Sequence
from difflib import get_close_matches

from hypexp.jobs.catalogue import COMMANDS, overview
from hypexp.kernels.threads import sleep_when_idle


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] in ("-h", "--help", "help"):
        print(overview())
        return 0
    if words[0] == "--version":
        from importlib.metadata import version

        print(f"hypexp {version('hypexp')}")
        return 0
    if words[0] not in COMMANDS:
        similar = get_close_matches(words[0], COMMANDS, 1)
        remedy = f"Did you mean {similar[0]}?" if similar else f"Start with one of: {', '.join(COMMANDS)}."
        print(f"error: {words[0]} is not a command. {remedy}", file=sys.stderr)
        return 2
    if refusal := _unsupported_system():
        print(f"error: {refusal}", file=sys.stderr)
        return 1
    sleep_when_idle()
    try:
        from hypexp.cli.app import run_command

        return run_command(words[0], words[1:])
    except KeyboardInterrupt:  # Before any job began, or after the last had ended.
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As in `hypexp train --help | head`.
        # Python would otherwise fail once more, when it flushes on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _unsupported_system() -> str | None:
    if platform.system() == "Windows":
        return "hypexp does not support Windows. Install it under WSL 2, which runs Linux there."
    if platform.system() == "Darwin" and platform.machine() == "x86_64":
        return (
            "hypexp does not support Intel Macs, for which PyTorch has no current release. "
            "Use Linux, or an arm64 build of Python on Apple silicon."
        )
    return None
