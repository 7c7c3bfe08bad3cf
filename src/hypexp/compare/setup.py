"""Turns a comparison's settings into its procedure, or takes up the one with which it began."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import torch

from hypexp.analysis.search import Design, Split, Tuning
from hypexp.checks import require
from hypexp.commands.inputs import describe_training_data
from hypexp.commands.unseen import UnseenEvaluations
from hypexp.compare.candidates import Candidate, choose_candidates
from hypexp.compare.design import (
    choose_design,
    choose_question,
    holds_out_itself,
    is_small,
    split_settings,
    with_look,
)
from hypexp.compare.earlier import as_they_began
from hypexp.compare.head_trials import HeadTrials, load_images
from hypexp.compare.job_trials import JobTrials
from hypexp.compare.launcher import JobLauncher
from hypexp.compare.plan import Plan
from hypexp.compare.procedure import Procedure
from hypexp.compare.progress import Counter
from hypexp.compare.spaces import check_ranges, ranges_of, space_of
from hypexp.config.compare import CompareConfig, setting_of
from hypexp.config.plain import changed
from hypexp.config.train import TrainConfig
from hypexp.data.interface import DataInfo, History
from hypexp.data.loading.features import FeatureSet
from hypexp.data.manifest import Manifest
from hypexp.data.overview import show_overview
from hypexp.data.splitting import Partition, partition
from hypexp.data.unseen import UnseenClasses
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.build import build_model
from hypexp.models.classifier import Classifier
from hypexp.runs.job import Job
from hypexp.training.ancestry import barred_images
from hypexp.training.frozen import FrozenBackbone, fits_in_memory
from hypexp.training.head_stack import STACKED, can_stack
from hypexp.trees.loading import with_taxonomy


class Setup(NamedTuple):
    procedure: Procedure
    tuning: Tuning  # with the searches that have ended so far
    images: Manifest
    drew_test_images: bool  # whether it was hypexp that set them aside


def set_up(config: CompareConfig, job: Job, jobs: JobLauncher) -> Setup:
    """Check all that can be checked before the first job, and compute any frozen features."""
    candidates, notes = choose_candidates(config, jobs, job.record["inputs"])
    candidates = as_they_began(candidates, config, job, jobs)
    if changes := job.record.get("changed_code"):
        notes.append(f"The code changed, and allow_changed_code=true pools the jobs anyway: {changes[0]}.")
    if not config.resume:
        check_ranges(config, candidates)
    _require_same_splits(candidates, config.on_classes)

    data = _partition(candidates[0].config)
    models = {each.name: _new_model(each.config) for each in candidates}
    searched = list(dict.fromkeys(name for each in candidates for name in ranges_of(config, each)))
    cost = _cost(candidates, models, data, searched, jobs.on_cluster, config.on_classes)
    if saved := job.record.get("comparison"):
        began = Tuning.from_record(saved)
        design = with_look(began.design, config.seeds, bool(began.looked)) if config.seeds else began.design
        primary, searches, looked = began.primary, began.searches, began.looked
    else:
        design = choose_design(config, candidates, jobs.typed, data, cost.small, cost.together)
        primary, searches, looked = choose_question(config, candidates, [*map(setting_of, searched)]), [], 0
    require(
        cost.together or not design.together, "These trials do not run on a cluster. Leave its launcher out."
    )
    assert config.baseline
    objective = design.criterion if design.on_classes else config.objective
    judging = (config.baseline, config.margin, config.metrics, notes, objective, primary)
    tuning = Tuning(design, *judging, dict(zip(models, config.labels, strict=False)), searches, looked)

    first = _on_first_split(design, candidates[0])
    found = _partition(first)
    show_overview(found, first.dataset.folds)
    _unseen(first, _describe_data(first), None)  # One refusal here, in place of one from every job.
    backbones, spaces = {}, {}
    for each in candidates:
        head, deviation = deepcopy(models[each.name].head), 1.0
        if cost.frozen:
            backbones[each.name], deviation = _with_features(
                _on_first_split(design, each), models[each.name], job
            )
        spaces[each.name] = space_of(config, each, searched, head, deviation)

    plan = Plan(design, candidates, job.folder, config.wandb.group or job.record["wandb_group"])
    counter = Counter()
    trials = HeadTrials(plan, backbones, counter) if design.together else JobTrials(plan, jobs, counter)
    if cost.small and not jobs.on_cluster and job.device.type == "cpu":
        jobs.use_every_core()
        if config.wandb.wanted_mode != "disabled":
            import wandb  # noqa: F401  Once, and not in each copy of this process.
    procedure = Procedure(plan, spaces, trials, jobs, counter)
    return Setup(procedure, tuning, found.manifest, holds_out_itself(config.dataset, data, jobs.typed))


class _Cost(NamedTuple):
    """What holds for every model's jobs."""

    small: bool  # They take seconds.
    frozen: bool  # They train on features that this process can compute beforehand.
    together: bool  # Their trials can train at once.


