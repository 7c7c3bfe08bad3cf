"""Each model's result against the number of training images of a class, over a sweep of comparisons."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hypexp.analysis.metrics import Metric
from hypexp.analysis.sections import SHOTS, Group
from hypexp.report.figures.series import Style, cap_percent, draw_band, model_colours, new_panels


def draw_learning_curve(lines: Mapping[str, Sequence[Group]], key: str, metric: Metric) -> Figure:
    """Draw a line for each label, through its groups, which differ in their shots."""
    colours = model_colours([groups[0] for groups in lines.values()])
    looks: list[Style] = [
        {"label": label, "color": colour} for label, colour in zip(lines, colours, strict=True)
    ]
    figure, (panel,) = new_panels(1, looks)
    ticks: dict[float, str] = {}
    for groups, look in zip(lines.values(), looks, strict=True):
        places = {_images_of_a_class(group): group for group in groups}
        ticks |= {place: f"{group.settings[SHOTS] or 'all'}" for place, group in places.items()}
        draw_band(panel, sorted(places), [places[place].values(key) for place in sorted(places)], look)
    panel.set(xscale="log", xlabel="training images of each class", ylabel=metric.heading)
    panel.set_xticks(list(ticks), list(ticks.values()))
    panel.xaxis.set_minor_locator(NullLocator())
    if metric.percent:
        cap_percent(panel)
    return figure


def _images_of_a_class(group: Group) -> float:
    results = group.runs[0].results
    return group.settings[SHOTS] or results["data/train_count"] / results["data/class_count"]
