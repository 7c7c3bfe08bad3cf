"""The settings that a job takes from its backbone's pretrained weights."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from hypexp import registry
from hypexp.config.data import PREPROCESSING
from hypexp.config.plain import flatten
from hypexp.config.train import TrainConfig
from hypexp.errors import UserError

_USUAL_SIZE = 224
_USUAL_NORMALISATION = {"mean": "[0.5]", "std": "[0.5]"}


class UnknownPreprocessing(UserError):
    """No settings prepare a picture as the weights' own code does. `known` holds those that were found."""

    def __init__(self, cause: str, known: Mapping[str, Any], size: object = None) -> None:
        super().__init__(cause)
        self.known, self.size = dict(known), size if isinstance(size, int) else _USUAL_SIZE


def settings_of_weights(config: TrainConfig, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the backbone's weights expect, by dotted key. `given` is the flat config as composed."""
    if config.backbone is None:
        return {}
    component = registry.get("backbone", config.backbone)
    if not component.traits["preprocessing"] or (
        component.takes("pretrained") and not config.model.pretrained
    ):
        return {}
    try:
        found = component.traits["preprocessing"](config.backbone)
    except UnknownPreprocessing as unknown:
        found = unknown.known
        examples = {"size": unknown.size, "resize": "crop", "crop_fraction": 1} | _USUAL_NORMALISATION
        needed = [key for key in examples if key not in found and given[f"dataset.{key}"] is None]
        if needed:
            remedy = shlex.join(f"dataset.{key}={examples[key]}" for key in needed)
            raise UserError(
                f"hypexp cannot prepare images as {config.backbone} expects: its image processor {unknown}.\n"
                f"To choose the input yourself, which may cost accuracy, add {remedy}"
            ) from unknown
    return {key if "." in key else f"dataset.{key}": value for key, value in found.items()}


def describe_input(config: TrainConfig, expected: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    """Say what the model is fed, and where the user's settings depart from what the weights expect."""
    used, dataset = flatten(asdict(config)), config.dataset
    order = ", in BGR order" if used.get("model.bgr") else ""
    line = f"Input: {dataset.describe_images()}{order}. This comes from the weights of {config.backbone}"
    keys = dict.fromkeys([*(f"dataset.{key}" for key in PREPROCESSING), *expected])
    departures = [
        f"{key} in place of their {expected[key]}" if key in expected else key
        for key in keys
        if (key in expected or given[key] is not None) and used[key] != expected.get(key)
    ]
    return f"{line}, with your {', '.join(departures)}." if departures else f"{line}."
