"""Collects a study that is one `hypexp compare`, and puts each claim to it as a primary question."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from hypexp.analysis.analyse import analyse
from hypexp.analysis.comparison import compare_models
from hypexp.analysis.records import Run
from hypexp.analysis.search import Question, Tuning
from hypexp.config.compare import setting_of
from hypexp.config.plain import flatten
from hypexp.config.report import ReportConfig
from hypexp.report.curvature import curvature_sentences
from hypexp.report.methods import methods
from hypexp.runs.folder import RunFolder
from scripts.results.claims import BEST
from scripts.results.collected import Answer, Collected, machine_of
from scripts.results.studies import Study


def from_comparison(study: Study, folder: Path, questions: Sequence[Question]) -> Collected:
    _require_as_planned(study, folder)
    (found,) = analyse(ReportConfig(runs=[str(folder)])).sections
    section, tuning = found.section, found.tuning
    models = {group.name: group.model for group in section.groups}

    def answer(question: Question) -> Answer:
        metric, *pair = question
        pair = tuning.primary[1:] if (*pair,) == BEST else map(models.__getitem__, pair)
        asked = replace(tuning, primary=Question(metric, *pair))
        finding = compare_models(section, [], None, tuning.margin, tuning=asked).primary
        return Answer(finding.difference, finding.withheld)

    rows = [
        {"arm": group.name, "seed": run.seed}
        | _tuned(run, tuning)
        | {metric: run.number(metric) for metric in study.metrics}
        for group in section.groups
        for run in group.runs
    ]
    notes = [machine_of(section.runs), methods(tuning, found.comparison), *_edges(tuning)]
    notes += [
        f"{group.failed} of the seeds of {group.name} failed." for group in section.groups if group.failed
    ]
    notes += curvature_sentences(section, most=len(section.groups))
    return Collected(pd.DataFrame(rows), [*map(answer, questions)], notes)


def _require_as_planned(study: Study, folder: Path) -> None:
    """Refuse a comparison that differs from the study's command in more than where and how it ran."""
    typed = {word for word in RunFolder(folder).record["argv"][1:] if not word.startswith("hydra")}
    if changed := typed ^ {*shlex.split(study.commands[0])[1:]}:
        raise SystemExit(f"{folder} differs from the study's command in {', '.join(sorted(changed))}.")


def _tuned(run: Run, tuning: Tuning) -> dict[str, float]:
    """Return a run's own searched settings, where its section gives it those of its model's first run."""
    own = flatten(RunFolder(run.path).config)
    return {key: own[key] for key in map(setting_of, tuning.ranges) if run.settings.get(key) is not None}


def _edges(tuning: Tuning) -> list[str]:
    return [
        f"The search of {tuning.name_of(model)} ended at its {end} {name}."
        for model in tuning.runs
        for name, end in tuning.edges_of(model).items()
    ]
