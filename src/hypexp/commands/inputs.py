"""Digests the content of all that a job will read. A new kind of input is added here, and nowhere else."""

import os
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from hypexp.checks import require
from hypexp.config.data import DatasetSettings
from hypexp.config.embed import EmbedConfig
from hypexp.config.identity import OOD, Inputs, digest_of, locations, same_content
from hypexp.config.job import ClassifierConfig, JobConfig, ModelUseConfig, SavedRunConfig
from hypexp.config.ood import OodConfig
from hypexp.config.plain import absolute
from hypexp.config.predict import PredictConfig
from hypexp.config.taxonomy import EvalConfig
from hypexp.config.train import TrainConfig
from hypexp.config.unseen import EVALUATIONS, chosen_evaluations
from hypexp.config.unused import unused_settings
from hypexp.data.cache import read_once
from hypexp.data.interface import NO_HASHES, DataInfo, History
from hypexp.data.manifest import Manifest
from hypexp.data.namesakes import Namesakes
from hypexp.data.readers.reading import settings_at
from hypexp.data.readers.unlabelled import find_images
from hypexp.data.splits import describe_splits
from hypexp.data.splitting import partition_of_run
from hypexp.data.unseen import UnseenClasses
from hypexp.errors import UserError
from hypexp.evaluation.ood.sets import OodSets
from hypexp.models.changes import changes_to_model, require_same_code
from hypexp.models.trained import TrainedRun, open_trained_run
from hypexp.models.weights_folder import digest_of_weights, digest_of_weights_folder
from hypexp.runs.checkpoint import has_checkpoint
from hypexp.runs.folder import RunFolder, comparison_of, has_progress, is_run
from hypexp.training.ancestry import barred_images, worked_out_history
from hypexp.trees.embedding.saved import read_embed_run
from hypexp.trees.loading import load_hierarchy, with_taxonomy

# The digests, and the changes to code that the user has allowed.
Read = tuple[Inputs, list[str]]
# Building a large backbone takes seconds, so the job goes on with the model that was opened for its digest.
open_run = read_once(open_trained_run)


def read_inputs(config: JobConfig) -> Read:
    """Return the digests, and how the code of a run that the job opens has changed."""
    if isinstance(config, TrainConfig):
        return _training_inputs(config)
    if isinstance(config, SavedRunConfig):
        trained = open_run(config.run)
        changes = _allowed_changes(trained, config.run, config)
        return _saved_run_inputs(config, trained), changes
    if isinstance(config, ModelUseConfig):
        trained = open_run(config.run)
        changes = _allowed_changes(trained, config.run, config)
        _require_finished(trained, config)
        return _prediction_inputs(config, trained), changes
    if isinstance(config, EmbedConfig):
        return {"hierarchy": load_hierarchy(config.hierarchy, Path(config.data_dir)).fingerprint()}, []
    return {}, []


def model_inputs(config: TrainConfig) -> Read:
    """Read what a model starts from: another run, pretrained weights in a folder, and prototypes."""
    inputs, changes = _prototype_inputs(config), list[str]()
    if config.resume and has_checkpoint(Path(config.resume)):  # Its weights no longer come from there.
        recorded = RunFolder(config.resume).record["inputs"]
        inputs |= {role: recorded[role] for role in ("init", "pretrained") if role in recorded}
    elif config.init:
        source = open_trained_run(config.init)
        changes = _allowed_changes(source, config.init, config)
        # The classes decide whether the head is taken.
        inputs["init"] = digest_of(digest_of_weights(source.model.state_dict()), *source.info.classes)[:10]
    elif digest := digest_of_weights_folder(config):
        inputs["pretrained"] = digest
    return inputs, changes


def evaluated_dataset(config: SavedRunConfig, trained: TrainedRun) -> DatasetSettings:
    """The run's data set, where it lies now. Nothing is augmented, so no augmentation's plugin is needed."""
    settings = replace(trained.config.dataset, augment="none", crop_fraction=trained.info.crop_fraction)
    settings.new_groups = False  # The run's value was about the groups of its starting weights.
    if config.dataset.path and absolute(config.dataset.path) != settings.path:
        # Under the run's root, another table's 0001.jpg would be the run's own image.
        settings = settings_at(Path(absolute(config.dataset.path)), settings, root=None)
    return replace(
        settings, **{key: value for key, value in asdict(config.dataset).items() if value is not None}
    )


