"""Which models are set against which, like for like, and the verdict on each of their differences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

from hypexp.analysis.criteria import Criterion, criterion
from hypexp.analysis.influence import Influences
from hypexp.analysis.metrics import column, in_percent, title
from hypexp.analysis.records import group_by
from hypexp.analysis.sections import Group, Section, distinct, varying
from hypexp.analysis.statistics import (
    CONFIDENCE,
    Contrast,
    Difference,
    Verdict,
    contrast,
    simultaneous_confidence,
    verdict,
)
from hypexp.config.identity import under
from hypexp.report.tables import Cell, Column, Table, setting_column
from hypexp.text import MODEL_KEYS, OOD_SETS, counted, describe, printable, setting_value

# With more models than this, all pairs would bury the ones that matter.
MAX_MODELS_IN_PAIRS = 4
# What it takes to go from one geometry to another. Any other difference is a second change.
GEOMETRY_KEYS = (*MODEL_KEYS, "model.network", "model.head", "model.clip", "c", "r")
RIEMANNIAN_GRADIENT = "model.riemannian_gradient"
# By whether a model is curved and whether it is clipped.
FLAT, CLIPPED, CURVED = (False, False), (False, True), (True, True)

Pair = tuple[Group, Group]


@dataclass(frozen=True, eq=False)
class Finding:
    """One model against another in one metric."""

    metric: str
    model: Group
    base: Group
    contrast: Contrast
    difference: Difference
    criterion: Criterion | None
    margin: float
    verdict: Verdict | None  # None for a metric of which neither more nor less is better
    more_seeds: int | None = None
    withheld: str = ""  # why the verdict is not what the interval alone would give


@dataclass
class Comparison:
    section: Section
    findings: list[Finding]
    baseline: str | None
    confidence: float  # of each interval

    @property
    def pairs(self) -> list[Pair]:
        return list(dict.fromkeys((each.model, each.base) for each in self.findings))

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(each.metric for each in self.findings))

    def name(self, group: Group) -> str:
        keys = [key for key in self.section.keys if key not in self.section.selected]
        return describe(group.settings, keys) or printable(group.model)

    def find(self, metric: str | None, model: Group, base: Group) -> Finding | None:
        found = (each for each in self.findings if each.model is model and each.base is base)
        return next((each for each in found if each.metric == metric), None)

    def steps(self, whole: Finding) -> tuple[Finding, Finding] | None:
        """The step from flat to clipped and the one from clipped to curved, which add up to the whole."""
        for control in _controls(self.section, whole.model, whole.base):
            first = self.find(whole.metric, control, whole.base)
            second = self.find(whole.metric, whole.model, control)
            if first and second:
                return first, second
        return None

    def is_step(self, finding: Finding) -> bool:
        """Whether it is there only to say what another is owed to."""
        return self.baseline is not None and finding.base not in by_model(self.section)[self.baseline]


def compare_models(
    section: Section, metrics: Sequence[str], baseline: str | None, margin: float
) -> Comparison:
    influences = Influences()
    contrasts = {
        (metric, model, base): _contrast(model, base, metric, influences)
        for metric, (model, base) in product(metrics, _with_steps(section, list(_pairs(section, baseline))))
        if model.values(metric) and base.values(metric) and _task(model, metric) == _task(base, metric)
    }
    confidence = simultaneous_confidence(len(contrasts))
    findings = [_judge(*key, each, confidence, margin) for key, each in contrasts.items()]
    comparison = Comparison(section, findings, baseline, confidence)
    comparison.findings = [_controlled(each, comparison) for each in findings]
    return comparison


def difference_table(comparison: Comparison) -> Table:
    section, findings = comparison.section, comparison.findings
    others = [key for key in section.keys if key not in (*MODEL_KEYS, *section.selected)]
    shared = [key for key in others if all(one.at([key]) == two.at([key]) for one, two in comparison.pairs)]
    own = [key for key in section.keys if key not in (*shared, *section.selected)]
    rows: list[list[Cell]] = [
        [
            title(each.metric),
            *(setting_value(key, each.model.settings.get(key)) for key in shared),
            *(describe(group.settings, own) for group in (each.model, each.base)),
            each.difference,
        ]
        for each in findings
    ]
    digits = [column(metric).digits for metric in comparison.metrics]
    columns = [
        Column("metric", "metric"),
        *map(setting_column, shared),
        Column("model", "model"),
        Column("baseline", "minus"),
        Column(
            "difference", "difference", True, None if None in digits else max(each or 0 for each in digits)
        ),
    ]
    table = Table("differences", "Differences between models", columns, rows, [interval_note(comparison)])
    if any(each.difference.interval for each in findings):
        table.add_column(Column("verdict", "verdict"), [each.verdict for each in findings])
    if not all(each.difference.interval for each in findings):
        table.notes.append("An interval needs two seeds or more on each side, and some spread among them.")
    return table


def interval_note(comparison: Comparison) -> str:
    count = len(comparison.findings)
    images = any(each.contrast.images for each in comparison.findings)
    note = f"The {CONFIDENCE:.0%} intervals allow for the seeds{' and the test images' * images}"
    return note + (f", and are corrected for {counted(count, 'comparison')}." if count > 1 else ".")


def other_changes(section: Section, model: Group, base: Group) -> list[str]:
    """The settings in which two models differ, beside the geometry and whatever was tuned."""

    def differs(key: str) -> bool:
        if key == RIEMANNIAN_GRADIENT:  # A flat model does not read it, and has the true gradient.
            return bool(model.settings.get(key)) != bool(base.settings.get(key))
        return len(distinct([model, base], key)) > 1

    others = (key for key in varying([model, base]) if not under(key, (*GEOMETRY_KEYS, *section.selected)))
    return [key for key in others if differs(key)]


def by_model(section: Section) -> dict[str, list[Group]]:
    """The groups by model. Under one model's name, its variants by a choice such as the head or the norm."""
    models = group_by(section.groups, lambda group: printable(group.model))
    choices = [
        key
        for key in section.keys
        if key not in section.selected
        and all(isinstance(each, str | bool) for each in distinct(section.groups, key))
    ]
    if len(models) > 1 or not choices:
        return models
    return group_by(section.groups, lambda group: setting_value(choices[0], group.settings.get(choices[0])))