def _cost(
    candidates: Sequence[Candidate],
    models: Mapping[str, Classifier],
    data: Partition,
    searched: Sequence[str],
    on_cluster: bool,
    on_classes: bool,
) -> _Cost:
    small, frozen, together = True, not on_cluster, {*map(setting_of, searched)} <= {*STACKED}
    for candidate in candidates:
        config, model = candidate.config, models[candidate.name]
        trained = sum(each.numel() for each in model.parameters() if each.requires_grad)
        small &= is_small(config, data.manifest.count("train"), trained)
        # The weights of another run are loaded by a job.
        is_cached = config.on_cached_features and not config.init
        frozen &= (
            is_cached
            and isinstance(model.backbone, Backbone)
            and fits_in_memory(model.backbone, len(data.manifest))
        )
        together &= can_stack(config, model.head) and not on_classes
    return _Cost(small, frozen, frozen and together)


def _require_same_splits(candidates: Sequence[Candidate], on_classes: bool) -> None:
    """Refuse models whose starting weights bar different images from testing, and any without a test set."""
    require(
        on_classes
        or bool(candidates[0].config.dataset.test_fraction or candidates[0].config.dataset.folds)
        or bool(describe_training_data(candidates[0].config)[1]["test"]),
        "A comparison needs test images. Leave dataset.test_fraction=0 out.",
    )
    by_start = {candidate.config.init: candidate for candidate in candidates}
    if len(by_start) > 1:
        digests = [describe_training_data(each.config)[1] for each in by_start.values()]
        require(
            all(each == digests[0] for each in digests),
            "The models' starting weights were trained on different ones of these images, so the models "
            "would be tested on different ones.\nName images that none has seen with dataset.val_path and "
            "dataset.test_path, or accept results that are too good with dataset.allow_leaks=true",
        )


def _partition(config: TrainConfig) -> Partition:
    return partition(config.dataset, Path(config.data_dir), barred_images(config), True)


def _on_first_split(design: Design, candidate: Candidate) -> TrainConfig:
    return changed(candidate.config, split_settings(design, candidate.config, Split(0, 0)))


def _describe_data(config: TrainConfig) -> DataInfo:
    return with_taxonomy(describe_training_data(config)[0], config.taxonomy, Path(config.data_dir))


def _unseen(config: TrainConfig, info: DataInfo, history: History | None) -> UnseenEvaluations:
    return UnseenEvaluations(config, UnseenClasses(config.dataset, Path(config.data_dir), info), history)


def _new_model(config: TrainConfig) -> Classifier:
    torch.manual_seed(config.seed)
    return build_model(
        config, _describe_data(config), fetch_weights=config.on_cached_features and not config.init
    )


def _with_features(config: TrainConfig, model: Classifier, job: Job) -> tuple[FrozenBackbone, float]:
    """Compute the features here, with every core and in the user's sight, and not in the first job.

    Return the backbone that gives them, and the deviation of those that its head gets.
    """
    images = load_images(config, job.device, with_test=True)
    assert isinstance(model.backbone, Backbone)
    backbone = FrozenBackbone(model.to(job.device), model.backbone, config, images.info)
    features = backbone.splits(images).train
    unseen = _unseen(config, images.info, images.history)
    for task in unseen.tasks:
        unseen.load(task.images, job, backbone)
    if config.dataset.val_classes:  # With those, the training images are another set.
        backbone.splits(load_images(changed(config, {"dataset.train_on_val": True}), job.device, True))
    assert isinstance(features, FeatureSet)
    return backbone, 1.0 if config.model.embedding_dim else float(features.features.square().mean().sqrt())
