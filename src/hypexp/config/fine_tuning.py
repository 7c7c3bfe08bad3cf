"""The settings that a job takes from the run that `init=` names, so that nothing is restated."""

import shlex
from collections.abc import Collection
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from hypexp.checks import require
from hypexp.config.data import PREPROCESSING, for_channels
from hypexp.config.plain import flatten
from hypexp.config.train import TrainConfig
from hypexp.config.unused import unused_settings

# Under `model.`, these say how a model is trained and not what it is.
_OF_TRAINING = ("freeze", "norm_penalty", "lr_factor")
# What `model=` decides, where it is given.
_OF_THE_HEAD = tuple(
    f"model.{key}" for key in ("name", "network", "head", "clip", "riemannian_gradient", "temperature")
)
# A data set's recipe suits airbench, and a backbone under a head. Other networks keep their optimiser.
_OPTIMIZER = (
    "optimizer", "lr", "momentum", "nesterov", "weight_decay", "refresh_batches", "model.bias_lr_factor",
    "muon_lr_factor",
)  # fmt: skip


def with_settings_of(run: TrainConfig, composed: dict[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """Return the composed config with the run's model and preprocessing, except for what was typed."""
    data = [f"dataset={run.dataset.name}"]
    if run.dataset.path:
        data.append(f"dataset.path={run.dataset.path}")
    require(
        run.dataset.name == composed["dataset"]["name"] or not {"dataset", "experiment"}.isdisjoint(typed),
        f"init= takes the run's weights, and not its data. Say what to train on, such as {shlex.join(data)}",
    )
    theirs = flatten(asdict(run))
    keys = {key for key in theirs if key.startswith("model.") and not key.endswith(_OF_TRAINING)}
    keys |= {"backbone", "c", "r", *(f"dataset.{key}" for key in PREPROCESSING)}
    if "model" in typed:
        keys -= {*_OF_THE_HEAD, *unused_settings(theirs)}
    elif run.model.network not in (composed["model"]["network"], "poincare_airbench"):
        keys |= {*_OPTIMIZER}
    if "dataset.channels" in typed:
        for key in ("dataset.mean", "dataset.std"):
            theirs[key] = for_channels(theirs[key], composed["dataset"]["channels"] or 1)
    merged = deepcopy(composed)
    for key in sorted(keys - {*typed}):
        section, _, name = key.rpartition(".")
        target = merged[section] if section else merged
        target[name] = theirs[key]
    require(
        merged["model"]["network"] == run.model.network,
        f"The weights of {composed['init']} ({run.model.name}) do not fit {merged['model']['name']}, which "
        f"is another network. Choose a model of its kind, such as {run.model.name}, or leave init out.",
    )
    require(
        run.backbone in (None, merged["backbone"]),
        f"The weights of {composed['init']} are those of {run.backbone}. Leave out backbone, or init.",
    )
    return merged