def within_reach(difference: Difference, metric: str) -> Difference:
    """A few seeds can give an interval ends that no two percentages could differ by."""
    if not (difference.interval and in_percent(metric)):
        return difference
    low, high = difference.interval
    return Difference(difference.value, (max(low, -100.0), min(high, 100.0)))


def _pairs(section: Section, baseline: str | None) -> Iterator[Pair]:
    """Each group against the other model's groups that agree on every setting swept for both."""
    models = by_model(section)
    if baseline is None and len(models) > MAX_MODELS_IN_PAIRS:
        baseline = next(iter(models))
    if baseline is None:
        named_pairs = list(combinations(models, 2))
    else:
        named_pairs = [(baseline, name) for name in models if name != baseline and baseline in models]
    keys = [key for key in section.keys if key not in section.selected]
    for base_name, name in named_pairs:
        matched = varying(models[name], varying(models[base_name], keys))
        for model, base in product(models[name], models[base_name]):
            if model.at(matched) == base.at(matched):
                yield model, base


def _with_steps(section: Section, pairs: Sequence[Pair]) -> list[Pair]:
    steps = [
        (model, control)
        for model, base in pairs
        for control in _controls(section, model, base)[:1]
        if (control, base) in pairs
    ]
    return list(dict.fromkeys([*pairs, *steps]))


def _controls(section: Section, model: Group, base: Group) -> list[Group]:
    """The clipped flat models that lie between these two, one change from each."""
    if (model.geometry, base.geometry) != (CURVED, FLAT):
        return []
    return [
        group
        for group in section.groups
        if group.geometry == CLIPPED
        and ("r" in section.selected or group.at(["r"]) == model.at(["r"]))
        and not (other_changes(section, model, group) or other_changes(section, group, base))
    ]


def _contrast(model: Group, base: Group, metric: str, influences: Influences) -> Contrast:
    """One seed gives two models the same backbone's weights and the same batches, so it pairs them."""
    paired = [run.seed for run in model.runs] == [run.seed for run in base.runs]
    return contrast(influences.sample(model.runs, metric), influences.sample(base.runs, metric), paired)


def _judge(
    metric: str, model: Group, base: Group, found: Contrast, confidence: float, margin: float
) -> Finding:
    difference, rule = within_reach(found.difference(confidence), metric), criterion(metric)
    if rule is None:
        return Finding(metric, model, base, found, difference, None, margin, None)
    margin = rule.margin or margin
    outcome = verdict(difference, rule.direction, margin)
    finding = Finding(metric, model, base, found, difference, rule, margin, outcome)
    # The mean of the seeds that survived flatters a model.
    if (model.failed and outcome != "worse") or (base.failed and outcome != "better"):
        return replace(finding, verdict="undecided", withheld="Failed seeds are missing from the means.")
    if metric.endswith("/robust_top1") and (reason := _unequal_attacks(model, base, outcome)):
        return replace(finding, verdict="undecided", withheld=reason)
    if outcome == "undecided" and difference.interval:
        return replace(finding, more_seeds=found.more_seeds(confidence, margin))
    return finding


def _unequal_attacks(model: Group, base: Group, outcome: Verdict) -> str:
    """Why a verdict on robustness may be owed to the attacks and not to the models, if it may."""
    favoured = {"better": [(model, base)], "worse": [(base, model)]}.get(
        outcome, [(model, base), (base, model)]
    )
    remedy = "To attack both alike, add attack.worst_case=true."
    for winner, loser in favoured:
        if winner.masked:
            return f"{printable(winner.model)} masks its gradients, which flatters it. {remedy}"
        if loser.worst_cases and winner.worst_cases < len(winner.runs):
            return f"{printable(loser.model)} masks its gradients, so it met stronger attacks. {remedy}"
    return ""


def _controlled(finding: Finding, comparison: Comparison) -> Finding:
    rule, outcome = finding.criterion, finding.verdict
    if rule is None or not (control := comparison.find(rule.control, finding.model, finding.base)):
        return finding
    reason = "Temperature scaling leaves no such gap, so it may be owed to the logits' scale alone."
    if finding.more_seeds:  # They must not be promised a verdict that would then be withheld.
        forecast = finding.contrast.difference(
            comparison.confidence, finding.contrast.seeds + finding.more_seeds
        )
        outcome = verdict(forecast, rule.direction, finding.margin)
        reason = "More seeds would decide only if a gap also showed after temperature scaling."
    if outcome in ("better", "worse") and control.verdict != outcome:
        return replace(finding, verdict="undecided", more_seeds=None, withheld=reason)
    return finding


def _task(group: Group, metric: str) -> object:
    """What a metric was measured against: accuracies under two different attacks have no difference."""
    results = group.runs[0].results
    if metric.startswith("attack/"):
        attack = {key: value for key, value in group.settings.items() if key.startswith("attack.")}
        return results.get("attack/eps"), {
            key: value for key, value in attack.items() if "audit" not in key and key != "attack.worst_case"
        }
    return group.at(OOD_SETS) if metric.startswith("ood/") else None
