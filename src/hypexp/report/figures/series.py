"""Gives the lines of a figure their colours and labels, and draws a mean with its band."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hypexp.analysis.records import group_by
from hypexp.analysis.sections import Group, distinct, varying
from hypexp.report.figures.style import PALETTE, new_figure
from hypexp.text import MODEL_KEYS, describe, is_number, printable, shortened

Style = dict[str, Any]

PANEL_WIDTH, PANEL_HEIGHT = 3.1, 2.45
MAX_LABEL = 60
BAND_ALPHA = 0.18
DASHES = ("-", (0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5)))
# By whether a model is curved and whether it is clipped, so that it keeps its colour from figure to figure.
GEOMETRY_COLOURS = {(False, False): 0, (True, False): 1, (True, True): 2, (False, True): 4}


def styles(groups: Sequence[Group], keys: Sequence[str]) -> dict[Group, Style]:
    """Return the label, colour and dashes of each group's line. Groups that agree on `keys` share a line."""
    lines = group_by(groups, lambda group: group.at(keys))
    leaders = [members[0] for members in lines.values()]
    others = [key for key in varying(leaders, keys) if key not in MODEL_KEYS]
    models = group_by(leaders, lambda group: group.model)
    looks: dict[Group, Style] = {}
    if max(map(len, models.values())) <= len(DASHES) and (len(models) > 1 or not others):
        colours = model_colours([members[0] for members in models.values()])
        for colour, members in zip(colours, models.values(), strict=True):
            looks |= {group: {"color": colour, "linestyle": DASHES[n]} for n, group in enumerate(members)}
    else:
        looks = _graded(leaders, others) or _one_each(leaders)
    labels = []
    for leader in looks:
        named = others
        if len(models) > 1:
            named = [key for key in MODEL_KEYS if key in leader.settings]
            named += varying(models[leader.model], others)
        labels.append(describe(leader.settings, named) or printable(leader.name))
    for look, label in zip(looks.values(), shortened(labels, MAX_LABEL), strict=True):
        look["label"] = label
    return {group: looks[members[0]] for members in lines.values() for group in members}


def model_colours(models: Sequence[Group]) -> list[str]:
    """Return the colour of each model's geometry, or a spare one if an earlier model has taken that."""
    usual = [PALETTE[GEOMETRY_COLOURS[model.geometry]] for model in models]
    spare = cycle(colour for colour in PALETTE if colour not in usual)
    return [next(spare) if colour in usual[:place] else colour for place, colour in enumerate(usual)]


def _graded(leaders: Sequence[Group], others: Sequence[str]) -> dict[Group, Style] | None:
    """Shade the lines from dark to light along one swept number. A model that was not swept is dashed."""
    swept = max(group_by(leaders, lambda group: group.model).values(), key=len)
    apart = [group for group in leaders if group not in swept]
    keys = varying(swept, others)
    if len(keys) != 1 or not all(map(is_number, distinct(swept, keys[0]))) or len(apart) >= len(DASHES):
        return None
    shades = colormaps["viridis"](np.linspace(0, 0.88, len(swept)))
    looks: dict[Group, Style] = {group: {"color": shade} for group, shade in zip(swept, shades, strict=True)}
    return looks | {group: {"color": PALETTE[3], "linestyle": DASHES[n]} for n, group in enumerate(apart, 1)}


def _one_each(leaders: Sequence[Group]) -> dict[Group, Style]:
    return {
        group: {"color": PALETTE[n % len(PALETTE)], "linestyle": DASHES[n // len(PALETTE) % len(DASHES)]}
        for n, group in enumerate(leaders)
    }


def mean_and_deviation(samples: Sequence[Sequence[float]]) -> tuple[np.ndarray, np.ndarray]:
    means = np.array([np.mean(each) for each in samples])
    return means, np.array([np.std(each, ddof=1) if len(each) > 1 else 0.0 for each in samples])


def draw_band(
    panel: Axes, x: Sequence[float], samples: Sequence[Sequence[float]], style: Style, markers: bool = True
) -> None:
    """Draw the mean of each x's samples, in a band of one standard deviation."""
    mean, deviation = mean_and_deviation(samples)
    low = mean - deviation
    # No loss, norm or share is negative, and a logarithmic axis could not show it.
    lowest = np.array([min(each) for each in samples])
    low = np.where((low <= 0) & (lowest >= 0), lowest, low)
    panel.fill_between(x, low, mean + deviation, color=style["color"], alpha=BAND_ALPHA, linewidth=0)
    panel.plot(x, mean, marker="o" if markers else "", **style)


def new_panels(
    count: int, legend: Sequence[Style] = (), most_columns: int = 3, **subplots_kw: Any
) -> tuple[Figure, list[Axes]]:
    """Make a grid of `count` panels, with a legend below if there are several lines to tell apart."""
    entries = list({id(style): style for style in legend}.values())
    rows = math.ceil(count / most_columns)
    columns = math.ceil(count / rows)
    width, height = (PANEL_WIDTH * columns + 0.3, PANEL_HEIGHT * rows) if count > 1 else (4.5, 3.0)
    entry_inches = 0.6 + 0.065 * max((len(style["label"]) for style in entries), default=0)
    legend_rows = math.ceil(len(entries) / max(1, int(width / entry_inches))) if len(entries) > 1 else 0
    figure, axes = new_figure(rows, columns, width, height + 0.19 * legend_rows, **subplots_kw)
    for panel in axes.flat[:count]:
        panel.grid(axis="y")
    for panel in axes.flat[count:]:
        panel.set_axis_off()
    if legend_rows:
        handles = [Line2D([], [], **style) for style in entries]
        labels = [style["label"] for style in entries]
        ncols = math.ceil(len(entries) / legend_rows)
        figure.legend(handles, labels, loc="outside lower center", ncols=ncols, handlelength=2.4)
    return figure, list(axes.flat[:count])


def cap_percent(panel: Axes) -> None:
    """Keep the vertical axis between 0 and 100%, which a band can reach past."""
    low, high = panel.get_ylim()
    margin = 0.02 * (min(high, 100) - max(low, 0))
    panel.set_ylim(max(low, -margin), min(high, 100 + margin))
