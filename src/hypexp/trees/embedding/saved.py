"""The points that a `hypexp embed` run saved."""

from pathlib import Path
from typing import NamedTuple
from zipfile import is_zipfile

import numpy as np
import torch
from torch import Tensor

from hypexp.checks import require
from hypexp.config.identity import digest_of
from hypexp.geometry import Lorentz, PoincareBall
from hypexp.runs.folder import RunFolder
from hypexp.trees.embedding.export import ARRAYS_FILE


class EmbedRun(NamedTuple):
    names: list[str]
    vectors: Tensor  # (nodes, dim): points of flat space or, if curved, tangent vectors of the ball at c = 1
    curved: bool

    def digest(self) -> str:
        return digest_of(*self.names, self.vectors.numpy(), str(self.curved))[:10]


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
