"""Sorts runs into sections by their data, and then into groups that differ only in the seed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hypexp.analysis.metrics import Metric, get_metric
from hypexp.analysis.records import COMMANDS, LeftOut, Run, group_by
from hypexp.analysis.statistics import Estimate, estimate
from hypexp.config.attack import TOLERATED_PERCENT, WORST_CASE
from hypexp.config.identity import Settings, changed_inputs
from hypexp.text import MODEL_KEYS, describe, is_number, printable, without_folders

SHOTS = "dataset.shots"
# In points of accuracy. Runs with the same settings lie this far apart only if training broke down in one.
COLLAPSE = 30.0


def remedy_for_collapse(warmup: float | None) -> str:
    """Return what to try, for a model that collapsed with this many epochs of warm-up."""
    return "a lower rate" if warmup else "a warm-up, such as warmup=1, or a lower rate"


@dataclass(eq=False)
class Group:
    """Runs that differ only in the seed. They make one row of a table."""

    runs: list[Run]  # by seed
    failed: int = 0  # how many more seeds failed
    entry: str | None = None  # the model as a comparison lists it, where the settings hold its label

    @property
    def settings(self) -> Settings:
        return self.runs[0].settings

    @property
    def model(self) -> str:
        """What identifies the model, in settings and in results.json."""
        return self.entry or self.name

    @property
    def name(self) -> str:
        """What a report calls the model."""
        return next((str(self.settings[key]) for key in MODEL_KEYS if key in self.settings), "")

    @property
    def geometry(self) -> tuple[bool, bool]:
        """Whether the model is curved, and whether it is clipped. An unused c or r is None."""
        return self.settings.get("c") is not None, self.settings.get("r") is not None

    @property
    def worst_cases(self) -> int:
        """The number of runs whose robust accuracy also counts the audit's attacks."""
        return sum(run.results.get("attack/reported") == WORST_CASE for run in self.runs)

    @property
    def masked_runs(self) -> int:
        """The number of runs that hide their gradient, and report only the chosen attack."""
        return sum(_is_masked(run) for run in self.runs if run.results.get("attack/reported") != WORST_CASE)

    @property
    def collapsed_runs(self) -> list[Run]:
        """The runs that ended far below the best one, on training and test images alike."""
        train, test = self.values("train/top1"), self.values("test/top1")
        return [
            run
            for run, trained, tested in zip(self.runs, train, test, strict=False)
            if min(max(train) - trained, max(test) - tested) > COLLAPSE
        ]

    def without_collapses(self) -> "Group":
        collapsed = {run.seed for run in self.collapsed_runs}
        return replace(self, runs=[run for run in self.runs if run.seed not in collapsed])

    def at(self, keys: Iterable[str]) -> tuple[Any, ...]:
        return self.runs[0].at(keys)

    def values(self, metric: str) -> list[float]:
        """Return each seed's result, or none if any seed lacks it, so that every mean covers all seeds."""
        values = [value for run in self.runs if (value := run.number(metric)) is not None]
        return values if len(values) == len(self.runs) else []

    def estimate(self, metric: str) -> Estimate | None:
        return estimate(values) if (values := self.values(metric)) else None


@dataclass
class Section:
    """One experiment's runs of one command on one set of data. Nothing is compared across sections."""

    groups: list[Group]
    keys: list[str]  # the settings that tell the groups apart
    failures: list[Run] = field(default_factory=list)
    selected: list[str] = field(default_factory=list)  # those of the keys that were chosen on validation data

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    @property
    def free_keys(self) -> list[str]:
        """The keys that were not chosen on validation data."""
        return [key for key in self.keys if key not in self.selected]

    @property
    def first(self) -> Run:
        return self.groups[0].runs[0]

    @property
    def data_name(self) -> str:
        return str(self.first.settings.get("dataset.name") or self.first.settings.get("hierarchy.name"))

    @property
    def source(self) -> str:
        """Where the data came from, worded to follow "on"."""
        source = printable(str(self.first.results.get("data/source", self.data_name)))
        return f"a {source}" if source.startswith("copy of") else source

    @property
    def short_source(self) -> str:
        return without_folders(self.source)

    @property
    def experiment(self) -> str | None:
        return self.first.experiment

    @property
    def has_test_groups(self) -> bool:
        return any(run.has_groups for run in self.runs)

    @property
    def components(self) -> list[dict[str, Any]]:
        """What the runs recorded about their plugins' components."""
        return [component for run in self.runs for component in run.record.get("parts", [])]

    def metric(self, key: str) -> Metric:
        return get_metric(key, self.components)

    def label(self, group: Group) -> str:
        return describe(group.settings, self.keys) or printable(group.name)

    def metrics(self) -> list[str]:
        """Return the key of every numeric result."""
        return self.present(dict.fromkeys(key for group in self.groups for key in group.runs[0].results))

    def present(self, keys: Iterable[str]) -> list[str]:
        """Return those of the result keys for which some group has values."""
        return [key for key in keys if any(group.values(key) for group in self.groups)]

    def covarying(self) -> list[str]:
        """Return the settings that also differ, but only ever together with the keys."""
        return [
            key
            for key in varying(self.groups)
            if key not in self.keys and len(distinct(self.groups, key)) > 1
        ]


