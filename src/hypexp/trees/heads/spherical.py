import torch
import torch.nn.functional as F
from torch import Tensor

from hypexp import register
from hypexp.nn.heads import Head
from hypexp.trees.embedding.prototypes import LR, directions, distortion, fit
from hypexp.trees.heads.prototypes import PrototypeHead
from hypexp.trees.taxonomy import Taxonomy


@register.head(
    "prototype_spherical",
    "spherical prototypes",
    recipe={"model.embedding_dim": 64, "model.temperature": 0.1},
)
def prototype_spherical(in_features: int, taxonomy: Taxonomy, restoring: bool) -> Head:
    """Build Barz and Denzler's head, of unit vectors whose cosines are 1 − height/levels."""
    head = SphericalPrototypes(in_features, taxonomy)
    if restoring:
        return head
    cosines = 1 - torch.tensor(taxonomy.heights, dtype=torch.float64) / taxonomy.levels
    chords = (2 - 2 * cosines).sqrt()
    if in_features >= len(cosines):
        values, vectors = torch.linalg.eigh(cosines)
        points = F.pad(vectors * values.sqrt(), (0, in_features - len(cosines)))
    else:  # The leading eigenvectors alone would give siblings one point.
        start = directions(taxonomy, in_features)[taxonomy.leaves]
        points = F.normalize(fit(start, chords, LR / taxonomy.levels, F.normalize))
    nodes = torch.from_numpy(taxonomy.with_inner_nodes(points.numpy()))
    head.fill(nodes, distortion(points, chords, torch.cdist))
    return head


class SphericalPrototypes(PrototypeHead):
    """Logits are the cosines between the features and the classes' points."""

    def embedding(self, features: Tensor) -> Tensor:
        return F.normalize(super().embedding(features), dim=-1)

    def forward(self, features: Tensor) -> Tensor:
        embedding = self.embedding(features)
        return (embedding.double() @ self.prototypes.T).to(embedding.dtype)
