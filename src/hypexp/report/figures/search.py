"""Each trial's validation result against each quantity that was searched."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from hypexp.analysis.metrics import get_metric
from hypexp.analysis.search import CALIBRATED_LOSS, Search
from hypexp.config.compare import SCALE
from hypexp.report.figures.series import MAX_LABEL, Style, cap_percent, new_panels
from hypexp.report.figures.sweep import AXIS_TITLES
from hypexp.text import printable, shortened

MARKERS = "os^Dv"


def draw_search(searches: Mapping[str, Search], colours: Sequence[str], criterion: str) -> Figure:
    """Draw one search of each model, by its name."""
    by_loss = criterion == CALIBRATED_LOSS
    names = list(dict.fromkeys(name for search in searches.values() for name in search.ranges))
    labels = shortened(map(printable, searches), MAX_LABEL)
    looks: list[Style] = [
        {"label": label, "color": colour, "marker": marker, "ls": ""}
        for label, colour, marker in zip(labels, cycle(colours), cycle(MARKERS), strict=False)
    ]
    figure, panels = new_panels(len(names), looks, most_columns=2, sharey=True)
    for panel, name in zip(panels, names, strict=True):
        for search, look in zip(searches.values(), looks, strict=True):
            for number, trial in enumerate(search.trials if name in search.ranges else []):
                if trial.top1 is None:
                    place = panel.get_xaxis_transform()
                    panel.plot(
                        [trial.values[name]],
                        [0.98 if by_loss else 0.02],
                        "x",
                        color=look["color"],
                        transform=place,
                    )
                else:
                    best: Style = {"markersize": 7} if number == search.best else {"markerfacecolor": "none"}
                    panel.plot(
                        [trial.values[name]], [(trial.loss or 0) if by_loss else trial.top1], **look, **best
                    )
        panel.set_xlabel("the logits' scale" if name == SCALE else AXIS_TITLES.get(name, printable(name)))
        if all(search.ranges[name][0] > 0 for search in searches.values() if name in search.ranges):
            panel.set_xscale("log")
            low, high = panel.get_xlim()
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=6))
            panel.xaxis.set_minor_formatter(NullFormatter())
    for panel in panels[::2]:
        panel.set_ylabel(get_metric(criterion).heading)
    if by_loss:
        panels[0].set_yscale("log")
    else:
        cap_percent(panels[0])
    return figure
