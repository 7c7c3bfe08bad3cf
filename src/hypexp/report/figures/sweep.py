"""Final results: against a swept number, against eps, or model by model."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hypexp.analysis.metrics import curve_points
from hypexp.analysis.sections import SHOTS, Group, Section, distinct, held_still, sharing, varying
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
from hypexp.text import MODEL_KEYS, describe, setting_name, setting_value, shortened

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
    SHOTS: "training images per class (dataset.shots)",
    "model.temperature": "temperature T",
    "model.embedding_dim": "dimensions",
    "model.norm_penalty": "weight of the norm penalty",
}
PUBLISHED_MARK: Style = {"marker": "D", "markerfacecolor": "white", "linestyle": ""}


def facets(groups: Sequence[Group], keys: Sequence[str]) -> tuple[dict[str, list[Group]], list[str]]:
    """If several keys vary, split the groups into titled panels by one. Also return the other keys."""
    keys = varying(groups, keys)
    if len(keys) > 1:
        for key in reversed(keys):
            panels = sharing(groups, [key])
            applies_to_all = all(group.settings.get(key) is not None for group in groups)
            if key not in MODEL_KEYS and applies_to_all and len(panels) <= MAX_PANELS:
                titled = {describe(members[0].settings, [key]): members for members in panels}
                return titled, [other for other in keys if other != key]
    return {"": list(groups)}, keys


def draw_sweep(section: Section, x: str, metric: str) -> Figure:
    """Draw a metric against a swept setting. A baseline that was not swept gets a level line."""
    groups = [group for group in section.groups if group.values(metric)]
    titled, keys = facets(groups, held_still(section, x))
    looks, places = styles(groups, keys), _places(groups, x)
    layout = [(title, line) for title, members in titled.items() for line in sharing(members, keys)]
    for _, line in layout:
        if len(line) == 1 and looks[line[0]].get("linestyle") == "-":
            looks[line[0]]["linestyle"] = DASHES[1]
    figure, panels = new_panels(len(titled), list(looks.values()), sharey=True)
    by_title = dict(zip(titled, panels, strict=True))
    for title, line in layout:
        panel, look = by_title[title], looks[line[0]]
        swept = [group for group in line if group.settings.get(x) is not None]
        swept.sort(key=lambda group: places[group.settings[x]])
        if len(swept) > 1:
            draw_band(
                panel,
                [places[each.settings[x]] for each in swept],
                [each.values(metric) for each in swept],
                look,
            )
        for group in line:
            if len(swept) < 2 or group not in swept:
                _draw_level(panel, group.values(metric), look, places.get(group.settings.get(x)))
    definition = section.metric(metric)
    for title, panel in by_title.items():
        _scale_x(panel, x, sorted(places.values()))
        if x == SHOTS and 0 in places:
            panel.set_xticks(list(places.values()), [str(shots or "all") for shots in places])
        panel.set_title(textwrap.fill(title, 40))
        panel.set(xlabel=AXIS_TITLES.get(x, setting_name(x)), ylabel=definition.heading)
        if definition.percent:
            cap_percent(panel)
    return figure


def _places(groups: Sequence[Group], key: str) -> dict[Any, float]:
    """Return where each value of a setting lies on the axis. 0 shots means all the images, and comes last."""
    places = {value: value for value in distinct(groups, key)}
    if key == SHOTS and 0 in places:
        run = next(group.runs[0] for group in groups if group.settings.get(key) == 0)
        per_class = (run.number("data/train_count") or 0) / (run.number("data/class_count") or 1)
        places[0] = max(per_class, 1.25 * max(places))
    return places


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
    """Draw accuracy against eps, for runs that were each attacked at a list of them."""
    groups = [group for group in section.groups if curve_points(group.runs[0].results)]
    titled, keys = facets(groups, section.keys)
    looks = styles(groups, keys)
    legend = list(looks.values())
    if any(published(section, each, key) for each in groups for key in curve_points(each.runs[0].results)):
        legend.append({"label": "published", "color": "#555555", **PUBLISHED_MARK})
    figure, panels = new_panels(len(titled), legend, sharey=True)
    for panel, (title, members) in zip(panels, titled.items(), strict=True):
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
        panel.set(title=textwrap.fill(title, 40), xlabel="ε (pixels in [0, 1])")
    panels[0].set_ylabel("top-1 % under attack")
    cap_percent(panels[0])
    return figure


def draw_models(section: Section, metrics: Sequence[str]) -> Figure:
    """Draw a row for each group, with every seed, their mean and one standard deviation."""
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
        panel.set_xlabel(section.metric(metric).heading)
        panel.locator_params(axis="x", nbins=5)
        panel.tick_params(axis="y", length=0)
        panel.grid(axis="x")
    axes[0, 0].set_yticks(range(len(groups)), labels)
    axes[0, 0].set_ylim(len(groups) - 0.4, -0.5)
    return figure
