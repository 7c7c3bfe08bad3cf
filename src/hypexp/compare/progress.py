"""One bar for all of a comparison's jobs."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from hypexp.runs.folder import RunFolder


@contextmanager
def counting_jobs(total: int) -> Iterator[Callable[[Path], None]]:
    """Yields what to call as each job ends. A log file gets a line for each in place of the bar."""
    # Not the shared console, which is silenced while a job runs in this process.
    console, start = Console(markup=False, emoji=False, highlight=False), time.monotonic()
    columns = ("Jobs", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    # A job can take hours, and rich would forget its pace after half a minute.
    bar = Progress(
        *columns, console=console, transient=True, speed_estimate_period=math.inf, refresh_per_second=1
    )
    task = bar.add_task("", total=total)

    def count(folder: Path) -> None:
        bar.advance(task)
        if not console.is_terminal:
            done, seconds = int(bar.tasks[0].completed), time.monotonic() - start
            status = RunFolder(folder).record["status"]
            console.print(f"{done}/{total}  {seconds:.0f} s  {folder.parent.name}/{folder.name} {status}")

    with bar if console.is_terminal else nullcontext():
        yield count
