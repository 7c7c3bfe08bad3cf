"""Shows how far a comparison's jobs have come, and forecasts the rest from those that are done."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from hypexp.runs.folder import RECORD
from hypexp.text import counted

SECONDS_BETWEEN_LINES = 10


class Counter:
    """Counts one stage's trials or runs. A log file gets a line now and then in place of the bar."""

    def __init__(self) -> None:
        # Not the shared console, which is silenced while the jobs run.
        self.console = Console(markup=False, emoji=False, highlight=False, force_jupyter=False)
        self.bar: Progress | None = None
        self.started = self.printed = time.time()

    @contextmanager
    def stage(self, name: str, total: int) -> Iterator[None]:
        columns = (name, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
        # A job can take hours, and rich would forget its pace after half a minute.
        self.bar = Progress(
            *columns,
            console=self.console,
            transient=True,
            speed_estimate_period=math.inf,
            refresh_per_second=1,
        )
        self.bar.add_task(name, total=total)
        with self.bar if self.console.is_terminal else nullcontext():
            yield

    def ended(self, folder: Path) -> None:
        assert self.bar
        if (
            folder / RECORD
        ).stat().st_mtime < self.started:  # An earlier attempt's job says nothing of the pace.
            self.bar.tasks[0].completed += 1
        else:
            self.advance(1)

    def advance(self, count: int) -> None:
        assert self.bar
        task = self.bar.tasks[0]
        # A job that has to be tried again was not in the total.
        self.bar.update(task.id, total=max(task.total or 0, task.completed + count), advance=count)
        if not self.console.is_terminal and time.time() - self.printed >= SECONDS_BETWEEN_LINES:
            self.printed = time.time()
            left = f", about {in_words(task.time_remaining)} left" if task.time_remaining else ""
            self.console.print(f"{task.description}: {task.completed:.0f} of {task.total}{left}")


def in_words(seconds: float) -> str:
    """Return a duration to two digits, in the largest unit of which it has at least two."""
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60))
    unit, length = next((each for each in units if seconds >= 2 * each[1]), ("second", 1))
    rounded = float(f"{seconds / length:.2g}")
    return counted(round(rounded), unit)
