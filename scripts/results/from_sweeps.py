"""Collects a study whose runs are ordinary jobs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hypexp.analysis.influence import Influences
from hypexp.analysis.records import Run, read_runs
from hypexp.analysis.search import Question
from hypexp.analysis.statistics import CONFIDENCE, Difference, contrast
from hypexp.text import setting_value
from scripts.results.collected import Answer, Collected, machine_of
from scripts.results.studies import Study


def from_sweeps(study: Study, folders: Sequence[Path], questions: Sequence[Question]) -> Collected:
    runs, left_out = read_runs(folders)
    # A run that is missing would flatter its arm.
    if left_out:
        missing = ", ".join(str(each.run.path) for each in left_out)
        raise SystemExit(f"These runs do not count: {missing}. Finish or remove them.")
    runs.sort(key=lambda run: (run.path.parent, run.path.name.zfill(4)))  # as the jobs were listed
    rows = [
        {"arm": _arm_of(run, study), "seed": run.seed}
        | {key: run.settings.get(key) for key in ("lr", "model.temperature", "c")}
        | {metric: run.number(metric) for metric in study.metrics}
        for run in runs
    ]
    # One model may have been measured by several jobs, but two models must not pass for one.
    models = pd.DataFrame(rows).groupby(["arm", "seed"], sort=False)
    if merged := [arm for (arm, _), jobs in models if jobs.nunique().max() > 1]:
        raise SystemExit(f"The runs of {merged[0]} differ. Add what tells them apart to the study's `by`.")

    def side(arm: str, metric: str) -> list[Run]:
        own = {run.seed: run for run in runs if _arm_of(run, study) == arm and run.number(metric) is not None}
        return [own[seed] for seed in sorted(own)]

    answers = [
        Answer(_difference(side(model, metric), side(baseline, metric), metric))
        for metric, model, baseline in questions
    ]
    return Collected(models.first().reset_index(), answers, [machine_of(runs)])


def _arm_of(run: Run, study: Study) -> str:
    own = [
        f"{key}={setting_value(key, run.settings[key])}"
        for key, unsaid in study.by.items()
        if run.settings.get(key) not in (None, unsaid)
    ]
    return " ".join([run.settings.get("model.name") or run.settings["geometry"], *own])


def _difference(model: Sequence[Run], baseline: Sequence[Run], metric: str) -> Difference:
    """Return it as a report does. With one seed on each side, it allows for the test images alone."""
    ours, theirs = (Influences().sample(runs, metric) for runs in (model, baseline))
    paired = [run.seed for run in model] == [run.seed for run in baseline]
    found = contrast(ours, theirs, paired).difference()
    if found.interval:
        return found
    half = ndtri((1 + CONFIDENCE) / 2) * np.linalg.norm(ours.influence - theirs.influence)
    return Difference(found.value, (found.value - half, found.value + half))
