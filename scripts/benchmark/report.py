"""Turns the rows into Markdown tables."""

from scripts.benchmark.timing import OURS, Row
from scripts.markdown import table


def markdown(rows: list[Row], setting: str) -> str:
    """Return a table for each section of the rows, and one for the memory."""
    paragraphs = [setting]
    for section in dict.fromkeys(row.section for row in rows):
        paragraphs.append(_times(section, [row for row in rows if row.section == section]))
    if weighed := [row for row in rows if row.shows_memory]:
        paragraphs.append(_memory(weighed))
    if worst := max((row.disagreement for row in rows), default=0):
        paragraphs.append(f"Before they were timed, the same networks gave the same logits to {worst:.0e}.")
    return "\n\n".join(paragraphs) + "\n"


def _times(section: str, rows: list[Row]) -> str:
    header = [section, "Threads", "hypexp", "Baseline", "Its time", "hypexp ÷ baseline"]
    lines = [
        [row.label, str(row.threads), _duration(row.seconds[OURS]), *comparison]
        for row in rows
        for comparison in _comparisons(row.seconds, _duration)
    ]
    if rows[0].threads is None:  # on a GPU
        header, *lines = ([line[0], *line[2:]] for line in [header, *lines])
    return table(header, lines)


def _memory(rows: list[Row]) -> str:
    lines = [
        [row.label, _size(row.kept_bytes[OURS]), *comparison]
        for row in rows
        for comparison in _comparisons(row.kept_bytes, _size)
    ]
    return table(
        ["Kept for the backward pass", "hypexp", "Baseline", "Its memory", "hypexp ÷ baseline"], lines
    )


def _comparisons(values: dict, formatted) -> list[list[str]]:
    """Return each baseline's name, its value and the ratio. Without a baseline, the cells are empty."""
    baselines = [name for name in values if name != OURS]
    cells = [[name, formatted(values[name]), _ratio(values[OURS] / values[name])] for name in baselines]
    return cells or [["", "", ""]]


def _ratio(value: float) -> str:
    return f"{value:.2f}" if value >= 0.2 else f"1/{_figure(1 / value)}"


def _duration(seconds: float) -> str:
    return f"{_figure(seconds)} s" if seconds >= 1 else f"{_figure(1e3 * seconds)} ms"


def _size(size: int) -> str:
    return f"{_figure(size / 2**20)} MiB"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"
