"""Differences between models, like for like."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

from hypexp.report.metrics import column, title
from hypexp.report.records import group_by
from hypexp.report.sections import Group, Section, distinct, varying
from hypexp.report.statistics import CONFIDENCE, Difference, welch_difference
from hypexp.report.tables import Cell, Column, Table, setting_column
from hypexp.report.text import MODEL_KEYS, OOD_SETS, describe, printable, setting_value

# With more models than this, all pairs would bury the ones that matter.
MAX_MODELS_IN_PAIRS = 4


def difference_table(section: Section, metrics: Sequence[str], baseline: str | None) -> Table | None:
    pairs = list(_pairs(section, baseline))
    others = [key for key in section.keys if key not in MODEL_KEYS]
    shared = [key for key in others if all(model.at([key]) == base.at([key]) for model, base in pairs)]
    own = [key for key in section.keys if key not in shared]
    found = [
        (metric, model, base, difference)
        for metric, (model, base) in product(metrics, pairs)
        if (difference := _difference(model, base, metric))
    ]
    if not found:
        return None
    rows: list[list[Cell]] = [
        [
            title(metric),
            *(setting_value(key, model.settings.get(key)) for key in shared),
            *(describe(group.settings, own) for group in (model, base)),
            difference,
        ]
        for metric, model, base, difference in found
    ]
    digits = [column(metric).digits for metric in metrics]
    columns = [
        Column("metric", "metric"),
        *map(setting_column, shared),
        Column("model", "model"),
        Column("baseline", "minus"),
        Column(
            "difference", "difference", True, None if None in digits else max(each or 0 for each in digits)
        ),
    ]
    notes = [
        f"In brackets, Welch's {CONFIDENCE:.0%} confidence interval over seeds, not corrected for the number "
        "of comparisons. Where it holds 0, these runs do not show which model is ahead."
    ]
    if not all(difference.interval for *_, difference in found):
        notes.append("An interval needs two seeds or more on each side, and some spread among them.")
    return Table("differences", "Differences between models", columns, rows, notes)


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


def _pairs(section: Section, baseline: str | None) -> Iterator[tuple[Group, Group]]:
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


def _difference(model: Group, base: Group, metric: str) -> Difference | None:
    first, second = model.values(metric), base.values(metric)
    if not (first and second) or _task(model, metric) != _task(base, metric):
        return None
    return welch_difference(first, second)


def _task(group: Group, metric: str) -> object:
    """What a metric was measured against: accuracies under two different attacks have no difference."""
    results = group.runs[0].results
    if metric.startswith("attack/"):
        attack = {key: value for key, value in group.settings.items() if key.startswith("attack.")}
        return results.get("attack/eps"), {key: value for key, value in attack.items() if "audit" not in key}
    return group.at(OOD_SETS) if metric.startswith("ood/") else None
