"""From Hydra's composed config to a command's validated settings."""

import os
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hypexp import registry
from hypexp.commands.inputs import relocated_config
from hypexp.config.compare import MAY_CHANGE
from hypexp.config.data import for_channels
from hypexp.config.fine_tuning import with_settings_of
from hypexp.config.identity import may_change_on_resume, under
from hypexp.config.job import ClassifierConfig, JobConfig, SavedRunConfig
from hypexp.config.plain import as_texts, flatten, from_plain, from_saved, nested
from hypexp.config.pretrained import describe_input, settings_of_weights
from hypexp.config.taxonomy import EvalConfig
from hypexp.config.train import TrainConfig
from hypexp.config.unseen import EVALUATIONS
from hypexp.config.unused import plugin_components, require_loaded, switched_off, unused_settings
from hypexp.console import log
from hypexp.errors import UserError
from hypexp.jobs.arguments import key_of
from hypexp.jobs.catalogue import COMMANDS
from hypexp.runs.folder import RunFolder, model_folder

# Asking for one of these where the model has no place for it is a mistake, not a leftover.
_ADDITIONS = ("backbone", "model.clip", "model.learn_c", "model.riemannian_gradient", "model.embedding_dim")
_SHAPES = ("model.widths", "model.depth", "model.norm", "model.init", "model.max_theta")


def resolve_config(command: str, composed: dict[str, Any], overrides: Sequence[str], cwd: Path) -> JobConfig:
    """Return the command's valid settings. Paths and plugins are found from `cwd`, where it was typed."""
    schema, typed = COMMANDS[command].schema, [key_of(override) for override in overrides]
    with chdir(cwd):
        if issubclass(schema, ClassifierConfig):
            registry.load_plugins(as_texts(composed["plugins"]))
        if composed.get("resume"):
            return from_saved(schema, _resumed(command, composed, typed))
        key = "init" if issubclass(schema, TrainConfig) else "run"
        if composed.get(key):
            composed = composed | {key: str(model_folder(composed[key]))}
        if issubclass(schema, SavedRunConfig) and composed["run"]:
            composed = composed | {
                key: value for key, value in _inherited(composed["run"]).items() if key not in typed
            }
            if "dataset.path" in typed:
                composed["dataset"]["path"] = composed["dataset"]["path"] or ""
            if issubclass(schema, EvalConfig) and not any(under(key, EVALUATIONS) for key in typed):
                composed |= _only_evaluations(composed["run"])
        if issubclass(schema, TrainConfig) and composed["init"]:
            source = _training_run(composed["init"], "backbone", "head", "network")
            composed = with_settings_of(from_saved(TrainConfig, source.config), composed, typed)
        config: JobConfig = from_plain(schema, composed)
        if isinstance(config, TrainConfig):
            config = _with_image_format(config, composed, typed)
            _note_plugins(config)
    return config


def check_unused_settings(
    config: JobConfig, composed: dict[str, Any], overrides: Sequence[str], sweeping: bool
) -> None:
    """Point out each typed setting that nothing reads, and refuse one that promises another model."""
    if composed.get("resume"):
        return
    flat, given = flatten(asdict(config)), flatten(composed)
    unused = unused_settings(flat)
    for key in (key for key in map(key_of, overrides) if key in unused):
        promises_change = (key in _ADDITIONS and given[key]) or (key in _SHAPES and flat["backbone"])
        is_mistake = isinstance(config, TrainConfig) and (promises_change or key in switched_off(flat))
        # A sweep's other jobs may need it.
        if is_mistake and not sweeping:
            raise UserError(f"{key} does nothing, since {unused[key]}. Change that, or leave {key} out.")
        log(f"{key} has no effect in this job, since {unused[key]}.")