def evaluated_history(config: SavedRunConfig, trained: TrainedRun) -> History | None:
    """Return the record of the images that the run may not be tested on."""
    # Each of a comparison's models has a history of its own.
    if config.dataset.allow_leaks or (isinstance(config, EvalConfig) and config.all_models):
        return History(NO_HASHES, NO_HASHES, NO_HASHES)
    if trained.history is None and (config.dataset.path or config.dataset.test_path):
        return worked_out_history(Path(config.run), trained.config.dataset, Path(config.data_dir))
    return trained.history


def is_only_on_unseen_classes(config: SavedRunConfig, trained: TrainedRun) -> bool:
    """Tell whether few-shot learning or retrieval is asked of a run that has no images to classify."""
    has_images = trained.info.fingerprint.partition("-")[2] or config.dataset.test_path
    return isinstance(config, EvalConfig) and bool(chosen_evaluations(config)) and not has_images


def is_quoted(config: SavedRunConfig, trained: TrainedRun) -> bool:
    """Tell whether only its comparison can evaluate a model, as it has no test images and gets none."""
    has_own = trained.info.fingerprint.partition("-")[2] or is_only_on_unseen_classes(config, trained)
    if not isinstance(config, EvalConfig) or has_own or config.dataset.path or config.dataset.test_path:
        return False
    is_as_compared = config.taxonomy.name == "none" and config.statistics == trained.config.statistics
    return is_as_compared and comparison_of(config.run) is not None


def _require_no_copies(config: SavedRunConfig, trained: TrainedRun, images: Manifest) -> None:
    """Refuse to test a comparison's model on what look like changed copies of its training images."""
    comparison = comparison_of(config.run)
    if comparison is None or config.dataset.allow_leaks or getattr(config, "all_models", False):
        return
    namesakes = Namesakes.of(comparison.path, images)
    tested = namesakes.tested_by(None) & bool(trained.info.fingerprint.partition("-")[2])
    require(
        2 * namesakes.barred(tested).sum() < len(images),
        f"Most images in {images.place} are named like those that the model trained on, and may be changed "
        "copies.\n"
        "If they are new, add dataset.allow_leaks=true. If they are copies, test the comparison's runs with "
        "hypexp eval and all_models=true",
    )


def seen_by(trained: TrainedRun) -> np.ndarray:
    """Return the hashes that, when barred, draw a run's splits as it drew them."""
    return trained.history.trained if trained.history and trained.config.init else NO_HASHES


def relocated_config(run: RunFolder) -> dict[str, Any]:
    """The run's config. An input that is gone is looked for where it would be had it moved with the run."""
    config, began_in = deepcopy(run.config), run.record.get("folder")

    def found(path: str) -> str:
        beside = os.path.normpath(run.path / os.path.relpath(path, began_in))
        return beside if not Path(path).exists() and Path(beside).exists() else path

    for key, paths in locations(config).items():
        section, _, name = key.partition(".")
        if began_in and name in ("path", "val_path", "test_path", "root"):
            config[section][name] = [*map(found, paths)] if isinstance(paths, list) else found(paths)
    return config


def _allowed_changes(trained: TrainedRun, run: str, config: ClassifierConfig) -> list[str]:
    """Return how the model behind run= or init= has changed, and refuse changes that were not allowed."""
    changes = changes_to_model(trained, Path(run))
    require_same_code(changes, config.allow_changed_code)
    return changes


def _require_finished(trained: TrainedRun, config: ModelUseConfig) -> None:
    """Predictions and exported files carry no accuracy that would give a half-trained model away."""
    require(
        trained.finished or config.allow_unfinished,
        f"{config.run} is unfinished: it stopped after epoch {trained.epoch} of {trained.config.epochs}.\n"
        "Resume it first, or take its weights as they are with allow_unfinished=true",
    )


def describe_training_data(config: TrainConfig) -> tuple[DataInfo, dict[str, str]]:
    return describe_splits(
        config.dataset, Path(config.data_dir), barred_images(config), config.on_cached_features
    )


