"""Finds a paper's figures for a section's results, and says how its runs depart from that paper."""

from collections.abc import Collection, Iterator

from hypexp.analysis.experiments import Experiment, Published, get_experiment
from hypexp.analysis.metrics import curve_points
from hypexp.analysis.records import ood_sets
from hypexp.analysis.sections import Group, Section, distinct
from hypexp.config.ood import MEAN
from hypexp.text import listed, printable, setting_name, setting_value, without_folders

_MEAN_OVER_SETS = f"ood/{MEAN}/"


def published(section: Section, group: Group, metric: str) -> Published | None:
    """Return the paper's figure for the same model, data set and metric, if it has one."""
    experiment, results = get_experiment(section.experiment), group.runs[0].results
    if metric.startswith(_MEAN_OVER_SETS) and set(ood_sets(results)) != set(experiment.ood_sets):
        return None
    if metric.startswith("attack/") and results.get("attack/norm") != experiment.recipe.get("attack.norm"):
        return None  # The same eps in another norm is another attack altogether.
    budgets = curve_points(results) | {"attack/robust_top1": results.get("attack/eps")}
    if budgets.get(metric) is not None:
        metric = f"attack/eps={budgets[metric]:g}/robust_top1"
    return experiment.published.get((section.data_name, group.model, metric))


def citation(section: Section, sources: Collection[str]) -> str:
    paper = get_experiment(section.experiment).citation
    return f"The published figures are those of {paper}, taken from {listed(sorted(sources))}."


def context(section: Section) -> list[str]:
    """Say which paper an experiment follows, what that paper found, and how these runs depart from it."""
    experiment = get_experiment(section.experiment)
    if not experiment.citation:
        return []
    sentences = [f"This experiment follows {experiment.citation}."]
    if experiment.claim:
        sentences.append(experiment.claim)
    if not experiment.published:
        sentences.append("We have no published values to show beside ours.")
    return [" ".join(sentences), *departures(section)]


def departures(section: Section) -> list[str]:
    """Say how the runs differ from their experiment's paper in method, data and recipe."""
    experiment = get_experiment(section.experiment)
    notes = [experiment.method] if experiment.method else []
    if data := list(_data_departures(section, experiment)):
        notes.append(f"The data differs from the paper's: {'; '.join(data)}.")
    differing = [
        f"{_ours(section, key)} (paper: {setting_value(key, value)})"
        for key, value in experiment.recipe.items()
        if distinct(section.groups, key) not in ([], [value])
    ]
    if differing:
        notes.append(f"The recipe differs from the paper's: {'; '.join(differing)}.")
    if ours := [_ours(section, key) for key in experiment.unknown if distinct(section.groups, key)]:
        notes.append(f"We have no published value for these settings, and chose them: {'; '.join(ours)}.")
    return notes


def _ours(section: Section, key: str) -> str:
    values = [setting_value(key, value) for value in distinct(section.groups, key)]
    return f"{setting_name(key)}={','.join(values)}"


def _data_departures(section: Section, experiment: Experiment) -> Iterator[str]:
    if experiment.data and section.data_name not in experiment.data:
        yield f"these runs used {section.short_source}, and the paper used {listed(experiment.data)}"
        return
    if section.source.startswith("a copy of"):
        yield f"these runs used {section.short_source}, which may not match the original"
    for split, full in experiment.images.get(section.data_name, {}).items():
        counts = {run.number(f"data/{split}_count") or full for run in section.runs}
        for count in sorted(counts - {full}):
            yield f"there are {count:,} {split} images, not {full:,}"
    sets = dict.fromkeys(item for run in section.runs for item in ood_sets(run.results).items())
    for name, source in sets:
        if name in experiment.ood_sets and source != name:
            yield printable(
                f"{name} was read from {without_folders(source)}, which may not be the paper's set"
            )
    has_mean = any(metric.startswith(_MEAN_OVER_SETS) for _, _, metric in experiment.published)
    if has_mean and {name for name, _ in sets} != set(experiment.ood_sets):
        yield "the OOD sets are not the paper's, so its mean over the sets is not shown"
