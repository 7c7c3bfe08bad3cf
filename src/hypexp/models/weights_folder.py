"""Identifies a pretrained model that lies in one of the user's folders."""

import os
from pathlib import Path

import numpy as np

from hypexp.config.identity import digest_of
from hypexp.config.train import TrainConfig
from hypexp.data.contents import content_hashes
from hypexp.data.file_source import cache_for

_SUFFIXES = (".safetensors", ".bin", ".json")


def digest_of_weights_folder(config: TrainConfig) -> str:
    """Digest the weights and configs of a backbone hf/FOLDER. Return "" for any other backbone."""
    library, _, name = str(config.backbone).partition("/")
    folder = Path(name)
    if library != "hf" or not folder.is_dir():
        return ""
    names = sorted(os.fsencode(path.name) for path in folder.iterdir() if path.suffix in _SUFFIXES)
    hashes = content_hashes(folder, np.array(names, np.bytes_), cache_for(folder, Path(config.data_dir)))
    return digest_of(hashes)[:10]
