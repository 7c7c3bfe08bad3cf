"""Writes and reads the named points of a `hypexp embed` run."""

import csv
from pathlib import Path
from typing import NamedTuple
from zipfile import is_zipfile

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hypexp.checks import require
from hypexp.config.embed import EmbedConfig
from hypexp.config.identity import digest_of
from hypexp.files import atomic_write, write_text
from hypexp.geometry import Lorentz, PoincareBall
from hypexp.runs.folder import RunFolder
from hypexp.trees.embedding.chart import BALL

ARRAYS_FILE = "embedding.npz"
TABLE_FILE = "embedding.csv"


class EmbedRun(NamedTuple):
    names: list[str]
    vectors: Tensor  # (nodes, dim): points of flat space or, if curved, tangent vectors of the ball at c = 1
    curved: bool

    def digest(self) -> str:
        return digest_of(*self.names, self.vectors.numpy(), str(self.curved))[:10]


def save_vectors(folder: Path, names: list[str], points: Tensor, config: EmbedConfig) -> None:
    """Write the embedder's `points` (dim × nodes) at curvature −c, with a hyperboloid's time first."""
    rows, axes = points.T, [f"x{axis + 1}" for axis in range(config.dim)]
    if config.geometry == "lorentz":
        rows, axes = BALL.to_lorentz(rows), ["x0", *axes]
    vectors = rows.contiguous().cpu().numpy() / config.unit
    with atomic_write(folder / ARRAYS_FILE) as file:
        np.savez_compressed(file, names=np.array(names), vectors=vectors)
    table = pd.DataFrame(vectors, index=pd.Index(names, name="name"), columns=axes)
    write_text(folder / TABLE_FILE, table.to_csv(quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"))


def read_embed_run(path: Path) -> EmbedRun:
    run = RunFolder(path)
    require(
        is_zipfile(run.path / ARRAYS_FILE),
        f"{run.path} holds no whole {ARRAYS_FILE}. Point model.embed_run at a finished `hypexp embed` run.",
    )
    with np.load(run.path / ARRAYS_FILE) as saved:
        names, points = saved["names"].tolist(), torch.from_numpy(saved["vectors"])
    geometry, unit = run.config["geometry"], run.config["c"] ** 0.5
    if geometry == "euclidean":
        return EmbedRun(names, points, False)
    if geometry == "lorentz":
        return EmbedRun(names, Lorentz().logmap0(unit * points) / 2, True)
    return EmbedRun(names, PoincareBall().logmap0(unit * points), True)
