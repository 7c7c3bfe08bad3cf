"""Runs a command for a terminal, and turns its outcome into a message and an exit status."""

import os
import signal
import sys
from collections.abc import Sequence

from hypexp import distributed
from hypexp.cli.help import asks_for_help, show_help
from hypexp.errors import UserError
from hypexp.jobs.task import RankLeftAloneError
from hypexp.running import UnfinishedSweepError, explaining_mistakes, run_command


class Terminated(KeyboardInterrupt):
    """SIGTERM, which a scheduler sends before it kills, is handled as Ctrl-C is."""


def run_for_status(command: str, words: Sequence[str]) -> int:
    def terminate(*_: object) -> None:
        raise Terminated

    status, handler = 0, signal.signal(signal.SIGTERM, terminate)
    try:
        if asks_for_help(words):
            with explaining_mistakes(command):
                show_help(command, words)
        else:
            run_command(command, words)
    except KeyboardInterrupt as interrupt:
        return 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)
    except RankLeftAloneError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # An orderly exit would wait for the other ranks, which are waiting for this one.
    except UserError as error:
        if distributed.is_main() and not isinstance(error, UnfinishedSweepError):
            print(f"error: {error}", file=sys.stderr)
        status = 1
    finally:
        signal.signal(signal.SIGTERM, handler)
    # torchrun stops every rank when one exits with an error, so none leaves before the first has spoken.
    distributed.barrier()
    distributed.destroy_groups()
    return status