def _with_image_format(config: TrainConfig, composed: dict[str, Any], typed: list[str]) -> TrainConfig:
    """Fill in what the user left out: from the pretrained weights, or else from the first image."""
    given, component = flatten(composed), registry.get("dataset", config.dataset.name)
    # Under init=, the run's preprocessing stands, whatever its backbone began with.
    expected = {} if config.init else settings_of_weights(config, given)
    found = dict(expected)
    left_out = [
        key
        for key in ("size", "channels")
        if (given[f"dataset.{key}"] or found.get(f"dataset.{key}")) is None
    ]
    if unknown := [key for key in left_out if component.traits[key] is None]:
        from hypexp.data.readers.reading import natural_format

        natural = natural_format(config.dataset, Path(config.data_dir))
        found |= {f"dataset.{key}": natural[key] for key in unknown}
    if "dataset.crop_fraction" in typed:
        found.pop("dataset.crop_fraction", None)  # Typed as null, it asks for the augmentation's.
    elif config.init and given["dataset.crop_fraction"] is None and "dataset.augment" not in typed:
        found |= _crop_of_run(config.init, config)
    channels: Any = given["dataset.channels"] or found.get("dataset.channels") or config.dataset.channels
    for key in {"dataset.mean", "dataset.std"} & {*expected}:
        found[key] = expected[key] = for_channels(expected[key], channels)
    if not found:
        return config
    filled = nested({key: value for key, value in found.items() if given.get(key) is None})
    config = from_plain(type(config), composed | {key: composed[key] | filled[key] for key in filled})
    if expected:
        log(describe_input(config, expected, given))
    return config


def _crop_of_run(path: str, config: TrainConfig) -> dict[str, float]:
    """Return the crop that the run took from its augmentation, where this job's would give another."""
    from hypexp.models.trained import KIND
    from hypexp.runs.checkpoint import load_checkpoint

    theirs = load_checkpoint(RunFolder(path).path, KIND)["data"]["crop_fraction"]
    return {} if theirs == config.dataset.test_crop_fraction() else {"dataset.crop_fraction": theirs}


def _note_plugins(config: TrainConfig) -> None:
    """Add the modules that were not named, such as installed ones, so that the run can say what it needs."""
    named = {Path(name).name.partition(".")[0] for name in config.plugins} | {"__main__"}
    modules = dict.fromkeys(component["module"] for component in plugin_components(asdict(config)))
    config.plugins += [module for module in modules if module.partition(".")[0] not in named]


def _resumed(command: str, composed: dict[str, Any], typed: list[str]) -> dict[str, Any]:
    run = RunFolder(composed["resume"])
    if run.record.get("command") != command:
        raise UserError(f"{run.path} was made by `hypexp {run.record.get('command')}`, not by {command}.")
    require_loaded(run.config, recorded=run.record.get("parts", []))
    config: dict[str, Any] = relocated_config(run) | {"data_dir": _data_dir_of(run)}
    given = flatten(composed)
    for key in typed:
        if not (may_change_on_resume(command, key) or key in MAY_CHANGE):
            raise UserError(
                f"A resumed run keeps its settings, so {key} cannot be given. Leave it out, or start anew."
            )
        section, _, name = key.rpartition(".")
        target = config.setdefault(section, {}) if section else config
        target[name] = given.get(key, composed.get(key))
    return config | {"resume": str(run.path)}


def _training_run(path: str, *kinds: str) -> RunFolder:
    """Open a training run, and require that its components of those `kinds` are loaded."""
    run = RunFolder(path)
    if run.record.get("command") != "train":
        raise UserError(
            f"{run.path} was made by `hypexp {run.record.get('command')}` and holds no classifier. "
            "Give the folder of a `hypexp train` job."
        )
    require_loaded(run.config, *kinds)
    return run


def _inherited(path: str) -> dict[str, Any]:
    """Return the settings that a job on a saved run takes from that run."""
    run = _training_run(path, "backbone", "head", "network", "dataset")
    trained = from_saved(TrainConfig, run.config)
    inherited = {
        "seed": trained.seed,
        "batch_size": trained.evaluation_batch_size(run.record.get("ranks", 1)),
        "statistics": trained.statistics,
    }
    return inherited | {"data_dir": _data_dir_of(run)}


def _only_evaluations(path: str) -> dict[str, Any]:
    """Return a run's few-shot learning and retrieval, if it has no test images to classify."""
    run = RunFolder(path)
    if run.record["inputs"].get("test"):
        return {}
    return {name: run.config[name] for name in EVALUATIONS if name in run.config}


def _data_dir_of(run: RunFolder) -> str:
    """Return the run's data_dir, or "" for the default if it is gone or HYPEXP_DATA replaces it."""
    recorded = str(run.config.get("data_dir", ""))
    chosen = "data_dir" in map(key_of, run.record.get("overrides", []))
    return recorded if Path(recorded).is_dir() and (chosen or not os.environ.get("HYPEXP_DATA")) else ""
