"""Final results: against a swept number, against eps, or model by model."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hypexp.analysis.metrics import curve_points, in_percent, title
from hypexp.analysis.records import group_by
from hypexp.analysis.sections import Group, Section, distinct, varying
from hypexp.report.figures.series import (
    BAND_ALPHA,
    DASHES,
    MAX_LABEL,
    Style,
    cap_percent,
    draw_band,
    mean_and_deviation,
    new_panels,
    styles,
)
from hypexp.report.figures.style import new_figure
from hypexp.report.published import published
from hypexp.text import MODEL_KEYS, describe, is_number, setting_name, setting_value, shortened

MAX_PANELS = 6
MAX_TICKS = 10
# A grid whose ends are this far apart was meant on a logarithmic scale.
LOGARITHMIC_RATIO = 16
AXIS_TITLES = {
    "r": "clip radius r",
    "c": "c (curvature −c)",
    "lr": "learning rate",
    "eps": "ε",
    "dim": "dimensions",
    "model.temperature": "temperature T",
    "model.embedding_dim": "dimensions",
    "model.norm_penalty": "weight of the norm penalty",
}
PUBLISHED_MARK: Style = {"marker": "D", "markerfacecolor": "white", "linestyle": ""}


def swept_numbers(section: Section) -> list[str]:
    """The settings that could be an axis, the one with the most values first."""
    counts = {
        key: max(map(len, _lines(section.groups, _beside_axis(section, key))))
        for key in section.keys
        if all(map(is_number, distinct(section.groups, key)))
    }
    return sorted((key for key in counts if counts[key] > 1), key=lambda key: -counts[key])


def _beside_axis(section: Section, x: str) -> list[str]:
    """The settings that hold still along a line. One chosen on validation data need not."""
    return [key for key in section.keys if key != x and key not in section.selected]


def _lines(groups: Sequence[Group], keys: Sequence[str]) -> list[list[Group]]:
    return list(group_by(groups, lambda group: group.at(keys)).values())


def facets(groups: Sequence[Group], keys: Sequence[str]) -> tuple[dict[str, list[Group]], list[str]]:
    """Where several keys vary, one that is not the model gets a panel for each value. Also the other keys."""
    keys = varying(groups, keys)
    for key in reversed(keys if len(keys) > 1 else []):
        parts = group_by(groups, lambda group: group.settings.get(key))  # noqa: B023
        if key not in MODEL_KEYS and None not in parts and len(parts) <= MAX_PANELS:
            titled = {describe(part[0].settings, [key]): part for part in parts.values()}
            return titled, [other for other in keys if other != key]
    return {"": list(groups)}, keys


def draw_sweep(section: Section, x: str, metric: str) -> Figure:
    """A line that has no part in the sweep, such as a baseline's, runs level across it."""
    groups = [group for group in section.groups if group.values(metric)]
    parts, keys = facets(groups, _beside_axis(section, x))
    looks = styles(groups, keys)
    layout = [(part, line) for part in parts for line in _lines(parts[part], keys)]
    for _, line in layout:
        if len(line) == 1 and "linestyle" in looks[line[0]] and looks[line[0]]["linestyle"] == "-":
            looks[line[0]]["linestyle"] = DASHES[1]
    figure, panels = new_panels(len(parts), list(looks.values()), sharey=True)
    by_title = dict(zip(parts, panels, strict=True))
    for part, line in layout:
        swept = sorted((group for group in line if group.at([x]) != (None,)), key=lambda group: group.at([x]))
        look = looks[line[0]]
        if len(swept) > 1:
            draw_band(by_title[part], [g.settings[x] for g in swept], [g.values(metric) for g in swept], look)
        for group in line if len(swept) < 2 else [group for group in line if group not in swept]:
            _draw_level(by_title[part], group.values(metric), look, group.settings.get(x))
    for part, panel in by_title.items():
        _scale_x(panel, x, distinct(groups, x))
        panel.set(
            title=textwrap.fill(part, 40), xlabel=AXIS_TITLES.get(x, setting_name(x)), ylabel=title(metric)
        )
        if in_percent(metric):
            cap_percent(panel)
    return figure


