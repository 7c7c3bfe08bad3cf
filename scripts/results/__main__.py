"""`python -m scripts.results STUDY FOLDER…` keeps the figures of the runs that a study's commands made."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hypexp.analysis.influence import Influences
from hypexp.analysis.records import Run, read_runs
from hypexp.analysis.statistics import contrast, simultaneous_confidence
from hypexp.runs.folder import TRIALS
from hypexp.text import setting_value
from scripts.results import files
from scripts.results.claims import CLAIMS
from scripts.results.studies import STUDIES, Study


def arm_of(run: Run, study: Study) -> str:
    own = [
        f"{key}={setting_value(key, run.settings[key])}"
        for key in (*study.by, study.across)
        if run.settings.get(key) not in (None, study.by.get(key))
    ]
    return " ".join([run.settings.get("model.name") or run.settings["geometry"], *own])


def interval(model: Sequence[Run], baseline: Sequence[Run], metric: str, confidence: float) -> list[float]:
    """Return the difference and its interval, as `hypexp compare` gives them.

    With one seed on each side, the interval allows for the test images alone.
    """
    ours, theirs = (Influences().sample(runs, metric) for runs in (model, baseline))
    paired = [run.seed for run in model] == [run.seed for run in baseline]
    found = contrast(ours, theirs, paired).difference(confidence)
    if found.interval:
        return [found.value, *found.interval]
    half = ndtri((1 + confidence) / 2) * np.linalg.norm(ours.influence - theirs.influence)
    return [found.value, found.value - half, found.value + half]


def collect(name: str, folders: Sequence[Path]) -> None:
    study = STUDIES[name]
    runs, left_out = read_runs(folders)
    # A comparison's trials only chose its settings. Any other run that is missing would flatter its arm.
    absent = [each.run for each in left_out if each.run.path.parent.name != TRIALS]
    claimed = {arm for each in CLAIMS if each.study == name for arm in (each.model, each.baseline)}
    # A seed that diverged is kept, as a row without figures, unless a claim would rest on the survivors.
    diverged = [run for run in absent if "being finite" in run.error and arm_of(run, study) not in claimed]
    if missing := [str(run.path) for run in absent if run not in diverged]:
        raise SystemExit(f"These runs do not count: {', '.join(missing)}. Finish or remove them.")
    runs = [run for run in runs if run.path.parent.name != TRIALS] + diverged
    runs.sort(key=lambda run: (run.path.parent, run.path.name.zfill(4)))  # as the jobs were listed
    rows = [
        {"arm": arm_of(run, study), "seed": run.seed}
        | {key: run.settings.get(key) for key in ("lr", "model.temperature", "c")}
        | {metric: run.number(metric) for metric in study.metrics}
        for run in runs
    ]
    # One model may have been measured by several jobs, but two models must not pass for one.
    models = pd.DataFrame(rows).groupby(["arm", "seed"], sort=False)
    if merged := [arm for (arm, _), jobs in models if jobs.nunique().max() > 1]:
        raise SystemExit(f"The runs of {merged[0]} differ. Add what tells them apart to the study's `by`.")
    files.write(name, models.first().reset_index(), study.commands)

    def side(arm: str, metric: str) -> list[Run]:
        own = {run.seed: run for run in runs if arm_of(run, study) == arm and run.number(metric) is not None}
        return [own[seed] for seed in sorted(own)]

    contrasts = [
        *dict.fromkeys((each.metric, each.model, each.baseline) for each in CLAIMS if each.study == name)
    ]
    confidence = simultaneous_confidence(len(contrasts))
    kept = files.read(files.DIFFERENCES)
    differences = kept[kept["study"] != name].to_numpy().tolist() + [
        [
            name,
            metric,
            model,
            baseline,
            *interval(side(model, metric), side(baseline, metric), metric, confidence),
        ]
        for metric, model, baseline in contrasts
    ]
    files.write(files.DIFFERENCES, pd.DataFrame(differences, columns=kept.columns), [])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m scripts.results", description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args()
    collect(options.study, options.folders)
