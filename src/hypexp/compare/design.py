"""Decides, before any job runs, what a comparison asks and how it spends its images and its jobs."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hypexp import registry
from hypexp.analysis.comparison import other_changes
from hypexp.analysis.records import Run
from hypexp.analysis.search import CALIBRATED_LOSS, Design, Question, Split
from hypexp.analysis.sections import Group, Section, varying
from hypexp.checks import require
from hypexp.compare.candidates import Candidate
from hypexp.config.compare import EACH_FOLD, EACH_RUN, ONCE, CompareConfig
from hypexp.config.data import DatasetSettings
from hypexp.config.identity import result_settings
from hypexp.config.train import TrainConfig
from hypexp.config.unseen import chosen_evaluations
from hypexp.data.leaks import clusters_of, is_among
from hypexp.data.splitting import HELD_OUT, Partition
from hypexp.training.ancestry import barred_images
from hypexp.training.batching import derived_seed

FOLDS = 5
JOB_TRIALS, HEAD_TRIALS = 12, 24
# The most seeds: with one test split, with the folds of small jobs, and with any other folds.
SEEDS_OF_ONE_SPLIT, SEEDS_OF_SMALL_FOLDS, SEEDS_OF_FOLDS = 10, 4, 2
# A job that passes fewer pixel values through fewer parameters than these takes seconds.
SMALL_PIXELS, SMALL_PARAMETERS = 2e7, 1e6
_TEST_SPLIT_KEYS = ("dataset.test_fraction", "dataset.folds")


def is_small(config: TrainConfig, images: int, parameters: int) -> bool:
    """Tell whether a job on so many images, with so many parameters to train, takes only seconds."""
    assert config.dataset.size and config.dataset.channels
    pixels = images * config.epochs * config.dataset.channels * config.dataset.size**2
    return config.on_cached_features or (pixels <= SMALL_PIXELS and parameters <= SMALL_PARAMETERS)


def holds_out_itself(dataset: DatasetSettings, data: Partition, typed: Collection[str]) -> bool:
    """Tell whether the test images were set aside by neither the publisher nor the user."""
    is_undivided = registry.get("dataset", dataset.name).traits.get("undivided")
    is_ours = data.test_origin == HELD_OUT or (is_undivided and not (dataset.path or dataset.test_path))
    return bool(is_ours) and not any(key in typed for key in _TEST_SPLIT_KEYS)


def needs_validation(config: TrainConfig, design: Design) -> bool:
    """Tell whether a run keeps its validation images.

    It does so to choose its epoch, as it has few shots, or as a shorter trial's temperature would not fit it.
    """
    return bool(config.keep_best or config.dataset.shots or (design.trial_epochs and not design.on_classes))


def choose_design(
    config: CompareConfig,
    candidates: Sequence[Candidate],
    typed: Collection[str],
    data: Partition,
    small: bool,
    together: bool,
) -> Design:
    """Return the design. `small` says that every job is, and `together` that all trials can train at once."""
    folds = _folds(config, candidates, typed, data)
    tuning = config.tuning
    if tuning == "auto":
        # A few validation classes leave much to chance, so where searches are cheap, each run gets its own.
        is_cheap = together or (config.on_classes and config.on_cached_features)
        tuning = EACH_RUN if is_cheap else EACH_FOLD if small and folds else ONCE
    usual_seeds = SEEDS_OF_ONE_SPLIT
    if folds:
        usual_seeds = SEEDS_OF_SMALL_FOLDS if small and not config.on_cached_features else SEEDS_OF_FOLDS
    most = config.max_seeds or usual_seeds
    # Without folds, one seed gives no interval, so a look at it would be wasted.
    first_look = min(most, max(math.ceil(most / 2), 1 if folds else 2))
    ours, theirs = candidates[0].config.dataset, config.dataset
    drew_validation = (ours.val_fraction, ours.val_classes) != (theirs.val_fraction, theirs.val_classes)
    criterion = config.objective if "objective" in typed else CALIBRATED_LOSS
    most_epochs = max(each.config.epochs for each in candidates)
    require(
        (config.trial_epochs or 0) < most_epochs,
        f"trial_epochs must be below the models' {most_epochs} epochs. Lower it, or leave it out.",
    )
    design = Design(
        folds,
        tuning,
        config.trials or (HEAD_TRIALS if together else JOB_TRIALS),
        [config.seeds] if config.seeds else sorted({first_look, most}),
        criterion=f"val/{config.primary}" if config.on_classes else criterion,
        together=together,
        sides=_sides(candidates) if config.on_classes and not config.contrast else (),
        trial_epochs=config.trial_epochs,
    )
    keeps_validation = any(needs_validation(each.config, design) for each in candidates)
    return replace(design, refit=config.refit and drew_validation and not keeps_validation)


def with_look(design: Design, seeds: int, has_looked: bool) -> Design:
    """Return a resumed comparison's design. A look that was not planned makes every interval wider."""
    if not has_looked:
        return replace(design, looks=[seeds])
    if seeds in design.looks:
        return design
    return replace(design, looks=sorted([*design.looks, seeds]), has_unplanned_look=True)


