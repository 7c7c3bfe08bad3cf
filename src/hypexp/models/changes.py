"""Refuses to use or continue a run whose inputs or code have changed since it was saved."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from hypexp.config.unused import plugin_components
from hypexp.errors import UserError
from hypexp.models.build import build_model
from hypexp.models.probe import probe, same_outputs
from hypexp.models.trained import TrainedRun, open_trained_run
from hypexp.registry.component import MODEL_KINDS
from hypexp.registry.table import Recorded
from hypexp.runs.folder import CHECKPOINT, RunFolder, is_run


def require_same_inputs(changed: Sequence[str], folder: Path, anew: str) -> None:
    """Refuse a run if any inputs have `changed`. `anew` tells the user how to start afresh."""
    if changed:
        plural = len(changed) > 1 or changed[0].endswith("s")
        what = f"{' and the '.join(changed)} {'are not the ones' if plural else 'is not the one'}"
        raise UserError(
            f"The data changed: the {what} that this run began with ({folder}).\n"
            f"Restore what it read, give the path of an unchanged copy, or {anew}."
        )


def require_same_code(
    changes: Sequence[str], allowed: bool, override: str = "allow_changed_code=true"
) -> None:
    if changes and not allowed:
        raise UserError(f"The code changed: {changes[0]}.\nRestore it, or go on all the same with {override}")


def with_changes(record: Mapping[str, Any], changes: Sequence[str]) -> dict[str, Any]:
    """Return run.json with the changes that the user has allowed."""
    listed = [*dict.fromkeys([*record.get("changed_code", []), *changes])]
    return {**record, "changed_code": listed} if listed else dict(record)


def changes_to_model(trained: TrainedRun, folder: Path) -> list[str]:
    """Say how a model that was opened from `folder` differs from the one that was saved, if it does."""
    if trained.outputs:
        outputs = probe(trained.model, trained.info)
        if same_outputs(outputs, trained.outputs):
            return []
        if same_outputs(outputs, probe(trained.model, trained.info, seed=1)):
            return [f"the model of {folder} gives other outputs than when it was saved"]
    # The checkpoint holds no outputs, or the model draws random numbers, so only its code can tell.
    recorded = RunFolder(folder).record.get("parts", []) if is_run(folder) else []
    return _edited_components(
        [each for each in recorded if each["kind"] in MODEL_KINDS],
        asdict(trained.config),
        folder,
    )


def changes_to_work(run: RunFolder, config: Mapping[str, Any]) -> list[str]:
    """Say how the code behind `config` differs from that of a run that it would continue or join."""
    recorded = run.record.get("parts", [])
    if not run.finished:  # Its attack and its scores are still to come.
        adversary = ("attack", config.get("adversarial", {}).get("name"))
        later = ("attack", "score", "metric")
        recorded = [
            each
            for each in recorded
            if each["kind"] not in later or (each["kind"], each["name"]) == adversary
        ]
    changes = _edited_components(recorded, config, run.path)
    if changes or not (run.record.get("probed") and (run.path / CHECKPOINT).is_file()):
        return changes

    trained = open_trained_run(run.path)
    return changes_to_model(trained, run.path) or _changes_to_start(trained, run)


def _edited_components(recorded: Recorded, config: Mapping[str, Any], folder: Path) -> list[str]:
    """Describe each recorded component whose code differs from that of the loaded one.

    Where either lacks a digest of its code, that of its whole file decides. A data set is known by its
    images, so it is left out.
    """
    loaded = {(component["kind"], component["name"]): component for component in plugin_components(config)}
    changes = []
    for component in recorded:
        now = loaded.get((component["kind"], component["name"]), component)
        key = "code" if component.get("code") and now.get("code") else "digest"
        if component["kind"] != "dataset" and now[key] != component[key]:
            what = "the file that holds the" if key == "digest" else "the"
            changes.append(
                f"{what} {component['kind']} {component['name']} is not as it was when {folder} ran"
            )
    return changes


def _changes_to_start(trained: TrainedRun, run: RunFolder) -> list[str]:
    """Build a finished run's model again as it started, since a plugin may load weights from anywhere."""

    def starting_outputs() -> list[list[float]]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(trained.config.seed)
            return probe(build_model(trained.config, trained.info), trained.info)

    if not (run.finished and "starting_outputs" in run.record):
        return []
    outputs = starting_outputs()
    # Two builds differ if the plugin draws from a generator that hypexp does not seed.
    if same_outputs(outputs, run.record["starting_outputs"]) or not same_outputs(outputs, starting_outputs()):
        return []
    return [f"the model starts from other weights than it did in {run.path}"]
