"""Pairs up the models of a section, like with like, and gives a verdict on each of their differences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from statistics import fmean
from typing import Literal

from hypexp.analysis.influence import Influences, saved_groups
from hypexp.analysis.metrics import Metric, get_metric
from hypexp.analysis.records import Run, group_by
from hypexp.analysis.search import Tuning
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
from hypexp.config.compare import ACCURACY
from hypexp.config.identity import under
from hypexp.config.unseen import evaluation_of
from hypexp.text import MODEL_KEYS, OOD_SETS, describe, printable, setting_value

# With more models than this, all pairs would bury the ones that matter.
MAX_MODELS_IN_PAIRS = 4
# What it takes to go from one geometry to another. Any other difference is a second change.
GEOMETRY_KEYS = (*MODEL_KEYS, "model.network", "model.head", "model.clip", "c", "r")
RIEMANNIAN_GRADIENT = "model.riemannian_gradient"
# By whether a model is curved and whether it is clipped.
FLAT, CLIPPED, CURVED = (False, False), (False, True), (True, True)
# The results that are measured on the test images begin with these.
TESTED = ("test/", "attack/", "ood/")

Pair = tuple[Group, Group]
# Why a difference is called undecided, whatever its interval says.
Withheld = Literal[
    "failed seeds",
    "collapsed seeds",
    "masked gradients",
    "stronger attacks",
    "scale",
    "scale with more seeds",
    "unknown groups",
    "one group",
    "edge",
    "short trials",
]


@dataclass(frozen=True, eq=False)
class Finding:
    """One model against another in one metric."""

    metric: str
    model: Group
    base: Group
    contrast: Contrast
    difference: Difference
    definition: Metric
    margin: float
    confidence: float  # of its interval
    is_primary: bool = False
    verdict: Verdict | None = None  # None for a metric of which neither more nor less is better
    more_seeds: int | None = None  # that would decide it
    more_images: int | None = None  # that would decide it; groups, if the images have any
    withheld: Withheld | None = None
    blamed: Group | None = None  # the model because of which it is withheld

    @property
    def unit(self) -> str:
        """What its interval takes to be drawn independently."""
        return "class" if evaluation_of(self.metric) else "group" if self.contrast.groups else "image"

    @property
    def is_withheld_win(self) -> bool:
        """Whether its interval excludes zero, and yet it is no win or loss."""
        low, high = self.difference.interval or (0, 0)
        return self.verdict == "undecided" and (low > 0 or high < 0)


@dataclass
class Comparison:
    section: Section
    findings: list[Finding]
    baseline: str | None
    confidence: float  # of each interval but the primary one
    margin: float  # for results in percent
    compared: Sequence[str]  # the metrics, even if there are no two models to compare in them
    influences: Influences

    @property
    def primary(self) -> Finding | None:
        """The finding that was declared beforehand, and has an interval of its own."""
        return next((each for each in self.findings if each.is_primary), None)

    @property
    def primary_metric(self) -> str:
        return self.primary.metric if self.primary else ACCURACY

    @property
    def tested_images(self) -> int:
        """The number of images behind the primary result."""
        evaluation = evaluation_of(self.primary_metric)
        return self.section.first.results[f"{evaluation}/count" if evaluation else "data/test_count"]

    @property
    def pairs(self) -> list[Pair]:
        return list(dict.fromkeys((each.model, each.base) for each in self.findings))

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(each.metric for each in self.findings))

    def name(self, group: Group) -> str:
        return describe(group.settings, self.section.free_keys) or printable(group.name)

    def find(self, metric: str | None, model: Group, base: Group) -> Finding | None:
        found = (each for each in self.findings if each.model is model and each.base is base)
        return next((each for each in found if each.metric == metric), None)

    def steps(self, whole: Finding) -> tuple[Finding, Finding] | None:
        """Return the steps from flat to clipped and from clipped to curved, which add up to the whole."""
        for control in _controls(self.section, whole.model, whole.base):
            first = self.find(whole.metric, control, whole.base)
            second = self.find(whole.metric, whole.model, control)
            if first and second:
                return first, second
        return None

    def is_step(self, finding: Finding) -> bool:
        """Tell whether a finding sets a model against its control, which is not the baseline."""
        is_apart = self.baseline is not None and finding.base not in by_model(self.section)[self.baseline]
        return is_apart and self.isolates_curvature(finding)

    def isolates_curvature(self, finding: Finding) -> bool:
        model, base = finding.model, finding.base
        has_geometries = (model.geometry, base.geometry) == (CURVED, CLIPPED)
        return has_geometries and not other_changes(self.section, model, base)


def compare_models(
    section: Section,
    metrics: Sequence[str],
    baseline: str | None,
    margin: float,
    others: Sequence[Run] = (),
    tuning: Tuning | None = None,
) -> Comparison:
    """Compare the section's models. `others` are runs that may know the groups of its test images."""
    pairs = _with_steps(section, list(_pairs(section, baseline)))
    questions = [(metric, *pair) for metric, pair in product(metrics, pairs)]
    primary = None
    if tuning and tuning.primary:
        named = {group.model: group for group in section.groups}
        metric, model_name, base_name = tuning.primary
        primary = (metric, named[model_name], named[base_name])
        questions = list(dict.fromkeys([primary, *questions]))
    influences, no_interval = _influences(section, others) if pairs else (Influences(), None)
    contrasts = {
        (metric, model, base): contrast_of(model, base, metric, influences)
        for metric, model, base in questions
        if model.values(metric) and base.values(metric) and _task(model, metric) == _task(base, metric)
    }

    whole = tuning.design.confidence if tuning else CONFIDENCE
    family = simultaneous_confidence(len(contrasts.keys() - {primary}), whole)
    findings = []
    for question, found in contrasts.items():
        metric, definition = question[0], section.metric(question[0])
        withheld = no_interval if metric.startswith(TESTED) else None
        if withheld:
            found = Contrast(found.value, ())
        confidence = whole if question == primary else family
        difference = within_reach(found.difference(confidence), metric)
        own_margin = margin if definition.margin is None else definition.margin
        finding = Finding(
            *question, found, difference, definition, own_margin, confidence, question == primary
        )
        finding = replace(finding, withheld=withheld)
        findings.append(_judged(finding, tuning) if definition.direction else finding)
    comparison = Comparison(section, findings, baseline, family, margin, metrics, influences)
    return replace(comparison, findings=[_controlled(finding, comparison) for finding in findings])