def _is_masked(run: Run) -> bool:
    if "attack/audit/verdict" in run.results:
        return run.results["attack/audit/verdict"] == "masked"
    return (run.number("attack/zero_gradient_percent") or 0) > TOLERATED_PERCENT


def distinct(groups: Iterable[Group], key: str) -> list[Any]:
    """Return the values that a setting takes where it applies."""
    return sorted({group.settings.get(key) for group in groups} - {None}, key=_rank)


def varying(groups: Sequence[Group], among: Iterable[str] | None = None) -> list[str]:
    """Return the settings, of those `among` or of all, in which the groups differ."""
    keys = dict.fromkeys(key for group in groups for key in group.settings) if among is None else among
    return [key for key in keys if len({group.settings.get(key) for group in groups}) > 1]


def swept_numbers(section: Section) -> list[str]:
    """Return the numeric settings that were swept while the others held still, the longest sweep first."""
    lengths = {}
    for key in section.keys:
        if all(map(is_number, distinct(section.groups, key))):
            lengths[key] = max(map(len, sharing(section.groups, held_still(section, key))))
    return sorted((key for key in lengths if lengths[key] > 1), key=lambda key: -lengths[key])


def held_still(section: Section, swept: str) -> list[str]:
    """Return the settings that stay the same along a sweep. One chosen on validation data need not."""
    return [key for key in section.free_keys if key != swept]


def sharing(groups: Iterable[Group], keys: Sequence[str]) -> list[list[Group]]:
    """Split the groups into lists whose members agree on these settings."""
    return list(group_by(groups, lambda group: group.at(keys)).values())


def make_sections(runs: Sequence[Run], left_out: Sequence[LeftOut]) -> list[Section]:
    sections = []
    for members in group_by(runs, lambda run: (run.data_key, run.experiment)).values():
        groups = [Group(seeds) for seeds in group_by(members, lambda run: run.row_key).values()]
        failures = [
            each.run for each in left_out if each.reason == "failed" and _same_section(each.run, members[0])
        ]
        for group in groups:
            seeds = {run.seed for run in failures if run.row_key == group.runs[0].row_key}
            group.failed = len(seeds - {run.seed for run in group.runs})
        keys = _distinguishing_keys(groups, failures)
        sections.append(Section(_in_order(groups, keys), keys, failures))
    return sorted(sections, key=lambda section: (section.data_name, COMMANDS.index(section.first.command)))


def _in_order(groups: Sequence[Group], keys: Sequence[str]) -> list[Group]:
    """Sort the groups so that controls come before the models that they control for."""
    models = group_by(groups, lambda group: group.model)
    places = {model: (min(group.geometry for group in own), model) for model, own in models.items()}

    def rank(group: Group, key: str) -> tuple[Any, ...]:
        value = group.settings.get(key)
        return _rank(math.inf if (key, value) == (SHOTS, 0) else value)  # 0 shots means all the images.

    return sorted(groups, key=lambda group: (places[group.model], [rank(group, key) for key in keys]))


def _same_section(failure: Run, finished: Run) -> bool:
    names = ("dataset.name", "hierarchy.name")
    return (
        failure.command == finished.command
        and failure.experiment in (None, finished.experiment)
        and all(failure.settings.get(key) == finished.settings.get(key) for key in names)
        and not changed_inputs(failure.data, finished.data)
    )


def _distinguishing_keys(groups: Sequence[Group], failures: Sequence[Run]) -> list[str]:
    """Return the model, whatever the user swept, and then as few more settings as tell every group apart.

    A setting counts as swept even if the runs at all but one of its values failed.
    """
    tried = [*groups, *(Group([run]) for run in failures if run.settings)]
    overrides = (override for group in tried for run in group.runs for override in run.overrides)
    overridden = {override.partition("=")[0].lstrip("+") for override in overrides}
    candidates = varying(groups)
    typed = [key for key in varying(tried) if key.removesuffix(".name") in overridden]
    keys = [key for key in candidates if key in MODEL_KEYS]
    keys += [key for key in typed if key not in keys and len(distinct(tried, key)) > 1]
    for key in sorted(candidates, key=lambda key: (key not in typed, not key.endswith(".name"))):
        if len({group.at([*keys, key]) for group in groups}) > len({group.at(keys) for group in groups}):
            keys.append(key)
    return keys


def _rank(value: Any) -> tuple[Any, ...]:
    """Return a key by which settings' values of any types can be sorted together."""
    if value is None:
        return (0,)
    if is_number(value):
        return (1, value)
    if isinstance(value, tuple):
        return (2, [_rank(item) for item in value])
    return (3, str(value))
