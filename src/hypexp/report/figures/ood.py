"""Score histograms and ROC curves from `ood_scores.npz`: a row for each run, a column for each score."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from hypexp import registry
from hypexp.analysis.ood_scores import read_score_pairs
from hypexp.evaluation.ood.metrics import roc
from hypexp.registry.table import Recorded
from hypexp.report.figures.style import PALETTE, new_figure

BINS = 41  # odd, so that scores that all tie fall inside one bin
TEST_COLOUR = "#C8C8C8"
PANEL_INCHES = 2.1
MOST_COLUMNS = 5

Runs = Sequence[tuple[str, Path]]


class Curve(NamedTuple):
    test: np.ndarray
    ood: np.ndarray
    colour: str


def draw_histograms(runs: Runs, scores: Sequence[str] = (), recorded: Recorded = ()) -> Figure:
    """Draw the share of each set's images at each score. `recorded` describes the runs' plugins."""
    test_images = Patch(color=TEST_COLOUR, label="test images")
    return _draw_grid(runs, scores, recorded, _histogram, [test_images])


def draw_roc_curves(runs: Runs, scores: Sequence[str] = (), recorded: Recorded = ()) -> Figure:
    """Draw the share of test images accepted against the share of OOD images accepted."""
    return _draw_grid(runs, scores, recorded, _roc_curves, [])


def _draw_grid(
    runs: Runs,
    scores: Sequence[str],
    recorded: Recorded,
    draw: Callable[[Axes, str, list[Curve]], None],
    legend: list[Patch],
) -> Figure:
    """Draw these scores, or else all that were saved. A single score puts the runs side by side."""
    saved = [read_score_pairs(path) for _, path in runs]
    names = dict.fromkeys(name for run in saved for sets in run.values() for name in sets)
    colours = dict(zip(names, cycle(PALETTE)))
    titles, axis_labels = registry.titles("score", recorded), registry.axis_labels(recorded)
    scores = scores or list(dict.fromkeys(score for run in saved for score in run))
    rows, columns = (1, len(runs)) if len(scores) == 1 else (len(runs), len(scores))
    lines = math.ceil(len(scores) / MOST_COLUMNS)  # that each run's scores take
    rows, columns = rows * lines, math.ceil(columns / lines)
    if lines > 1:
        empty_panels = [""] * (lines * columns - len(scores))
        scores = [*scores, *empty_panels]
    handles = [*legend, *(Line2D([], [], color=colour, label=name) for name, colour in colours.items())]
    width = max(PANEL_INCHES * columns + 0.4, 3.4)
    # A legend entry takes about 0.6 inches, and 0.07 more for each letter.
    legend_columns = max(1, int(width / (0.6 + 0.07 * max(len(name) for name in [*names, "test images"]))))
    height = PANEL_INCHES * rows + 0.2 * math.ceil(len(handles) / legend_columns) + 0.1
    figure, axes = new_figure(rows, columns, width, height)
    panels = [(label, run, each) for (label, _), run in zip(runs, saved, strict=True) for each in scores]
    for panel, (label, run, each) in zip(axes.flat, panels, strict=True):
        if each not in run:
            panel.set_axis_off()
            continue
        draw(
            panel,
            axis_labels.get(each, each),
            [Curve(*pair, colours[name]) for name, pair in run[each].items()],
        )
        panel.set_title(f"{label}\n{titles.get(each, each)}".strip())
    for panel in axes[:, 1:].flat:
        panel.set_ylabel("")
    figure.legend(handles=handles, loc="outside lower center", ncols=legend_columns)
    return figure


def _histogram(panel: Axes, axis_label: str, curves: list[Curve]) -> None:
    test = np.concatenate([curve.test for curve in curves])
    everything = np.concatenate([test, *(curve.ood for curve in curves)])
    low, high = everything.min(), everything.max()
    tied = np.isclose(low, high, rtol=1e-9, atol=1e-9)
    padding = 0.5 if tied else 0.0
    edges = np.linspace(low - padding, high + padding, BINS + 1)
    panel.stairs(_shares(test, edges), edges, fill=True, color=TEST_COLOUR)
    for curve in curves:
        panel.stairs(_shares(curve.ood, edges), edges, color=curve.colour, linewidth=1.1)
    if tied:
        panel.text(0.56, 0.5, "every\nimage\nties", transform=panel.transAxes, va="center")
    panel.set(xlabel=axis_label, ylabel="images, %")
    panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


def _shares(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return 100 * np.histogram(values, edges)[0] / len(values)


def _roc_curves(panel: Axes, axis_label: str, curves: list[Curve]) -> None:
    panel.plot([0, 100], [0, 100], color=TEST_COLOUR, linewidth=0.8, linestyle="--")
    panel.axhline(95, color=TEST_COLOUR, linewidth=0.8, linestyle=":")
    for curve in curves:
        false_rate, true_rate = roc(curve.test, curve.ood)
        panel.plot(100 * false_rate, 100 * true_rate, color=curve.colour, linewidth=1.2)
    panel.set(xlabel="OOD images accepted, %", ylabel="test images accepted, %")
    panel.set(xlim=(-2, 102), ylim=(-2, 102), xticks=[0, 50, 100], yticks=[0, 50, 100])
