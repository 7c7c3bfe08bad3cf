"""Trains the recommended model on every image that the user did not set aside for testing."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from statistics import fmean, median
from typing import Any

from hypexp.analysis.search import Search, Split
from hypexp.analysis.sections import COLLAPSE, Group, remedy_for_collapse
from hypexp.compare.design import needs_validation
from hypexp.compare.job_trials import first_failure
from hypexp.compare.plan import Subject, on_every_image
from hypexp.compare.procedure import Procedure
from hypexp.compare.search import Attempt, Values
from hypexp.config.overrides import Overrides
from hypexp.config.unseen import chosen_evaluations
from hypexp.console import log
from hypexp.errors import UserError
from hypexp.runs.folder import MODEL, RunFolder, is_run

MOST_COLLAPSES = 3


def hand_over(
    procedure: Procedure, searches: Sequence[Search], tested: Group, with_test_images: bool
) -> None:
    """Train the model of these searches, `with_test_images` if it was hypexp that held those out."""
    plan, model = procedure.plan, searches[0].model
    config = plan.candidate(model).config
    with procedure.counter.stage("The model to use", 1 if len(searches) == 1 else 2):
        values, temperature = _settings_and_temperature(procedure, searches)
        settings: dict[str, Any] = {f"{each.prefix}.name": "none" for each in chosen_evaluations(config)}
        if with_test_images:
            settings["dataset.test_fraction"] = 0
        if not needs_validation(config, plan.design):
            settings |= {"dataset.val_fraction": 0} | on_every_image(temperature)
        if config.on_cached_features and plan.design.folds:
            settings["precision"] = "float32"  # So that it takes the features that the folds computed.
        # After several searches, no tested run has these settings, so none tells what they should reach.
        usual = median(tested.without_collapses().values("train/top1") or [0]) if len(searches) == 1 else 0
        _train(procedure, model, values, settings, least_top1=usual - COLLAPSE)


def _train(
    procedure: Procedure, model: str, values: Values, settings: Mapping[str, Any], least_top1: float
) -> None:
    """Train the model, and try the next seed if it collapses. Nothing tests it afterwards."""
    plan = procedure.plan
    config, folder = plan.candidate(model).config, plan.folder / MODEL
    for seed in range(config.seed, config.seed + MOST_COLLAPSES):
        collapsed = plan.folder / f"collapsed-{plan.stem(model)}-seed{seed}"
        if collapsed.exists():
            continue
        overrides = plan.overrides(model, values, {"seed": seed, **settings}, measured=False)
        _set_aside_another(folder, overrides, [*values, "model.name"])
        procedure.jobs.run({folder: overrides}, procedure.counter.ended, measured=False)
        if not RunFolder(folder).finished:
            raise UserError(f"{model} could not be trained on all the images: {first_failure(folder)}")
        if (RunFolder(folder).results.get("train/top1") or 0) >= least_top1:
            return
        log(f"With seed {seed}, the model to use collapsed. That run is now in {folder.rename(collapsed)}")
    raise UserError(
        f"{model} collapsed on all the images with {MOST_COLLAPSES} seeds, so there is no model to use.\n"
        f"Start a new comparison with {remedy_for_collapse(config.warmup)} in search.lr."
    )


def _settings_and_temperature(
    procedure: Procedure, searches: Sequence[Search]
) -> tuple[Values, float | None]:
    """Return the centre of the searches' winners, which holds less luck than any one, and its calibration."""
    first, space = searches[0], procedure.spaces[searches[0].model]
    if len(searches) > 1:
        places = [space.shares(search.winner.values) for search in searches]
        centre = space.at({name: fmean(place[name] for place in places) for name in space.axes})
        subject = Subject(first.model, Split(0, 0))
        # Its number lies beyond those of the search's own trials, and tells which winners it stands for.
        attempt = Attempt(procedure.plan.design.trials + len(searches), centre)
        (trial,) = procedure.trials.train({subject: [attempt]})[subject]
        if trial.top1 is not None:
            return centre, trial.temperature
    return first.winner.values, first.winner.temperature


def _set_aside_another(folder: Path, overrides: Overrides, keys: Sequence[str]) -> None:
    """Keep a model that fewer seeds recommended, since it may be in use."""
    if is_run(folder) and not {overrides[key] for key in keys if key in overrides} <= {
        *RunFolder(folder).record["overrides"]
    }:
        places = (folder.with_name(f"{MODEL}-{number}") for number in count(1))
        log(
            f"The earlier model is now in {folder.rename(next(each for each in places if not each.exists()))}"
        )
