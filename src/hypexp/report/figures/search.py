"""Each trial's validation accuracy against each quantity that was searched."""

from collections.abc import Sequence
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from hypexp.analysis.metrics import get_metric
from hypexp.analysis.search import Search
from hypexp.report.figures.series import MAX_LABEL, Style, cap_percent, new_panels
from hypexp.report.figures.sweep import AXIS_TITLES
from hypexp.text import printable, shortened

MARKERS = "os^Dv"


def draw_search(searches: Sequence[Search], colours: Sequence[str], objective: str) -> Figure:
    names = list(dict.fromkeys(name for search in searches for name in search.ranges))
    labels = shortened((printable(search.model) for search in searches), MAX_LABEL)
    looks: list[Style] = [
        {"label": label, "color": colour, "marker": marker, "ls": ""}
        for label, colour, marker in zip(labels, cycle(colours), cycle(MARKERS), strict=False)
    ]
    figure, panels = new_panels(len(names), looks, most_columns=2, sharey=True)
    for panel, name in zip(panels, names, strict=True):
        for search, look in zip(searches, looks, strict=True):
            for number, trial in enumerate(search.trials if name in search.ranges else []):
                if trial.top1 is None:
                    place = panel.get_xaxis_transform()
                    panel.plot([trial.values[name]], [0.02], "x", color=look["color"], transform=place)
                else:
                    best: Style = {"markersize": 7} if number == search.best else {"markerfacecolor": "none"}
                    panel.plot([trial.values[name]], [trial.top1], **look, **best)
        panel.set(xscale="log", xlabel=AXIS_TITLES.get(name, "the logits' scale"))
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        panel.xaxis.set_minor_formatter(NullFormatter())
    for panel in panels[::2]:
        panel.set_ylabel(get_metric(objective).heading)
    cap_percent(panels[0])
    return figure