def _influences(section: Section, others: Sequence[Run]) -> tuple[Influences, Withheld | None]:
    """Return the influences of the test images or their groups, and any reason for giving no interval."""
    if not section.has_test_groups:
        return Influences(), None
    groups = saved_groups(section.runs, others)
    if groups is None:
        return Influences(), "unknown groups"
    return Influences(groups), "one group" if groups.max() == 0 else None


def other_changes(section: Section, model: Group, base: Group) -> list[str]:
    """Return the settings in which two models differ, beside the geometry and whatever was tuned."""

    def differs(key: str) -> bool:
        if key == RIEMANNIAN_GRADIENT:  # A flat model does not read it, and has the true gradient.
            return bool(model.settings.get(key)) != bool(base.settings.get(key))
        return len(distinct([model, base], key)) > 1

    others = (key for key in varying([model, base]) if not under(key, (*GEOMETRY_KEYS, *section.selected)))
    return [key for key in others if differs(key)]


def by_model(section: Section) -> dict[str, list[Group]]:
    """Return the groups by their model's name.

    If all are of one model, return them by its first swept choice instead, such as the head or the norm.
    """
    models = group_by(section.groups, lambda group: printable(group.model))
    choices = [
        key
        for key in section.free_keys
        if all(isinstance(each, str | bool) for each in distinct(section.groups, key))
    ]
    if len(models) > 1 or not choices:
        return models
    return group_by(section.groups, lambda group: setting_value(choices[0], group.settings.get(choices[0])))


def within_reach(difference: Difference, metric: str) -> Difference:
    """Cut an interval in percentage points off at ±100, which that of a few seeds can exceed."""
    if not (difference.interval and get_metric(metric).percent):
        return difference
    low, high = difference.interval
    return replace(difference, interval=(max(low, -100.0), min(high, 100.0)))


def _pairs(section: Section, baseline: str | None) -> Iterator[Pair]:
    """Pair each group with the other model's groups that agree on every setting swept for both."""
    models = by_model(section)
    if baseline is None and len(models) > MAX_MODELS_IN_PAIRS:
        baseline = next(iter(models))
    if baseline is None:
        named_pairs = list(combinations(models, 2))
    else:
        named_pairs = [(baseline, name) for name in models if name != baseline and baseline in models]
    for base_name, name in named_pairs:
        matched = varying(models[name], varying(models[base_name], section.free_keys))
        for model, base in product(models[name], models[base_name]):
            if model.at(matched) == base.at(matched):
                yield model, base


