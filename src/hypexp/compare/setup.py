"""Turns a comparison's settings into its procedure, or takes up the one with which it began."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch

from hypexp.analysis.search import Design, Split, Tuning
from hypexp.checks import require
from hypexp.commands.inputs import describe_training_data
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
from hypexp.compare.head_trials import HeadTrials, changed, load_images
from hypexp.compare.job_trials import JobTrials
from hypexp.compare.launcher import JobLauncher
from hypexp.compare.plan import Plan
from hypexp.compare.procedure import Procedure
from hypexp.compare.progress import Counter
from hypexp.compare.spaces import check_ranges, ranges_of, space_of
from hypexp.config.compare import CompareConfig, setting_of
from hypexp.config.train import TrainConfig
from hypexp.config.unused import plugin_components
from hypexp.data.interface import DataInfo
from hypexp.data.overview import show_overview
from hypexp.data.splitting import Partition, partition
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
    drew_test_images: bool  # whether it was hypexp that set them aside


def set_up(config: CompareConfig, job: Job, jobs: JobLauncher) -> Setup:
    """Check all that can be checked before the first job, and compute any frozen features."""
    candidates, notes = choose_candidates(config, jobs, bool(job.record["inputs"]["validation"]))
    candidates = as_they_began(candidates, config, job, jobs)
    if changes := job.record.get("changed_code"):
        notes.append(f"The code changed, and allow_changed_code=true pools the jobs anyway: {changes[0]}.")
    check_ranges(config, candidates)
    _require_same_splits(candidates)

    data = _partition(candidates[0].config)
    models = {each.name: _new_model(each.config) for each in candidates}
    columns = list(dict.fromkeys(name for each in candidates for name in ranges_of(config, each)))
    spaces = {
        each.name: space_of(config, each, deepcopy(models[each.name].head), columns) for each in candidates
    }
    small = all(
        is_small(each.config, data.manifest.count("train"), _trained(models[each.name]))
        for each in candidates
    )
    frozen = not jobs.on_cluster and all(
        _is_cached(each.config, models[each.name], data) for each in candidates
    )
    # Weights from another run are its own to load, in a job.
    together = (
        frozen
        and {*map(setting_of, columns)} <= {*STACKED}
        and all(
            can_stack(each.config, models[each.name].head) and not each.config.init for each in candidates
        )
    )
    if saved := job.record.get("comparison"):
        began = Tuning.from_record(saved)
        design = with_look(began.design, config.seeds, bool(began.runs)) if config.seeds else began.design
        require(
            together or not design.together,
            "These trials train in the command's own process. Leave the launcher out.",
        )
        primary, searches = began.primary, began.searches
    else:
        design = choose_design(config, candidates, jobs.typed, data, small, together)
        primary, searches = choose_question(config, candidates, [*map(setting_of, columns)]), []
    assert config.baseline
    labels = dict(zip(models, config.labels, strict=False))
    tuning = Tuning(
        design,
        config.baseline,
        config.margin,
        config.metrics,
        notes,
        config.objective,
        primary,
        labels,
        searches,
    )

    first = _on_first_split(design, candidates[0])
    show_overview(_partition(first), first.dataset.folds)
    plan, counter = (
        Plan(design, candidates, job.folder, config.wandb.group or job.record["wandb_group"]),
        Counter(),
    )
    backbones = _with_features(design, candidates, models, job) if frozen else {}
    trials = HeadTrials(plan, backbones, counter) if design.together else JobTrials(plan, jobs, counter)
    if (
        small
        and not (design.together or jobs.on_cluster)
        and job.device.type == "cpu"
        and all(map(_reaches_workers, candidates))
    ):
        jobs.use_every_core()
    return Setup(
        Procedure(plan, spaces, trials, jobs, counter),
        tuning,
        holds_out_itself(config.dataset, data, jobs.typed),
    )


def _require_same_splits(candidates: Sequence[Candidate]) -> None:
    """Refuse models whose starting weights bar different images from testing, and any without a test set."""
    require(
        bool(candidates[0].config.dataset.test_fraction or candidates[0].config.dataset.folds)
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


def _new_model(config: TrainConfig) -> Classifier:
    torch.manual_seed(config.seed)
    return build_model(
        config, _describe_data(config), fetch_weights=config.on_cached_features and not config.init
    )


def _trained(model: Classifier) -> int:
    return sum(each.numel() for each in model.parameters() if each.requires_grad)


def _is_cached(config: TrainConfig, model: Classifier, data: Partition) -> bool:
    backbone = model.backbone
    return (
        config.on_cached_features
        and isinstance(backbone, Backbone)
        and fits_in_memory(backbone, len(data.manifest))
    )


def _with_features(
    design: Design, candidates: Sequence[Candidate], models: Mapping[str, Classifier], job: Job
) -> dict[str, FrozenBackbone]:
    """Compute the features here, with every core and in sight of the user, and not in the first job."""
    backbones = {}
    for candidate in (each for each in candidates if not each.config.init):
        config = _on_first_split(design, candidate)
        images = load_images(config, job.device, with_test=True)
        model = models[candidate.name].to(job.device)
        assert isinstance(model.backbone, Backbone)
        backbones[candidate.name] = FrozenBackbone(model, model.backbone, config, images.info)
        backbones[candidate.name].splits(images)
    return backbones


def _reaches_workers(candidate: Candidate) -> bool:
    """Tell whether another process can load the job's components. Those of a notebook it cannot."""
    modules = {each["module"] for each in plugin_components(asdict(candidate.config))}
    return not modules or ("plugins" in candidate.overrides and "__main__" not in modules)
