"""The terminal. Markup is off, so that brackets in a user's names and paths stay text."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

console = Console(markup=False, emoji=False, highlight=False, force_jupyter=False)
# What is printed also goes here, and a running job sends that to its log file.
logger = logging.getLogger("hypexp")
logger.setLevel(logging.INFO)
logger.propagate = False
logger.addHandler(logging.NullHandler())
# What `log_once` has printed for the present command.
already_logged: set[str] = set()


def log(message: str) -> None:
    """Print a line unwrapped, so that paths and commands can be copied."""
    console.print(message, soft_wrap=True)
    logger.info(message)


def log_once(message: str) -> None:
    """Print a line, unless this command has. A silent job does not use up the line."""
    if message not in already_logged:
        log(message)
    if not console.quiet:
        already_logged.add(message)


@contextmanager
def libraries_silenced(level: int) -> Iterator[None]:
    """Drop every log record up to this level for the duration of the block."""
    before = logging.root.manager.disable
    logging.disable(max(level, before))
    try:
        yield
    finally:
        logging.disable(before)


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and undecodable bytes, which would act instead of show."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> None:
    """Print a table whose first `labels` columns are names and whose others are numbers."""
    table = Table(title=title, box=box.SIMPLE_HEAD, title_justify="left")
    for position, column in enumerate(columns):
        table.add_column(column, justify="left" if position < labels else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print(table)
    lines = console.render_lines(table, pad=False)
    logger.info("\n".join("".join(segment.text for segment in line).rstrip() for line in lines))


def progress_bar() -> Progress:
    """Return a bar that appears on a terminal only, and leaves nothing behind."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=console.quiet or not console.is_terminal,
    )
