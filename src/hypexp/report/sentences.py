"""What a section's runs show, and what they cannot, in plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from hypexp.analysis.comparison import CURVED, FLAT, Comparison, Finding, other_changes
from hypexp.analysis.criteria import FAIR_KNN
from hypexp.analysis.metrics import column, in_percent, title
from hypexp.analysis.sections import Group, Section
from hypexp.report.tables import as_text
from hypexp.text import MODEL_KEYS, counted, setting_name

# Beyond so many, only the wins and losses get a sentence, and only as many.
MAX_SENTENCES = 24
_TESTED = ("test/", "attack/", "ood/")


def verdicts(comparison: Comparison) -> list[str]:
    """Metric by metric: each difference, and then what it is owed to."""
    shown = [each for each in comparison.findings if not comparison.is_step(each)]
    sentences = []
    if len(shown) > MAX_SENTENCES:
        counts = Counter(each.verdict or "without a verdict" for each in shown).most_common()
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts)
        sentences.append(f"Of {counted(len(shown), 'comparison')}: {tally}. The table lists them all.")
        shown = [each for each in shown if each.verdict in ("better", "worse")][:MAX_SENTENCES]
    for finding in shown:
        sentences.append(_verdict(finding, comparison))
        if _scale_was_tuned(comparison.section) and (steps := comparison.steps(finding)):
            clipping, curvature = (
                f"{_amount(step, unit=False)} ({step.verdict or 'no verdict'})" for step in steps
            )
            sentences[-1] += f" Of that difference, clipping gives {clipping} and curvature {curvature}."
    return sentences


def overview(section: Section, metrics: Sequence[str]) -> list[str]:
    """For runs that compare no models."""
    metric = next(iter(metrics), "")
    groups = [group for group in section.groups if group.values(metric)]
    if not groups:
        return []
    groups.sort(key=lambda group: fmean(group.values(metric)))
    least, most = (
        as_text(group.estimate(metric), column(metric).digits) for group in (groups[0], groups[-1])
    )
    if len(groups) == 1:
        seeds = counted(len(groups[0].runs), "seed")
        return [f"{section.label(groups[0])} scores {most} in {title(metric)}, with {seeds}."]
    return [
        f"The {title(metric)} ranges from {least} ({section.label(groups[0])}) "
        f"to {most} ({section.label(groups[-1])})."
    ]


def caveats(comparison: Comparison) -> Iterator[str]:
    """Whatever else than the models could explain a difference."""
    section, pairs = comparison.section, comparison.pairs
    on_purpose = [] if set(MODEL_KEYS) & set(section.keys) else section.keys

    def named(key: str, *groups: Group) -> bool:
        """A comparison's model may have a setting in its name, as "euclidean loss=hxe" has."""
        return key in on_purpose or any(f" {setting_name(key)}=" in group.model for group in groups)

    changes = {
        (model.model, base.model): keys
        for model, base in pairs
        if (keys := [key for key in other_changes(section, model, base) if not named(key, model, base)])
    }
    for (model, base), keys in changes.items():
        yield (
            f"{model} and {base} also differ in {', '.join(map(setting_name, keys))}, "
            "so their difference is not the geometry's alone."
        )
    classifies = "model.name" in section.first.settings
    if classifies and not _scale_was_tuned(section):
        if any(_differ_in_scale(model, base) for model, base in pairs):
            yield (
                "The logits' scale was not tuned, and a ball's head has four times a linear head's even as "
                "c → 0. A difference may be owed to that and not to curvature; `hypexp compare` can tune it."
            )
    elif classifies and any(
        (each.model.geometry, each.base.geometry) == (CURVED, FLAT) and not comparison.steps(each)
        for each in comparison.findings
    ):
        yield "Clipping and curvature changed together. A matching clipped_euclidean would separate them."
    if any(metric.endswith("/mistake_severity") for metric in comparison.metrics):
        yield "Extra mild mistakes improve the severity, so read it beside top-1, or see the tree distance."
    if any(
        "/knn/" in each.metric and each.model.geometry[1] != each.base.geometry[1]
        for each in comparison.findings
    ):
        yield f"Clipping normalises one side's features, which favours it under knn. {FAIR_KNN} is fair."
    if any(
        each.metric.startswith(_TESTED) and each.difference.interval and not each.contrast.images
        for each in comparison.findings
    ):
        yield "Some results were not saved image by image, so their intervals allow for the seeds only."


def _differ_in_scale(model: Group, base: Group) -> bool:
    heads = {group.settings.get("model.head") for group in (model, base)}
    return model.geometry[0] != base.geometry[0] and heads != {"ganea", "flat"}


def _scale_was_tuned(section: Section) -> bool:
    return "model.temperature" in section.selected


def _verdict(finding: Finding, comparison: Comparison) -> str:
    model, base, amount = comparison.name(finding.model), comparison.name(finding.base), _amount(finding)
    if finding.criterion is None:
        return f"In {title(finding.metric)}, {model} differs from {base} by {amount}."
    subject, margin = f"In {finding.criterion.name}, {model}", f"±{finding.margin:g}"
    if finding.verdict == "equivalent":
        return f"{subject} is equivalent to {base} within {margin}: {amount}."
    if finding.verdict == "undecided":
        return f"{subject} against {base} is undecided: {amount}. {_what_would_decide(finding)}"
    assert finding.difference.interval
    slight = max(map(abs, finding.difference.interval)) < finding.margin
    return f"{subject} is {finding.verdict} than {base}{f', though within {margin}' * slight}: {amount}."


def _what_would_decide(finding: Finding) -> str:
    if finding.withheld:
        return finding.withheld
    if not finding.difference.interval:
        return "All seeds tie." if finding.contrast.spreads else "An interval needs two seeds or more."
    if finding.more_seeds:
        return f"About {counted(finding.more_seeds, 'more seed')} would decide."
    if finding.contrast.images:
        return "More seeds would not decide: the test set is too small."
    return "No feasible number of seeds would decide."


def _amount(finding: Finding, unit: bool = True) -> str:
    value, _, interval = as_text(finding.difference, column(finding.metric).digits).partition(" ")
    return " ".join(filter(None, [value, "points" * (unit and in_percent(finding.metric)), interval]))
