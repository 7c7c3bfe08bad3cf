"""Vision models in the format of Hugging Face's transformers, from the Hub or from a folder."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from torch import nn

from hypexp import register
from hypexp.models.backbones.transformers_models import load_model, settings_of_model

PREFIX = "hf/"
NAMES = re.compile(rf"{PREFIX}.+")
# Each job of a sweep would ask the Hub again. A folder is read anew, since it may have been edited.
_settings_on_the_hub = cache(settings_of_model)


def _preprocessing(name: str) -> dict[str, Any]:
    name = name.removeprefix(PREFIX)
    return settings_of_model(name) if Path(name).exists() else dict(_settings_on_the_hub(name))


@register.backbone("hf/NAME", "Hugging Face", matches=NAMES.fullmatch, preprocessing=_preprocessing)
def hugging_face_model(
    name: str,
    channels: int,
    size: int,
    fetch_weights: bool,
    pretrained: bool = True,
    token_pooling: Annotated[
        Literal["first", "mean"],
        "What an hf/ backbone without a pooled vector returns: its first token, or the mean of all. "
        "Pretrained weights without a class token get mean.",
    ] = "first",
    bgr: Annotated[
        bool,
        "Whether an hf/ backbone takes its channels as blue, green, red. Its image processor decides this, "
        "and you always give RGB images.",
    ] = False,
) -> nn.Module:
    name = name.removeprefix(PREFIX)
    return load_model(name, channels, size, pretrained and fetch_weights, token_pooling, bgr)