def _with_steps(section: Section, pairs: Sequence[Pair]) -> list[Pair]:
    """Add the pair of each curved model and its clipped flat control, which isolates the curvature."""
    steps = [
        (model, control)
        for model, base in pairs
        for control in _controls(section, model, base)[:1]
        if (control, base) in pairs
    ]
    return list(dict.fromkeys([*pairs, *steps]))


def _controls(section: Section, model: Group, base: Group) -> list[Group]:
    """Return the clipped flat models that lie between these two, one change from each."""
    if (model.geometry, base.geometry) != (CURVED, FLAT):
        return []
    return [
        group
        for group in section.groups
        if group.geometry == CLIPPED
        and ("r" in section.selected or group.at(["r"]) == model.at(["r"]))
        and not (other_changes(section, model, group) or other_changes(section, group, base))
    ]


def contrast_of(model: Group, base: Group, metric: str, influences: Influences) -> Contrast:
    sides = [model.runs, base.runs]
    if model.runs[0].pooling:  # Folds are paired, so a repeat that failed for one model counts for neither.
        shared = set.intersection(*({run.pooling["repeat"] for run in runs} for runs in sides))
        if not shared:
            return Contrast(fmean(model.values(metric)) - fmean(base.values(metric)), ())
        sides = [[run for run in runs if run.pooling["repeat"] in shared] for runs in sides]
    ours, theirs = sides
    # One seed gives two models the same starting backbone and the same batches, so it pairs them.
    paired = [run.seed for run in ours] == [run.seed for run in theirs]
    return contrast(influences.sample(ours, metric), influences.sample(theirs, metric), paired)


def _judged(finding: Finding, tuning: Tuning | None) -> Finding:
    """Give a finding its verdict, unless something other than the models may have caused the difference."""
    outcome = verdict(finding.difference, finding.definition.direction, finding.margin)
    pair = (finding.model, finding.base)
    # Each model that the verdict may flatter, with its opponent.
    favoured = {"better": [pair], "worse": [pair[::-1]]}.get(outcome, [pair, pair[::-1]])
    undecided = replace(finding, verdict="undecided")

    if finding.withheld:
        return undecided
    if any(winner.failed for winner, _ in favoured):  # The mean of the seeds that survived is too good.
        return replace(undecided, withheld="failed seeds")
    if finding.metric.endswith("/robust_top1"):
        for winner, loser in favoured:
            if winner.masked_runs:
                return replace(undecided, withheld="masked gradients", blamed=winner)
            if loser.worst_cases and winner.worst_cases < len(winner.runs):
                return replace(undecided, withheld="stronger attacks", blamed=loser)
    if outcome in ("better", "worse") and tuning:
        loser = favoured[0][1]
        if tuning.edges_of(loser.model):
            return replace(undecided, withheld="edge", blamed=loser)
        if tuning.was_misled(loser):
            return replace(undecided, withheld="short trials", blamed=loser)
    if outcome == "undecided" and any(group.collapsed_runs for group in pair):
        return replace(undecided, withheld="collapsed seeds")
    if outcome == "undecided" and finding.difference.interval:
        goal = (finding.confidence, finding.margin)
        found = finding.contrast
        return replace(undecided, more_seeds=found.more_seeds(*goal), more_images=found.more_images(*goal))
    return replace(finding, verdict=outcome)


def _controlled(finding: Finding, comparison: Comparison) -> Finding:
    """Withhold a win or a loss that does not also show after temperature scaling."""
    control = comparison.find(finding.definition.control, finding.model, finding.base)
    if control is None:
        return finding
    outcome = finding.verdict
    reason: Withheld = "scale"
    if finding.more_seeds:  # They must not be promised a verdict that would then be withheld.
        seeds = finding.contrast.seeds + finding.more_seeds
        forecast = finding.contrast.difference(finding.confidence, seeds)
        outcome = verdict(forecast, finding.definition.direction, finding.margin)
        reason = "scale with more seeds"
    if outcome in ("better", "worse") and control.verdict != outcome:
        return replace(finding, verdict="undecided", more_seeds=None, more_images=None, withheld=reason)
    return finding


def _task(group: Group, metric: str) -> object:
    """Return the attack or the OOD sets that a metric was measured against. Only equal ones are compared."""
    if metric.startswith("attack/"):
        keys = [key for key in group.settings if key.startswith("attack.")]
        attack = {
            key: group.settings[key] for key in keys if "audit" not in key and key != "attack.worst_case"
        }
        return group.runs[0].results.get("attack/eps"), attack
    if metric.startswith("ood/"):
        return group.at(OOD_SETS)
    return None
