"""A trained classifier, as its checkpoint keeps it. The checkpoint alone is enough to rebuild it."""

from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from hypexp.config.plain import from_plain, from_saved
from hypexp.config.train import TrainConfig
from hypexp.config.unused import model_plugins, require_loaded
from hypexp.data.interface import DataInfo, History
from hypexp.errors import UserError
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.build import build_model
from hypexp.models.classifier import Classifier
from hypexp.models.probe import probe
from hypexp.models.weights_folder import digest_of_weights
from hypexp.runs.checkpoint import (
    has_checkpoint,
    load_backbone,
    load_checkpoint,
    save_backbone,
    save_checkpoint,
)
from hypexp.runs.folder import CHECKPOINT, RunFolder, model_folder

KIND = "classifier"


@dataclass(frozen=True)
class TrainedRun:
    config: TrainConfig
    info: DataInfo
    model: Classifier
    epoch: int
    progress: dict[str, Any]  # what training needs in order to go on
    outputs: list[list[float]] = field(default_factory=list)  # as `probe` gave them when it was saved
    history: History | None = None  # None if it is unknown

    @property
    def finished(self) -> bool:
        """Whether training has ended, after all its epochs or by stopping early."""
        return self.config.ends_after(self.epoch, self.progress.get("results", {}).get("epoch", self.epoch))


def is_probed(config: TrainConfig) -> bool:
    """Tell whether code outside hypexp builds the model: a plugin, or a library as in timm/NAME."""
    return "/" in (config.backbone or "") or bool(model_plugins(asdict(config)))


def save_trained_run(folder: Path, run: TrainedRun, comparison: Path | None = None) -> None:
    """Write the checkpoint. A job of a `comparison` leaves a frozen backbone in that one's folder."""
    outputs = probe(run.model, run.info) if is_probed(run.config) else []
    content: dict[str, Any] = {
        "config": asdict(run.config),
        "data": asdict(run.info),
        "model": run.model.state_dict(),
    }
    is_frozen = isinstance(run.model.backbone, Backbone) and run.model.backbone.freeze
    if comparison and is_frozen and not run.config.wandb.log_checkpoint:  # An upload must be whole.
        state = content["model"]
        shared = {key: state.pop(key) for key in list(state) if key.startswith("backbone.network.")}
        content["backbone"] = digest_of_weights(shared)
        save_backbone(comparison, content["backbone"], shared)
    content["history"] = run.history and [torch.tensor(hashes) for hashes in run.history]
    save_checkpoint(
        folder, KIND, content | {"epoch": run.epoch, "progress": run.progress, "outputs": outputs}
    )


def open_trained_run(run: str | PathLike[str]) -> TrainedRun:
    """Open a run, or a folder with only its checkpoint. The model is on the CPU, in eval mode."""
    folder = model_folder(run)
    content = load_checkpoint(folder if has_checkpoint(folder) else RunFolder(folder).path, KIND)
    try:
        config, info = from_saved(TrainConfig, content["config"]), from_plain(DataInfo, content["data"])
        require_loaded(content["config"], "backbone", "head", "network")
        with torch.random.fork_rng(devices=[]):
            model = build_model(config, info, restoring=True)
        if "backbone" in content:
            content["model"].update(load_backbone(folder, content["backbone"]))
        _load_weights(model, content["model"], config, folder)
        model.classes, model.image_format = info.classes, info.image_format
        epoch, progress, outputs = content["epoch"], content["progress"], content["outputs"]
        return TrainedRun(config, info, model.eval(), epoch, progress, outputs, history_in(content))
    except (KeyError, RuntimeError) as error:
        raise UserError(
            f"{folder / CHECKPOINT} does not hold the model that it describes. Copy the run again."
        ) from error


def history_in(checkpoint: dict[str, Any]) -> History | None:
    return History(*(hashes.numpy() for hashes in checkpoint["history"])) if checkpoint["history"] else None


def _load_weights(model: Classifier, state: dict[str, Any], config: TrainConfig, folder: Path) -> None:
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        if not is_probed(config):
            raise
        builders = " and ".join(model_plugins(asdict(config))) or config.backbone
        raise UserError(
            f"The code changed: the weights of {folder} do not fit the layers of {builders}.\n"
            "Restore the code that the run was trained with, or train anew."
        ) from error
