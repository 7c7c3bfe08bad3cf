"""Says whether a section's models really live in curved space."""

from statistics import fmean

from hypexp.analysis.sections import Group, Section

# Below this θ, a circle is less than a tenth longer than in flat space.
FLAT_THETA = 0.76
# Features lie on one sphere if their 10th and 90th percentiles of θ differ by less than this share.
ONE_RADIUS = 0.1
# Lengths whose loss costs fewer points of accuracy than this carry next to nothing.
LEAST_COST = 1.0
MOST_SENTENCES = 3


def curvature_sentences(section: Section, most: int = MOST_SENTENCES) -> list[str]:
    """Return a sentence on each curved model or, if there is none, on each model."""
    measured = [group for group in section.groups if group.values("geometry/delta_rel")]
    groups = [group for group in measured if group.values("geometry/theta_median")] or measured
    sentences = [_sentence(section.label(group), group) for group in groups[:most]]
    if len(groups) > most:
        sentences.append("The table on curvature has the other rows.")
    return sentences


def _sentence(name: str, group: Group) -> str:
    def mean(key: str) -> float:
        return fmean(group.values(f"geometry/{key}"))

    own, at_one_length = mean("own_length_top1"), mean("one_length_top1")
    _, is_clipped = group.geometry
    at_limit = f"{mean('at_clip_percent'):.0f}%"
    finding = "has no hyperbolic head"
    where = f"{at_limit} of its features are at the clip" if is_clipped else "its features are not clipped"
    if group.values("geometry/theta_median"):
        low, high = mean("theta_q10"), mean("theta_q90")
        finding = _finding(low, high, own - at_one_length)
        span = " to ".join(dict.fromkeys([f"{low:.2f}", f"{high:.2f}"]))
        limit = "clip" if is_clipped else "boundary"
        where = f"most of its features lie at θ = {span}, {at_limit} are at the {limit}"
    return (
        f"{name} {finding}: {where}, and with all at one length it scores {at_one_length:.1f}% in place of "
        f"{own:.1f}%. Their relative δ is {mean('delta_rel'):.2f}, and that of a Gaussian with their "
        f"covariance is {mean('delta_rel_gaussian'):.2f}."
    )


def _finding(low: float, high: float, cost: float) -> str:
    if high < FLAT_THETA:
        return "stays so near the origin that its space is nearly flat"
    if high - low < ONE_RADIUS * high:
        return "lives on a sphere inside its curved space"
    if cost < LEAST_COST:
        return "lives in curved space, but would do about as well on a sphere"
    return "lives in curved space, and uses the distance from its origin"
