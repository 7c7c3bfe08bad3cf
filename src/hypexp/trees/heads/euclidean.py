from torch import Tensor

from hypexp import register
from hypexp.geometry.elementary import MIN_NORM, dot
from hypexp.nn.heads import Head
from hypexp.trees.heads.prototypes import EmbedRunPath, PrototypeHead
from hypexp.trees.taxonomy import Taxonomy


@register.head(
    "prototype_euclidean", "flat prototypes", recipe={"model.embedding_dim": 64, "model.temperature": 0.5}
)
def prototype_euclidean(
    in_features: int, taxonomy: Taxonomy, restoring: bool, embed_run: EmbedRunPath = None
) -> Head:
    head = FlatPrototypes(in_features, taxonomy)
    if not restoring:
        head.place(taxonomy, embed_run)
    return head


class FlatPrototypes(PrototypeHead):
    """The control for curvature: the same embedding and logits, with Euclidean distances."""

    def forward(self, features: Tensor) -> Tensor:
        embedding = self.embedding(features)
        points, prototypes = embedding.double(), self.prototypes
        square = dot(points, points) - 2 * points @ prototypes.T + dot(prototypes, prototypes).T
        return -square.clamp_min(MIN_NORM**2).sqrt().to(embedding.dtype)
