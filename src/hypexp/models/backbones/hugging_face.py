"""Vision models in the format of Hugging Face's transformers, from the Hub or from a folder."""

import re
from typing import Any, Literal

from torch import nn

from hypexp import register

PREFIX = "hf/"
NAMES = re.compile(rf"{PREFIX}.+")


def _preprocessing(name: str) -> dict[str, Any]:
    # Imported here, since every command runs this file's declarations and most need no torch.
    from hypexp.models.backbones.transformers_models import settings_of_model

    return settings_of_model(name.removeprefix(PREFIX))


@register.backbone("hf/NAME", "Hugging Face", matches=NAMES.fullmatch, preprocessing=_preprocessing)
def hugging_face_model(
    name: str,
    channels: int,
    size: int,
    fetch_weights: bool,
    pretrained: bool = True,
    token_pooling: Literal["first", "mean"] = "first",
    bgr: bool = False,
) -> nn.Module:
    from hypexp.models.backbones.transformers_models import load_model

    name = name.removeprefix(PREFIX)
    return load_model(name, channels, size, pretrained and fetch_weights, token_pooling, bgr)
