"""What the prototype heads share."""

from pathlib import Path
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

from hypexp.checks import float64_on, require
from hypexp.console import log
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import Head
from hypexp.trees.embedding.chart import BALL
from hypexp.trees.embedding.prototypes import ball_distances, distortion, embed_tree
from hypexp.trees.embedding.saved import read_embed_run
from hypexp.trees.matching import find_classes
from hypexp.trees.taxonomy import Taxonomy

EmbedRunPath = Annotated[
    Path | None,
    "The folder of a `hypexp embed` run whose points become the classes' prototypes. null embeds the "
    "taxonomy when the job starts.",
]


class PrototypeHead(Head):
    """Holds a fixed point for each node of the tree, which the checkpoint keeps. It has no parameters."""

    nodes: Tensor  # (nodes, in_features); with a curvature, tangent vectors
    leaves: Tensor  # (classes,): each class's node
    distortion: Tensor

    def __init__(self, in_features: int, taxonomy: Taxonomy, c: Curvature | None = None) -> None:
        super().__init__(in_features, len(taxonomy.leaves), c)
        self.register_buffer("nodes", torch.zeros(len(taxonomy.nodes), in_features))
        self.register_buffer("leaves", torch.tensor(taxonomy.leaves))
        self.register_buffer("distortion", torch.zeros(()))

    def embedding(self, features: Tensor) -> Tensor:
        float64_on(features.device.type, "A prototype head")
        return super().embedding(features)

    @property
    def prototypes(self) -> Tensor:
        """The classes' points, as (classes, in_features) in float64."""
        return self.nodes[self.leaves].double()

    def results(self) -> dict[str, float]:
        return {"model/distortion": float(self.distortion)}

    def place(self, taxonomy: Taxonomy, embed_run: Path | None) -> None:
        """Embed the tree, or take the points of a `hypexp embed` run."""
        c = None if self.curvature is None else self.curvature().item()
        if embed_run:
            nodes, placed = self._take(taxonomy, embed_run, c)
        else:
            nodes, placed = embed_tree(taxonomy, self.in_features, c), list(taxonomy.nodes.values())
        points = nodes[placed] if c is None else BALL.expmap0(nodes[placed] * c**0.5)
        edges = torch.from_numpy(taxonomy.distances)[placed][:, placed]
        self.fill(nodes, distortion(points, edges, torch.cdist if c is None else ball_distances))

    def fill(self, nodes: Tensor, distortion: float) -> None:
        self.nodes.copy_(nodes)
        self.distortion.fill_(distortion)
        log(f"The prototypes lie in {self.in_features} dimensions, with a distortion of {distortion:.3f}.")

    def _take(self, taxonomy: Taxonomy, path: Path, c: float | None) -> tuple[Tensor, list[int]]:
        """Return all the nodes' points, and which of them the run has placed: at least the classes."""
        names, vectors, curved = read_embed_run(path)
        kind, model = ("curved", "prototype_hnn") if curved else ("flat", "prototype_euclidean")
        require(curved == (c is not None), f"The points of {path} are {kind}. Pass model={model}.")
        dim = vectors.shape[1]
        require(dim <= self.in_features, f"{path} has {dim} dimensions. Pass model.embedding_dim={dim}.")
        # More dimensions change no distance, and another c changes all by one factor.
        vectors = F.pad(vectors, (0, self.in_features - dim)) / (c or 1) ** 0.5
        classes = [lineage[-1] for lineage in taxonomy.lineages]
        found = find_classes(classes, names, str(path), "Embed the links that the taxonomy has.")
        nodes = torch.from_numpy(taxonomy.with_inner_nodes(vectors[found].numpy()))
        places = {name: place for place, name in enumerate(names)}
        named = {
            node: places[lineage[-1]] for lineage, node in taxonomy.nodes.items() if lineage[-1] in places
        }
        named |= dict(zip(taxonomy.leaves.tolist(), found, strict=True))
        nodes[list(named)] = vectors[list(named.values())]
        return nodes, list(named)
