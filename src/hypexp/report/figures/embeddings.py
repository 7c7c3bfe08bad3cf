"""Two-dimensional embeddings from `disk.npz`, with the clip radius and the class boundaries."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle

from hypexp.report.figures.style import PALETTE, new_figure
from hypexp.report.text import printable, shortened

PANEL_INCHES = 2.7
MAX_COLUMNS = 4
MAX_NAMED_CLASSES = 20
MARGIN = 1.04
INK = "#222222"
CLIP_LINE: dict[str, Any] = {"linestyle": (0, (4, 3)), "linewidth": 0.9, "color": INK}


def draw_embeddings(runs: Sequence[tuple[str, Path]]) -> Figure:
    """A panel for each run. All the runs must have the same classes."""
    saved = []
    for _, path in runs:
        with np.load(path) as file:
            saved.append(dict(file))
    classes = saved[0]["classes"].tolist()
    colours = _class_colours(len(classes))
    handles = [
        Line2D([], [], linestyle="", marker="o", color=colour, label=shortened(printable(name), 20))
        for name, colour in zip(classes, colours, strict=True)
        if len(classes) <= MAX_NAMED_CLASSES
    ]
    if any(run["clipped"] for run in saved):
        handles.append(Line2D([], [], label="clip radius", **CLIP_LINE))

    rows = math.ceil(len(runs) / MAX_COLUMNS)
    columns = math.ceil(len(runs) / rows)
    legend_inches = 0.6 + 0.065 * max(len(str(each.get_label())) for each in handles) if handles else 0
    height = max((PANEL_INCHES + 0.4 * any(label for label, _ in runs)) * rows, 0.18 * len(handles))
    figure, axes = new_figure(rows, columns, PANEL_INCHES * columns + legend_inches + 0.2, height)
    for panel, (label, _), run in zip(axes.flat, runs, saved, strict=False):
        _draw_regions(panel, run, colours)
        panel.scatter(*run["points"].T, s=5, c=colours[run["labels"]], linewidths=0, alpha=0.8, zorder=3)
        _draw_frame(panel, run)
        panel.set_title(textwrap.fill(label, 36))
    for panel in axes.flat[len(runs) :]:
        panel.set_axis_off()
    if handles:
        figure.legend(handles=handles, loc="outside right center", handletextpad=0.4)
    return figure


def _class_colours(count: int) -> np.ndarray:
    if count <= len(PALETTE):
        return to_rgba_array(PALETTE[:count])
    return colormaps["turbo"](np.linspace(0.05, 0.95, count))


def _draw_regions(panel: Axes, run: Mapping[str, np.ndarray], colours: np.ndarray) -> None:
    x, y = np.outer(run["radii"], np.cos(run["angles"])), np.outer(run["radii"], np.sin(run["angles"]))
    for winner in np.unique(run["winners"]):
        # Signed, the margin over the runner-up crosses zero on the boundary, between the grid's points.
        lead = np.where(run["winners"] == winner, 1, -1) * np.maximum(run["margins"], 1e-30)
        panel.contourf(x, y, lead, levels=[0, np.inf], colors=[colours[winner]], alpha=0.16)
        if lead.min() < 0:
            panel.contour(x, y, lead, levels=[0], colors="#777777", linewidths=0.5)


def _draw_frame(panel: Axes, run: Mapping[str, np.ndarray]) -> None:
    reach = float(run["radii"][-1])
    edge = reach if run["clipped"] else reach / MARGIN / math.sqrt(2)
    if run["clipped"]:
        panel.add_patch(Circle((0, 0), reach, fill=False, zorder=2, **CLIP_LINE))
    if run["c"]:
        edge = float(run["c"]) ** -0.5
        panel.add_patch(Circle((0, 0), edge, fill=False, color=INK, linewidth=0.9, zorder=2))
        panel.set_axis_off()
    limits = (-MARGIN * edge, MARGIN * edge)
    panel.set(xlim=limits, ylim=limits, aspect="equal")
