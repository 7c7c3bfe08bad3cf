"""The vectors with their names, for numpy and for pandas."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hypexp.config.embed import EmbedConfig
from hypexp.files import atomic_write, write_text
from hypexp.geometry.hyperboloid import time_part

ARRAYS_FILE = "embedding.npz"
TABLE_FILE = "embedding.csv"


def save_vectors(folder: Path, names: list[str], points: Tensor, config: EmbedConfig) -> None:
    """`points` (dim × nodes) are at curvature -1. They are written at -c, a hyperboloid's time first."""
    if config.geometry == "lorentz":
        points = torch.vstack([time_part(points.T).T, points])
    vectors = points.T.contiguous().cpu().numpy() / config.unit
    with atomic_write(folder / ARRAYS_FILE) as file:
        np.savez_compressed(file, names=np.array(names), vectors=vectors)
    axes = [f"x{axis}" for axis in range(config.dim + 1)][-len(points) :]
    table = pd.DataFrame(vectors, index=pd.Index(names, name="name"), columns=axes)
    write_text(folder / TABLE_FILE, table.to_csv(quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"))
