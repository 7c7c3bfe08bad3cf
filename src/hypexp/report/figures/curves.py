"""Metrics over the epochs."""

import math
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hypexp.analysis.metrics import get_metric
from hypexp.analysis.records import group_by
from hypexp.analysis.sections import Group
from hypexp.report.figures.series import cap_percent, draw_band, new_panels, styles
from hypexp.text import is_number

MAX_MARKED_EPOCHS = 15
# Losses and norms can span orders of magnitude; beyond this ratio a linear axis hides the small ones.
LOGARITHMIC_RATIO = 30


def history(group: Group, metric: str) -> dict[int, list[float]]:
    """Return the seeds' values at each epoch that all of them logged."""
    logged = [
        (row["epoch"], row[metric])
        for run in group.runs
        for row in run.history
        if is_number(row.get(metric)) and math.isfinite(row[metric])
    ]
    epochs = group_by(sorted(logged), lambda pair: pair[0])
    return {
        epoch: [value for _, value in pairs]
        for epoch, pairs in epochs.items()
        if len(pairs) == len(group.runs)
    }


def draw_curves(groups: Sequence[Group], keys: Sequence[str], metrics: Sequence[str]) -> Figure:
    looks = styles(groups, keys)
    figure, panels = new_panels(len(metrics), list(looks.values()), most_columns=3)
    for panel, metric in zip(panels, metrics, strict=True):
        lines = {group: line for group in groups if (line := history(group, metric))}
        values = [value for line in lines.values() for seeds in line.values() for value in seeds]
        if metric.endswith(("loss", "norm", "rank")) and 0 < LOGARITHMIC_RATIO * min(values) < max(values):
            panel.set_yscale("log")
        for group, line in lines.items():
            draw_band(panel, list(line), list(line.values()), looks[group], len(line) <= MAX_MARKED_EPOCHS)
        panel.set(xlabel="epoch", ylabel=get_metric(metric).heading)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        if get_metric(metric).percent:
            cap_percent(panel)
        elif not any(values):  # Matplotlib would centre the line, and show negative shares.
            panel.set_ylim(-0.02, 1)
    return figure
