"""Shows how far a comparison's jobs have come, and forecasts the rest from those that are done."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from hypexp.runs.folder import RECORD, RunFolder
from hypexp.text import counted


@contextmanager
def counting_jobs(total: int) -> Iterator[Callable[[Path], None]]:
    """Yield the function to call as each job ends. A log file gets a line for each in place of the bar."""
    # Not the shared console, which is silenced while the jobs run.
    console = Console(markup=False, emoji=False, highlight=False, force_jupyter=False)
    columns = ("Jobs", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    # A job can take hours, and rich would forget its pace after half a minute.
    bar = Progress(
        *columns, console=console, transient=True, speed_estimate_period=math.inf, refresh_per_second=1
    )
    task, start = bar.add_task("", total=total), time.time()
    progress = bar.tasks[0]

    def count(folder: Path) -> None:
        run = RunFolder(folder)
        if (folder / RECORD).stat().st_mtime < start:  # An earlier attempt's job says nothing of the pace.
            progress.completed += 1
        else:
            bar.advance(task)
        if not console.is_terminal:
            line = (
                f"{progress.completed:.0f}/{total}  {folder.parent.name}/{folder.name} {run.record['status']}"
            )
            if progress.time_remaining:
                line += f", about {in_words(progress.time_remaining)} left"
            console.print(line)

    with bar if console.is_terminal else nullcontext():
        yield count


def in_words(seconds: float) -> str:
    """Return a duration to two digits, in the largest unit of which it has at least two."""
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60))
    unit, length = next((each for each in units if seconds >= 2 * each[1]), ("second", 1))
    rounded = float(f"{seconds / length:.2g}")
    return counted(round(rounded), unit)
