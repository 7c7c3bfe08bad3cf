"""Chooses the model to use: the simplest of those that a comparison cannot tell from the best."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from hypexp.analysis.comparison import Comparison, contrast_of
from hypexp.analysis.sections import Group
from hypexp.analysis.statistics import CONFIDENCE, verdict

Flaw = Literal["failed seeds", "masked gradients", "collapsed seeds"]


def recommend(comparison: Comparison, metric: str) -> Group:
    """Return the model to use for this result. One whose result may be too good is the last resort."""
    groups, definition = comparison.section.groups, comparison.section.metric(metric)
    direction = definition.direction
    margin = comparison.margin if definition.margin is None else definition.margin
    measured = [group for group in groups if group.values(metric)] or groups
    sound = [group for group in measured if group not in passed_over(groups, metric)]
    confidence = comparison.primary.confidence if comparison.primary else CONFIDENCE

    def loses(model: Group, rival: Group) -> bool:
        """Go by the pair's own interval. A win that is withheld is still no reason to use the loser."""
        if not (model.values(metric) and rival.values(metric)):
            return False
        # One collapse widens the interval so far that it would hide any loss.
        model, rival = model.without_collapses(), rival.without_collapses()
        difference = contrast_of(model, rival, metric, comparison.influences).difference(confidence)
        if difference.interval is None:  # With one seed, only the margin can tell.
            return direction * difference.value < -margin
        return verdict(difference, direction, 0) == "worse"

    unbeaten = [
        model for model in sound if not any(loses(model, rival) for rival in sound if rival is not model)
    ]
    return min(unbeaten, key=_complexity)


def passed_over(groups: Sequence[Group], metric: str) -> dict[Group, Flaw]:
    """Return the models whose result may be too good, with the reason. If that is all of them, none is."""
    flaws = {group: _flaw(group, metric) for group in groups if group.values(metric)}
    return {} if all(flaws.values()) else {group: flaw for group, flaw in flaws.items() if flaw}


def _flaw(group: Group, metric: str) -> Flaw | None:
    if group.failed:
        return "failed seeds"
    if metric.endswith("/robust_top1") and group.masked_runs:
        return "masked gradients"
    return "collapsed seeds" if 2 * len(group.collapsed_runs) >= len(group.runs) else None


def _complexity(group: Group) -> tuple[bool, bool, float]:
    """Flat comes before curved, unclipped before clipped, and then small before large."""
    return (*group.geometry, fmean(group.values("model/parameters") or [0]))
