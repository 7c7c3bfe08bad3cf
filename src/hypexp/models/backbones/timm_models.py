"""Any of timm's networks, pretrained or not."""

import re
from types import ModuleType
from typing import Any

import torch
from torch import nn

from hypexp import register
from hypexp.errors import UserError
from hypexp.models.backbones.probing import settings_like

PREFIX = "timm/"
# Plain names only: timm would take "hf-hub:…" in a config as an address.
NAMES = re.compile(rf"{PREFIX}\w[\w.-]*")


def _timm_with(name: str) -> ModuleType:
    try:
        import timm.data
    except ModuleNotFoundError as error:
        raise UserError("This backbone needs timm. Install it with: pip install timm") from error
    if not timm.is_model(name):
        raise UserError(f"timm has no model {name}. timm.list_pretrained() lists its names.")
    return timm


def _preprocessing(name: str) -> dict[str, Any]:
    """Return the settings that agree with timm's own transform for the named weights."""
    name = name.removeprefix(PREFIX)
    timm = _timm_with(name)
    tagged = timm.list_pretrained(f"{name.partition('.')[0]}.*")
    if not tagged or ("." in name and name not in tagged):
        remedy = f"Choose from: {', '.join(tagged)}." if tagged else "Add model.pretrained=false."
        raise UserError(f"timm has no weights named {name}. {remedy}")
    weights = timm.models.get_pretrained_cfg(name)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=weights.to_dict()))
    return settings_like(transform, weights.input_size[0], [*weights.mean, *weights.std])


@register.backbone(
    "timm/NAME", "timm", matches=NAMES.fullmatch, preprocessing=_preprocessing, channels_last=True
)
def timm_model(
    name: str, channels: int, size: int, fetch_weights: bool, pretrained: bool = True
) -> nn.Module:
    name = name.removeprefix(PREFIX)
    timm = _timm_with(name)
    try:
        network = timm.create_model(name, pretrained and fetch_weights, num_classes=0, in_chans=channels)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"timm could not load {name}: {str(error).splitlines()[0]}\n"
            "Check the name and the connection, or train from scratch with model.pretrained=false."
        ) from error
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, channels, size, size))
    except (AssertionError, RuntimeError) as error:
        own_size = network.pretrained_cfg["input_size"][-1]
        raise UserError(
            f"timm/{name} cannot take {size}-pixel images. Add dataset.size={own_size}."
        ) from error
    return network.train()
