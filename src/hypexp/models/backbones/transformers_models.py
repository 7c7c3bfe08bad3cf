"""Loads a vision model of transformers as a network from images to vectors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hypexp.checks import require
from hypexp.config.pretrained import UnknownPreprocessing
from hypexp.errors import UserError
from hypexp.models.backbones.probing import settings_like

CLASS_TOKEN = re.compile(r"(cls|class)_(token|embed)")


class Pooled(nn.Module):
    """Images → the model's own pooled vector or, where it has none, its first token or the mean of all."""

    def __init__(self, model: Any, token_pooling: str = "first", bgr: bool = False) -> None:
        super().__init__()
        model = getattr(model, "vision_model", model)  # CLIP's and SigLIP's image half
        # A dense pooler is left over from BERT: image classifiers do not train it, or even save it.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        self.model, self.token_pooling, self.bgr = model, token_pooling, bgr

    def forward(self, images: Tensor) -> Tensor:
        inputs = {"pixel_values": images.flip(1) if self.bgr else images}
        if self.model.config.model_type == "vit_mae":
            # It shuffles the patches even if it masks none, unless it is told their order.
            order = torch.arange(self.model.embeddings.patch_embeddings.num_patches, device=images.device)
            inputs["noise"] = order.float().expand(images.shape[0], -1)
        outputs = self.model(**inputs)
        pooled = getattr(outputs, "pooler_output", None)
        if pooled is not None:
            return pooled.flatten(1)
        hidden = outputs.last_hidden_state  # (batch, tokens, dim), or (batch, dim, height, width)
        if hidden.dim() == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self.token_pooling == "first" else hidden.mean(1)


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    import transformers

    # It would list the classifier's weights that go unused. Missing ones are refused below.
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield transformers
    except UserError:
        raise
    except (ImportError, OSError, ValueError) as error:
        raise UserError(
            f"transformers could not load {name}: {str(error).strip().splitlines()[0]}\n"
            "Check the connection and the name: hf/OWNER/NAME for an image model on the Hub, or hf//PATH."
        ) from error
    finally:
        logging.set_verbosity(verbosity)


def _config(transformers: Any, name: str) -> Any:
    """Return the model's config, without what would mask patches or fetch kernels from the Hub."""
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    # Checked first, since quantisers and some text models fetch kernels while they are built.
    kind = transformers.MODEL_MAPPING.get(type(config), None)
    takes_pixels = getattr(kind, "main_input_name", None) == "pixel_values"
    require(takes_pixels or hasattr(config, "vision_config"), f"{name} is not a model of images.")
    require(
        not any(getattr(each, "quantization_config", None) for each in (config, config.get_text_config())),
        f"{name} is quantised, and hypexp needs plain weights. Choose the model that it was made from.",
    )
    # A config.json may name a repository of kernels for these. None is transformers' own default.
    config._attn_implementation = config._experts_implementation = None
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    return config


def _first_token_is_a_patch(model: Any) -> bool:
    """Tell whether a model without a pooler lacks a class token that its classifier has read."""
    if getattr(model, "pooler", None) is not None:
        return False
    has_class_token = any(CLASS_TOKEN.search(name) for name, _ in model.named_parameters())
    return not has_class_token or getattr(model.config, "use_mean_pooling", False)


def settings_of_model(name: str) -> dict[str, Any]:
    """Return the settings that agree with the model's image processor, and the pooling that suits it."""
    with _loading(name) as transformers:
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(_config(transformers, name), trust_remote_code=False)
        model = Pooled(model).model
        pooling = {"model.token_pooling": "mean"} if _first_token_is_a_patch(model) else {}
        channels = 1 if getattr(model.config, "num_channels", 3) == 1 else 3
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            size = getattr(model.config, "image_size", None)
            known = pooling | {"channels": channels}
            raise UnknownPreprocessing("is missing, or could not be loaded", known, size) from error
        stated = np.hstack([getattr(processor, key, None) or [] for key in ("image_mean", "image_std")])
        try:
            return pooling | settings_like(
                lambda picture: processor(picture).get("pixel_values", [[]])[0], channels, stated.tolist()
            )
        except UnknownPreprocessing as unknown:
            unknown.known |= pooling
            raise


def fetch_model(name: str) -> None:
    """Download a model's config and weights, unless the Hub's cache has them."""
    with _loading(name) as transformers:
        for file in ("config.json", "model.safetensors"):
            transformers.utils.cached_file(name, file)


def load_model(
    name: str, channels: int, size: int, fetch_weights: bool, token_pooling: str, bgr: bool
) -> nn.Module:
    missing = []
    options = {"trust_remote_code": False, "dtype": torch.float32}
    with _loading(name) as transformers:
        config = _config(transformers, name)
        if fetch_weights:
            model, loaded = transformers.AutoModel.from_pretrained(
                name, config=config, use_kernels=False, output_loading_info=True, **options
            )
            missing = loaded["missing_keys"]
        else:
            model = transformers.AutoModel.from_config(config, **options)
    network = Pooled(model, token_pooling, bgr)
    require(network.model.main_input_name == "pixel_values", f"{name} is not a model of images.")
    # A pooler's layer norm starts as a plain normalisation, so nothing random stands in for it.
    absent = sorted(key for key in {*missing} & {*model.state_dict()} if "pooler.layernorm." not in key)
    require(not absent, f"{name} lacks {len(absent)} of its weights, such as {''.join(absent[:1])}.")
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, channels, size, size))
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        own_size = getattr(network.model.config, "image_size", 224)
        own_channels = getattr(network.model.config, "num_channels", 3)
        require(
            isinstance(error, ValueError | RuntimeError)
            and isinstance(own_size, int)
            and (size, channels) != (own_size, own_channels),
            f"{name} does not map a square image to one vector: {str(error).strip().splitlines()[0]}\n"
            "Choose a model for image classification, or wrap this one in a plugin.",
        )
        raise UserError(
            f"{name} cannot take {size}-pixel images with dataset.channels={channels}. "
            f"Add dataset.size={own_size} dataset.channels={own_channels}."
        ) from error
    return network.train()
