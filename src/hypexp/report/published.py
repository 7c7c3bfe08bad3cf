"""The papers' figures beside a section's, and how its runs depart from the papers' data and recipes."""

from collections.abc import Iterator

from hypexp.analysis.metrics import curve_points
from hypexp.analysis.records import ood_sets
from hypexp.analysis.sections import Group, Section, distinct
from hypexp.config.ood import MEAN
from hypexp.report.papers import (
    PAPERS,
    PAPERS_NORM,
    PAPERS_OOD_SETS,
    SIZES,
    Paper,
    Published,
    published_figures,
)
from hypexp.text import printable, setting_name, setting_value, without_folders


def published(section: Section, group: Group, metric: str) -> Published | None:
    """The paper's figure for the same model, data set and metric."""
    run = group.runs[0]
    if metric.startswith(f"ood/{MEAN}/") and set(ood_sets(run.results)) != PAPERS_OOD_SETS:
        return None
    if metric.startswith("attack/") and run.results.get("attack/norm") != PAPERS_NORM:
        return None  # The same eps in another norm is another attack altogether.
    budgets = curve_points(run.results) | {"attack/robust_top1": run.results.get("attack/eps")}
    if budgets.get(metric) is not None:
        metric = f"attack/eps={budgets[metric]:g}/robust_top1"
    return published_figures().get((run.experiment or "", section.data_name, group.model, metric))


def citation(section: Section, sources: set[str]) -> str:
    paper = PAPERS[str(section.experiment)].citation
    if sources == {"second-hand"}:
        return f"Published: second-hand, from a public index's entry for {paper}."
    return f"Published: {' and '.join(sorted(sources))} of the supplement to {paper}."


def context(section: Section) -> list[str]:
    """Which paper an experiment follows, what that found, and where these runs depart from it."""
    if not (paper := PAPERS.get(section.experiment or "")):
        return []
    has_values = any(key[0] == section.experiment for key in published_figures())
    lacking = "" if has_values else " The supplement gives no values to set beside ours."
    return [
        f"This experiment follows {paper.citation}. {paper.claim}".strip() + lacking,
        *departures(section),
    ]


def departures(section: Section) -> list[str]:
    if not (paper := PAPERS.get(section.experiment or "")):
        return []
    notes = [paper.method] if paper.method else []
    if data := list(_data_departures(section, paper)):
        notes.append(f"The data differs from the paper's: {'; '.join(data)}.")
    differing = [
        f"{_ours(section, key)} (paper: {setting_value(key, value)})"
        for key, value in paper.recipe.items()
        if value is not None and distinct(section.groups, key) not in ([], [value])
    ]
    if differing:
        notes.append(f"The recipe differs from the paper's: {'; '.join(differing)}.")
    if ours := [_ours(section, key) for key in paper.unknown if distinct(section.groups, key)]:
        notes.append(f"Our own choices, which the supplement does not give: {'; '.join(ours)}.")
    return notes


def _ours(section: Section, key: str) -> str:
    return (
        f"{setting_name(key)}={','.join(setting_value(key, each) for each in distinct(section.groups, key))}"
    )


def _data_departures(section: Section, paper: Paper) -> Iterator[str]:
    if paper.data and section.data_name not in paper.data:
        yield f"these runs used {section.short_source}, the paper {', '.join(paper.data)}"
        return
    if section.source.startswith("a copy of"):
        yield f"these runs used {section.short_source}, which may not match the original"
    for split, full in zip(("train", "test"), SIZES.get(section.data_name, ()), strict=False):
        counts = {run.number(f"data/{split}_count") or full for run in section.runs} - {full}
        yield from (f"{count:,} {split} images, not {full:,}" for count in sorted(counts))
    sets = dict.fromkeys(item for run in section.runs for item in ood_sets(run.results).items())
    for name, source in sets:
        if name in PAPERS_OOD_SETS and source != name:
            yield printable(f"{name} is the {without_folders(source)}, which may not be the paper's set")
    if section.experiment == "ood_cifar" and {name for name, _ in sets} != PAPERS_OOD_SETS:
        yield "the OOD sets are not the paper's six, so its mean is not shown"
