"""Keeps the jobs that a comparison is about to train comparable with those that it has already trained."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from hypexp.analysis.search import SPLIT_KEYS
from hypexp.checks import require
from hypexp.commands.inputs import model_inputs
from hypexp.compare.candidates import RECIPE, Candidate
from hypexp.compare.launcher import MEASURES, JobLauncher
from hypexp.compare.plan import stem_of
from hypexp.compare.spaces import ranges_of
from hypexp.config import identity
from hypexp.config.compare import CompareConfig, setting_of
from hypexp.config.data import implied_crop
from hypexp.config.overrides import overrides_of
from hypexp.config.plain import flatten, from_saved
from hypexp.config.train import TrainConfig
from hypexp.models.changes import changes_to_work, require_same_code, require_same_inputs, with_changes
from hypexp.runs.folder import SEEDS, TRIALS, RunFolder, has_progress, is_run
from hypexp.runs.job import Job

_ANEW = "start a new comparison"


def as_they_began(
    candidates: Sequence[Candidate], config: CompareConfig, job: Job, jobs: JobLauncher
) -> list[Candidate]:
    """Return the candidates with their earlier jobs' settings, or refuse if their inputs or code changed."""
    kept: list[Candidate] = []
    for candidate in candidates:
        pattern = f"{stem_of(candidate, candidates)}-*"
        folders = [*sorted((job.folder / SEEDS).glob(pattern)), *sorted((job.folder / TRIALS).glob(pattern))]
        runs = [RunFolder(folder) for folder in folders if is_run(folder)]
        runs = [run for run in runs if run.finished or has_progress(run.path)]
        if runs:
            candidate = _with_settings_of(runs[0], candidate, jobs, config)
        elif kept:  # The models are trained in order, so the first has begun if any has.
            candidate = _with_recipe_of(kept[0], candidates[0], candidate, jobs)

        # The data and the taxonomy are common to all, and are among the comparison's own inputs.
        inputs, changes = model_inputs(
            replace(candidate.config, allow_changed_code=config.allow_changed_code)
        )
        # Jobs that recorded the same inputs and code stand for each other. Trials have no weights to check.
        versions = {}
        for run in reversed(runs):
            before = {role: each for role, each in run.record["inputs"].items() if role in inputs}
            versions[repr([before, run.record.get("parts"), run.record.get("changed_code")])] = run, before
        for run, before in versions.values():
            require_same_inputs(identity.changed_inputs(before, inputs), run.path, _ANEW)
            changes += changes_to_work(run, asdict(candidate.config))
        require_same_code(changes, config.allow_changed_code)
        job.describe(**with_changes(job.record, changes))
        kept.append(candidate)
    return kept


def _with_settings_of(
    run: RunFolder, candidate: Candidate, jobs: JobLauncher, comparison: CompareConfig
) -> Candidate:
    """Each job is composed anew, from config files whose defaults may have changed since."""
    began = asdict(from_saved(TrainConfig, run.config))
    own = ["seed", "test", *SPLIT_KEYS, *map(setting_of, ranges_of(comparison, candidate))]
    if not began["test"]:  # a trial
        own += (*MEASURES, "epochs", "warmup") if comparison.trial_epochs else MEASURES

    def changed(config: TrainConfig) -> list[str]:
        before, now = (identity.result_settings("train", each) for each in (began, asdict(config)))
        keys = identity.changed_settings(before, now)
        return [key for key in keys if key != "model.name" and not identity.under(key, own)]

    if not (keys := changed(candidate.config)):
        return candidate
    values = flatten(began)
    # None would be filled in from the pretrained weights.
    values["dataset.crop_fraction"] = values["dataset.crop_fraction"] or implied_crop(
        values["dataset.augment"]
    )
    overrides = candidate.overrides | overrides_of({key: values.get(key) for key in keys})
    config = jobs.configure(overrides)
    require(
        not changed(config),
        f"New jobs would differ from {run.path} in {', '.join(changed(config))}. Start a new comparison.",
    )
    return replace(candidate, overrides=overrides, config=config)


def _with_recipe_of(began: Candidate, today: Candidate, candidate: Candidate, jobs: JobLauncher) -> Candidate:
    """Give a model that has no job yet the backbone and recipe with which another model `began`.

    `today` is that other model under the present defaults. Only what the two share is carried over.
    """
    then, now, own = (flatten(asdict(each.config)) for each in (began, today, candidate))
    earlier = {key: then[key] for key in ("backbone", *RECIPE) if own[key] == now[key] != then[key]}
    if not earlier:
        return candidate
    overrides = candidate.overrides | overrides_of(earlier)
    return replace(candidate, overrides=overrides, config=jobs.configure(overrides))