def _training_inputs(config: TrainConfig) -> Read:
    own, changes = model_inputs(config)
    info, splits = describe_training_data(config)
    others = _ood_inputs(config, info, config.dataset) | own | _tree_inputs(config, info)
    others |= _unseen_inputs(config, UnseenClasses(config.dataset, Path(config.data_dir), info))
    return {"validation": ""} | splits | others, changes


def _saved_run_inputs(config: SavedRunConfig, trained: TrainedRun) -> Inputs:
    data_dir = Path(config.data_dir)
    dataset = evaluated_dataset(config, trained)
    # Whatever else went into the model still tells its evaluations from another model's.
    recorded = RunFolder(config.run).record["inputs"] if is_run(Path(config.run)) else {}
    of_training = ("validation", "val_classes", *EVALUATIONS)
    inputs = {role: each for role, each in recorded.items() if role not in of_training and OOD not in role}
    inputs |= {
        "weights": digest_of_weights(trained.model.state_dict()),
        "train": trained.info.fingerprint.partition("-")[0],
    }
    if not (is_quoted(config, trained) or is_only_on_unseen_classes(config, trained)):
        history = evaluated_history(config, trained)
        found = partition_of_run(dataset, data_dir, trained.info, history)
        _require_no_copies(config, trained, found.manifest.only("test"))
        inputs["test"] = found.digests["test"]
    if isinstance(config, EvalConfig):
        inputs |= _tree_inputs(config, trained.info)
        inputs |= _unseen_inputs(config, UnseenClasses(dataset, data_dir, trained.info))
    if isinstance(config, OodConfig):
        inputs |= _ood_inputs(config, trained.info, dataset)
        if config.ood.bank and any(score.takes("train") for score in config.ood.score_components()):
            with suppress(UserError):  # The command says how to do without the training images.
                bank = describe_splits(dataset, data_dir, seen_by(trained))[1]["train"]
                inputs["bank"] = "" if same_content(bank, inputs["train"]) else bank
    return inputs


def _unseen_inputs(config: TrainConfig | EvalConfig, classes: UnseenClasses) -> Inputs:
    """Digest the images of few-shot learning and retrieval, unless they are the ordinary test images."""
    chosen, inputs = chosen_evaluations(config), {}
    if chosen and isinstance(config, TrainConfig) and (validation := classes.validation()):
        inputs["val_classes"] = validation.digest()
    for settings in chosen if isinstance(config, EvalConfig) or config.test else ():
        if images := classes.apart(settings):
            inputs[settings.prefix] = images.digest()
    return inputs


def _tree_inputs(config: TrainConfig | EvalConfig, info: DataInfo) -> Inputs:
    if config.taxonomy.name == "none":
        return {}
    tree, data_dir = config.taxonomy, Path(config.data_dir)
    kept = _kept_digest(config, "taxonomy", tree.path)
    return {"taxonomy": kept or digest_of(str(with_taxonomy(info, tree, data_dir).lineages))[:10]}


def _prototype_inputs(config: TrainConfig) -> Inputs:
    run = getattr(config.model, "embed_run", None)
    if config.taxonomy.name == "none" or not run or "model.embed_run" in unused_settings(asdict(config)):
        return {}
    return {"prototypes": _kept_digest(config, "prototypes", run) or read_embed_run(Path(run)).digest()}


def _kept_digest(config: TrainConfig | EvalConfig, role: str, path: str | None) -> str | None:
    """The checkpoint holds the taxonomy and the prototypes, so a run goes on without their files."""
    resumed = getattr(config, "resume", None)
    if resumed and has_progress(Path(resumed)) and path and not Path(path).exists():
        return RunFolder(resumed).record["inputs"].get(role)
    return None


def _prediction_inputs(config: ModelUseConfig, trained: TrainedRun) -> Inputs:
    inputs = {"weights": digest_of_weights(trained.model.state_dict())}
    if isinstance(config, PredictConfig):
        source = find_images(config)
        inputs["images"] = digest_of(source.state, source.names)[:10]
    return inputs


def _ood_inputs(config: TrainConfig | OodConfig, info: DataInfo, dataset: DatasetSettings) -> Inputs:
    if config.ood.name == "none":
        return {}
    digests = OodSets(config.ood, info, Path(config.data_dir), config.seed, dataset=dataset).digests()
    return {OOD + name: digest for name, digest in digests.items()}