def _draw_level(panel: Axes, values: Sequence[float], style: Style, own_x: float | None) -> None:
    (mean,), (deviation,) = mean_and_deviation([values])
    panel.axhspan(mean - deviation, mean + deviation, color=style["color"], alpha=BAND_ALPHA, linewidth=0)
    panel.axhline(mean, **style)
    panel.use_sticky_edges = False
    if own_x is not None:
        panel.plot([own_x], [mean], marker="o", color=style["color"])


def _scale_x(panel: Axes, key: str, values: Sequence[float]) -> None:
    positive = [value for value in values if value > 0]
    gaps = np.diff(positive)
    if len(positive) > 2 and positive[-1] >= LOGARITHMIC_RATIO * positive[0] and gaps.max() > 2 * gaps.min():
        if len(positive) == len(values):
            panel.set_xscale("log")
        else:
            panel.set_xscale("symlog", linthresh=positive[0])
    if len(values) <= MAX_TICKS:
        panel.set_xticks(values, [setting_value(key, value) for value in values])
        panel.xaxis.set_minor_locator(NullLocator())


def draw_robustness(section: Section) -> Figure:
    """Accuracy against eps, from runs that were each attacked at a list of them."""
    groups = [group for group in section.groups if curve_points(group.runs[0].results)]
    parts, keys = facets(groups, section.keys)
    looks = styles(groups, keys)
    has_published = any(published(section, g, key) for g in groups for key in curve_points(g.runs[0].results))
    marks = [{"label": "published", "color": "#555555", **PUBLISHED_MARK}] * has_published
    figure, panels = new_panels(len(parts), [*looks.values(), *marks], sharey=True)
    for panel, (part, members) in zip(panels, parts.items(), strict=True):
        ticks = set()
        for group in members:
            points = {eps: key for key, eps in curve_points(group.runs[0].results).items()}
            points = dict(sorted(({0.0: "attack/clean_top1"} | points).items()))
            draw_band(panel, list(points), [group.values(key) for key in points.values()], looks[group])
            for eps, key in points.items():
                if theirs := published(section, group, key):
                    panel.plot([eps], [theirs.value.mean], color=looks[group]["color"], **PUBLISHED_MARK)
            ticks |= set(points)
        _scale_x(panel, "eps", sorted(ticks))
        panel.set(title=textwrap.fill(part, 40), xlabel="ε (pixels in [0, 1])")
    panels[0].set_ylabel("top-1 % under attack")
    cap_percent(panels[0])
    return figure


def draw_models(section: Section, metrics: Sequence[str]) -> Figure:
    """A row for each group: every seed, and their mean with one standard deviation."""
    groups = section.groups
    labels = shortened(map(section.label, groups), MAX_LABEL)
    looks = styles(groups, [key for key in section.keys if key in MODEL_KEYS])
    width = 0.07 * max(map(len, labels)) + 0.4 + (2.3 * len(metrics) if len(metrics) > 1 else 3.2)
    figure, axes = new_figure(1, len(metrics), width, 0.3 * len(groups) + 0.8, sharey=True)
    for panel, metric in zip(axes.flat, metrics, strict=True):
        for row, group in enumerate(groups):
            if values := group.values(metric):
                colour = looks[group]["color"]
                mean, deviation = mean_and_deviation([values])
                panel.errorbar(mean, [row], xerr=deviation, color=colour, marker="o", markersize=5)
                panel.plot(values, [row + 0.24] * len(values), "|", color=colour, alpha=0.7)
        panel.set_xlabel(title(metric))
        panel.locator_params(axis="x", nbins=5)
        panel.tick_params(axis="y", length=0)
        panel.grid(axis="x")
    axes[0, 0].set_yticks(range(len(groups)), labels)
    axes[0, 0].set_ylim(len(groups) - 0.4, -0.5)
    return figure
