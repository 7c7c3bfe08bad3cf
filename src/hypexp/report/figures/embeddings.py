"""Two-dimensional embeddings from `disk.npz`, with the clip radius and the class boundaries."""

import cmath
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle

from hypexp.report.figures.style import PALETTE, new_figure
from hypexp.text import class_names

PANEL_INCHES = 3.6
MAX_COLUMNS = 3
MAX_NAMED_CLASSES = 50
MARGIN = 1.04
ROOM_FOR_NAMES = 1.5
NAME_RADIANS = 0.11
INK = "#222222"
CLIP_LINE: dict[str, Any] = {"linestyle": (0, (4, 3)), "linewidth": 0.9, "color": INK}


def draw_embeddings(runs: Sequence[tuple[str, Path]]) -> Figure:
    """Draw each run's test images and class regions in a panel of its own."""
    saved = []
    for _, path in runs:
        with np.load(path) as file:
            saved.append(dict(file))
    clipped = any(run["clipped"] for run in saved)
    rows = math.ceil(len(runs) / MAX_COLUMNS)
    columns = math.ceil(len(runs) / rows)
    title_inches = 0.4 if any(label for label, _ in runs) else 0
    legend_inches = 0.25 if clipped else 0
    height = (PANEL_INCHES + title_inches) * rows + legend_inches
    figure, axes = new_figure(rows, columns, PANEL_INCHES * columns + 0.2, height)
    for panel, (label, _), run in zip(axes.flat, runs, saved, strict=False):
        centres = _centres(run)
        colours = _class_colours(len(run["classes"]), list(centres))
        named = len(run["classes"]) <= MAX_NAMED_CLASSES
        _draw_regions(panel, run, colours)
        panel.scatter(*run["points"].T, s=5, c=colours[run["labels"]], linewidths=0, alpha=0.8, zorder=3)
        edge = draw_frame(panel, run, ROOM_FOR_NAMES if named else MARGIN)
        if named:
            name_classes(panel, run["classes"].tolist(), centres, colours, MARGIN * edge)
        panel.set_title(textwrap.fill(label, 36))
    for panel in axes.flat[len(runs) :]:
        panel.set_axis_off()
    if clipped:
        figure.legend(handles=[Line2D([], [], label="clip radius", **CLIP_LINE)], loc="outside lower center")
    return figure


def _centres(run: Mapping[str, np.ndarray]) -> dict[int, complex]:
    """Return the median point of each class that has images, in their order around the origin."""
    points, labels = run["points"], run["labels"]
    centres = {
        int(label): complex(*np.median(points[labels == label], axis=0)) for label in np.unique(labels)
    }
    return dict(sorted(centres.items(), key=lambda item: cmath.phase(item[1])))


def _class_colours(count: int, around: Sequence[int]) -> np.ndarray:
    """Return each class's colour. If there are too few, they repeat in turn so that neighbours differ."""
    turns = np.arange(count)
    if count > len(PALETTE):
        turns[list(around)] = np.arange(len(around))
        if len(around) % len(PALETTE) == 1:  # The last lies beside the first, and would have its colour.
            turns[around[-1]] += 1
    return to_rgba_array(PALETTE)[turns % len(PALETTE)]


def name_classes(
    panel: Axes,
    classes: Sequence[str],
    centres: Mapping[int, complex],
    colours: np.ndarray,
    radius: float,
    gap: float = NAME_RADIANS,
) -> None:
    """Write the names like spokes around the rim, each with a line to its class."""
    angles = _apart(np.array([cmath.phase(centre) for centre in centres.values()]), gap)
    names = class_names(classes, 14)
    for (label, centre), angle in zip(centres.items(), angles, strict=True):
        place, left = cmath.rect(radius, angle), math.cos(angle) < 0
        panel.plot([centre.real, place.real], [centre.imag, place.imag], color=colours[label], linewidth=0.5)
        panel.text(
            place.real,
            place.imag,
            names[label],
            color=colours[label] * (0.75, 0.75, 0.75, 1),
            fontsize=7,
            rotation=math.degrees(angle) + (180 if left else 0),
            rotation_mode="anchor",
            ha="right" if left else "left",
            va="center",
        )


def _apart(angles: np.ndarray, gap: float) -> np.ndarray:
    """Move ascending angles as little as will keep them `gap` apart."""
    from scipy.optimize import isotonic_regression  # Most reports draw no disk, and are spared this import.

    # A copy on either side keeps the last angle apart from the first.
    turns = np.concatenate([angles - 2 * np.pi, angles, angles + 2 * np.pi])
    room = gap * np.arange(len(turns))
    return np.split(isotonic_regression(turns - room).x + room, 3)[1]


def _draw_regions(panel: Axes, run: Mapping[str, np.ndarray], colours: np.ndarray) -> None:
    x, y = np.outer(run["radii"], np.cos(run["angles"])), np.outer(run["radii"], np.sin(run["angles"]))
    for winner in np.unique(run["winners"]):
        # Signed, the margin over the runner-up crosses zero on the boundary, between the grid's points.
        lead = np.where(run["winners"] == winner, 1, -1) * np.maximum(run["margins"], 1e-30)
        panel.contourf(x, y, lead, levels=[0, np.inf], colors=[colours[winner]], alpha=0.16)
        if lead.min() < 0:
            panel.contour(x, y, lead, levels=[0], colors="#777777", linewidths=0.5)


def draw_frame(panel: Axes, run: Mapping[str, np.ndarray], room: float) -> float:
    """Draw the clip radius and the ball's boundary, and return the radius of what is shown."""
    reach = float(run["radii"][-1])
    edge = reach if run["clipped"] else reach / MARGIN / math.sqrt(2)
    if run["clipped"]:
        panel.add_patch(Circle((0, 0), reach, fill=False, zorder=2, **CLIP_LINE))
    if run["c"]:
        edge = float(run["c"]) ** -0.5
        panel.add_patch(Circle((0, 0), edge, fill=False, color=INK, linewidth=0.9, zorder=2))
        panel.set_axis_off()
    limits = (-room * edge, room * edge)
    panel.set(xlim=limits, ylim=limits, aspect="equal")
    return edge