def split_settings(design: Design, config: TrainConfig, split: Split, again: bool = False) -> dict[str, Any]:
    """Return the settings that give a job the images of a split. A recheck validates on others if it can."""
    settings: dict[str, Any] = {}
    dataset, draw = config.dataset, split.repeat if design.tuning == EACH_RUN else 0
    # Unless the tested runs train on the validation classes, another draw would give them other classes.
    can_draw_anew = dataset.val_fraction or (dataset.val_classes and design.refit)
    if design.folds:
        settings |= {"dataset.folds": design.folds, "dataset.fold": split.fold}
        if draw:
            settings["dataset.fold_seed"] = derived_seed(dataset.fold_seed or dataset.split_seed, draw)
    if dataset.val_fraction and design.folds and design.tuning == ONCE:
        settings["dataset.val_first"] = True
    elif can_draw_anew and (draw or again):
        settings["dataset.val_seed"] = derived_seed(dataset.seed_of("validation"), draw, again)
    return settings


def shortened(design: Design, config: TrainConfig) -> dict[str, Any]:
    """Return the settings that fit a model's schedule into a trial's epochs."""
    if not design.trial_epochs or design.trial_epochs >= config.epochs:
        return {}
    return {"epochs": design.trial_epochs, "warmup": config.warmup * design.trial_epochs / config.epochs}


def choose_question(config: CompareConfig, candidates: Sequence[Candidate], tuned: Sequence[str]) -> Question:
    """Return the primary question. By default it sets a curved model against the flat one most like it."""
    assert config.primary and config.baseline
    if config.contrast:
        return Question(config.primary, *config.contrast)
    groups = _as_groups(candidates)
    section = Section(groups, ["model.name"], selected=list(tuned))
    curved = [group for group in groups if group.geometry[0]]
    flat = [group for group in groups if not group.geometry[0]]
    if not (curved and flat):
        model = next(each.name for each in reversed(candidates) if each.name != config.baseline)
        return Question(config.primary, model, config.baseline)

    def changes(pair: tuple[Group, Group]) -> tuple[int, bool, int, int]:
        one, other = pair
        clips_differ = one.geometry[1] != other.geometry[1]
        return len(other_changes(section, *pair)), clips_differ, curved.index(one), len(varying(pair))

    one, other = min(((one, other) for one in curved for other in flat), key=changes)
    return Question(config.primary, one.model, other.model)


def _as_groups(candidates: Sequence[Candidate]) -> list[Group]:
    settings = (
        result_settings("train", asdict(each.config)) | {"model.name": each.name} for each in candidates
    )
    return [Group([Run(Path(), settings=each)]) for each in settings]


def _sides(candidates: Sequence[Candidate]) -> list[list[str]]:
    """Return the curved models and the flat ones, if there are both and a choice among them."""
    groups = _as_groups(candidates)
    sides = [[each.model for each in groups if each.geometry[0] == is_curved] for is_curved in (True, False)]
    return sides if all(sides) and len(groups) > 2 else []


def _folds(
    config: CompareConfig, candidates: Sequence[Candidate], typed: Collection[str], data: Partition
) -> int:
    if chosen_evaluations(config):
        require(
            not config.folds, "Few-shot learning and retrieval are measured on one test split. Add folds=0"
        )
        return 0
    images = data.manifest.only("train", "validation", "test", "unused")
    clusters = min(clusters_of(images).max() + 1, config.dataset.limit or len(images))
    if config.folds is not None:
        require(
            not config.folds or holds_out_itself(config.dataset, data, typed),
            "These images have a test split of their own, or one that you chose, and it is kept. Add folds=0",
        )
        require(
            config.folds <= clusters,
            f"There are too few images or groups for {config.folds} folds. Add folds=0",
        )
        return config.folds
    # What starting weights have seen cannot be tested, and a fold needs groups to tune on beside its own.
    starts = {each.config.init: each.config for each in candidates}
    are_new = config.dataset.allow_leaks or not any(
        is_among(images, barred_images(each)).any() for each in starts.values()
    )
    are_enough = clusters >= 2 * max(FOLDS, len(images.classes))
    return FOLDS if holds_out_itself(config.dataset, data, typed) and are_new and are_enough else 0
