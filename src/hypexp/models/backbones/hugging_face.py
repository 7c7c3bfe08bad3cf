"""Vision models in the format of Hugging Face's transformers, from the Hub or from a folder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor, nn

from hypexp import register
from hypexp.errors import UserError
from hypexp.settings.checks import require

PREFIX = "hf/"
NAMES = re.compile(rf"{PREFIX}.+")
# ConvNeXt's and ResNet's processor crops below this size, and stretches from it up.
STRETCHED_FROM = 384


class Pooled(nn.Module):
    """Images → the model's own pooled vector or, where it has none, its first token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        # A dense pooler is left over from BERT: image classifiers do not train it, or even save it.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images)
        pooled = getattr(outputs, "pooler_output", None)
        if pooled is not None:
            return pooled.flatten(1)
        hidden = outputs.last_hidden_state  # (batch, tokens, dim), or (batch, dim, height, width)
        return hidden[:, 0] if hidden.dim() == 3 else hidden.mean((2, 3))


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    try:
        import transformers
    except ModuleNotFoundError as error:
        raise UserError(
            "This backbone needs transformers. Install it with: pip install transformers"
        ) from error
    # It would list the classifier's weights that go unused. Missing ones are refused below.
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield transformers
    except (OSError, ValueError) as error:
        raise UserError(
            f"transformers could not load {name}: {str(error).strip().splitlines()[0]}\n"
            "Check the connection and the name: hf/OWNER/NAME for an image model on the Hub, or hf//PATH."
        ) from error
    finally:
        logging.set_verbosity(verbosity)


def _preprocessing(name: str) -> dict[str, Any]:
    """The model's image processor, as `dataset.` settings."""
    name = name.removeprefix(PREFIX)
    with _loading(name) as transformers:
        steps = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
    sizes = steps.get("size") or {}
    size = side = sizes.get("shortest_edge") or sizes.get("height") or 0
    require(side > 0, f"The image processor of {name} names no size, so hypexp cannot follow it.")
    stretched = not sizes.get("shortest_edge")
    if steps.get("do_center_crop"):
        size = steps["crop_size"]["height"]
    elif steps.get("crop_pct"):
        stretched = size >= STRETCHED_FROM
        side = size if stretched else int(size / steps["crop_pct"])
    mean, std = (steps["image_mean"], steps["image_std"]) if steps.get("do_normalize") else ([0] * 3, [1] * 3)
    return {
        "size": size,
        "channels": len(mean),
        "mean": list(mean),
        "std": list(std),
        "crop_fraction": min(size / side, 1.0),
        "resize": "stretch" if stretched else "crop",
        "interpolation": Resampling(steps["resample"]).name.lower(),
    }


@register.backbone("hf/NAME", "Hugging Face", matches=NAMES.fullmatch, preprocessing=_preprocessing)
def hugging_face_model(
    name: str, channels: int, size: int, fetch_weights: bool, pretrained: bool = True
) -> nn.Module:
    name, missing = name.removeprefix(PREFIX), []
    options = {"trust_remote_code": False, "dtype": torch.float32}
    with _loading(name) as transformers:
        if pretrained and fetch_weights:
            model, loaded = transformers.AutoModel.from_pretrained(name, output_loading_info=True, **options)
            missing = loaded["missing_keys"]
        else:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            model = transformers.AutoModel.from_config(config, **options)
    network = Pooled(getattr(model, "vision_model", model))  # CLIP's and SigLIP's image half
    require(network.model.main_input_name == "pixel_values", f"{name} is not a model of images.")
    absent = sorted(set(missing) & set(model.state_dict()))
    require(not absent, f"{name} lacks {len(absent)} of its weights, such as {''.join(absent[:1])}.")
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, channels, size, size))
    except (ValueError, RuntimeError) as error:
        config = network.model.config
        own = f"dataset.size={getattr(config, 'image_size', 224)}"
        raise UserError(
            f"{name} cannot take {size}-pixel images with dataset.channels={channels}. "
            f"Add {own} dataset.channels={getattr(config, 'num_channels', 3)}."
        ) from error
    return network.train()
