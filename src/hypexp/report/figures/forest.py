"""The forest plot: each difference with its interval, against zero and the margin of equivalence."""

import textwrap
from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hypexp.analysis.comparison import Comparison, Finding
from hypexp.analysis.records import group_by
from hypexp.report.figures.style import PALETTE, new_figure
from hypexp.report.sentences import marked_verdict
from hypexp.report.tables import as_text
from hypexp.text import shortened

MAX_ROWS = 40
MAX_NAME = 36
ROW_INCHES = 0.24
COLOURS = {"better": PALETTE[2], "worse": PALETTE[3], "equivalent": PALETTE[0]}
UNDECIDED = "#555555"


def draw_forest(comparison: Comparison) -> Figure:
    """Draw a panel for each metric, with a row for each pair of models."""
    by_metric = group_by(comparison.findings, lambda each: each.metric)
    labels = _labels(comparison)
    longest = max(map(len, labels.values()))
    heights = [len(findings) for findings in by_metric.values()]
    size = (
        0.062 * longest + (5.8 if comparison.primary else 5.2),
        ROW_INCHES * sum(heights) + 0.55 * len(heights) + 0.25,
    )
    figure, axes = new_figure(len(by_metric), 1, *size, height_ratios=heights)
    for panel, findings in zip(axes.flat, by_metric.values(), strict=True):
        panel.set_yticks(range(len(findings)), [labels[each] for each in findings])
        _draw_panel(panel, findings, comparison)
    in_points = all(each.definition.percent for each in comparison.findings)
    axes[-1, 0].set_xlabel("difference in points" if in_points else "difference")
    return figure


def forest_text(comparison: Comparison, width: int) -> Iterator[str]:
    """Yield the lines of the same plot for a terminal of that width."""
    labels = _labels(comparison)
    longest = max(map(len, labels.values()))
    half = max(6, min(24, (width - longest - max(len(_verdict(each)) for each in labels) - 7) // 2))
    for findings in group_by(comparison.findings, lambda each: each.metric).values():
        reach = _reach(findings)
        yield f"{_heading(findings[0])} (the axis spans ±{reach:.3g})"
        for each in findings:
            ends = (*_ends(each), each.difference.value)
            low, high, point = (half + round(half * end / reach) for end in ends)
            cells = ["─" if low <= place <= high else " " for place in range(2 * half + 1)]
            cells[half] = "┼" if low <= half <= high else "│"
            cells[point] = "●"
            yield f"  {labels[each]:<{longest}}  {''.join(cells)}  {_verdict(each)}".rstrip()


def _draw_panel(panel: Axes, findings: Sequence[Finding], comparison: Comparison) -> None:
    first, reach = findings[0], 1.05 * _reach(findings)
    if first.verdict:
        panel.axvspan(-first.margin, first.margin, color="#E9ECEF", linewidth=0)
    panel.axvline(0, color="#222222", linewidth=0.8)
    for row, each in enumerate(findings):
        colour = COLOURS.get(each.verdict or "", UNDECIDED)
        face = "white" if comparison.is_step(each) else colour
        panel.plot(_ends(each), [row, row], color=colour)
        panel.plot([each.difference.value], [row], "o", color=colour, markerfacecolor=face, markersize=5)
        text = f"{as_text(each.difference, each.definition.digits)}  {_verdict(each)}"
        panel.text(1.02, row, text, color=colour, va="center", transform=panel.get_yaxis_transform())
    panel.set(xlim=(-reach, reach), ylim=(len(findings) - 0.5, -0.5))
    panel.set_title(textwrap.fill(_heading(first), 80), loc="left")
    panel.tick_params(axis="y", length=0)
    panel.spines.left.set_visible(False)


def _verdict(finding: Finding) -> str:
    return marked_verdict(finding) + (" (primary)" if finding.is_primary else "")


def _heading(finding: Finding) -> str:
    metric = finding.definition
    if not metric.direction:
        return metric.heading
    return f"{metric.name}: {'right' if metric.direction > 0 else 'left'} is better"


def _labels(comparison: Comparison) -> dict[Finding, str]:
    groups = [group for pair in comparison.pairs for group in pair]
    names = dict(zip(groups, shortened(map(comparison.name, groups), MAX_NAME), strict=True))
    return {each: f"{names[each.model]} − {names[each.base]}" for each in comparison.findings}


def _ends(finding: Finding) -> tuple[float, float]:
    return finding.difference.interval or (finding.difference.value, finding.difference.value)


def _reach(findings: Sequence[Finding]) -> float:
    """Return how far the axis must reach from zero to show every interval and the margin."""
    ends = [abs(end) for each in findings for end in _ends(each)]
    margin = findings[0].margin if findings[0].verdict else 0.0
    return max(*ends, 1.2 * margin, 1e-12)
