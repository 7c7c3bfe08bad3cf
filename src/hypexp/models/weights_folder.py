"""Digests of a model's weights, in memory or in one of the user's folders."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hypexp.config.identity import digest_of
from hypexp.config.train import TrainConfig
from hypexp.data.readers.contents import content_hashes
from hypexp.data.readers.file_source import cache_for

_SUFFIXES = (".safetensors", ".bin", ".json")


def digest_of_weights(state: Mapping[str, Tensor]) -> str:
    # As bytes, because NumPy has no bfloat16.
    arrays = (tensor.detach().cpu().contiguous().view(-1).view(torch.uint8) for tensor in state.values())
    return digest_of(*state, *(array.numpy() for array in arrays))[:10]


def digest_of_weights_folder(config: TrainConfig) -> str:
    """Digest the weights and configs of a backbone hf/FOLDER. Return "" for any other backbone."""
    library, _, name = str(config.backbone).partition("/")
    folder = Path(name)
    if library != "hf" or not folder.is_dir():
        return ""
    names = sorted(os.fsencode(path.name) for path in folder.iterdir() if path.suffix in _SUFFIXES)
    hashes = content_hashes(folder, np.array(names, np.bytes_), cache_for(folder, Path(config.data_dir)))
    return digest_of(hashes)[:10]
