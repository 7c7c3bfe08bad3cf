from torch import Tensor

from hypexp import register
from hypexp.geometry.elementary import MIN_NORM, floored_norm
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import Head
from hypexp.trees.embedding.prototypes import MAX_THETA
from hypexp.trees.heads.prototypes import EmbedRunPath, PrototypeHead
from hypexp.trees.taxonomy import Taxonomy


@register.head(
    "prototype_hnn", "hyperbolic prototypes", recipe={"model.embedding_dim": 64, "model.temperature": 0.5}
)
def prototype_hnn(
    in_features: int,
    taxonomy: Taxonomy,
    curvature: Curvature,
    restoring: bool,
    embed_run: EmbedRunPath = None,
) -> Head:
    head = HyperbolicPrototypes(in_features, taxonomy, curvature)
    if not restoring:
        head.place(taxonomy, embed_run)
    return head


class HyperbolicPrototypes(PrototypeHead):
    """Logits are minus the distances δ/√c from exp₀(features) to the classes' points on the ball.

    With θ and φ for √c times the two distances from the origin, and t for the cosine between the points,
    sinh²(δ/2) = sinh²((θ − φ)/2) + sinh θ·sinh φ·(1 − t)/2.
    """

    curvature: Curvature
    max_theta = MAX_THETA

    def forward(self, features: Tensor) -> Tensor:
        embedding = self.embedding(features)
        # Far out, siblings differ in the last digits of t.
        tangents, prototypes = embedding.double(), self.prototypes
        norms, radii, s = floored_norm(tangents), floored_norm(prototypes), self.curvature().sqrt()
        versine = (1 - (tangents / norms) @ (prototypes / radii).T).clamp_min(0)
        theta, phi = 2 * s * norms, 2 * s * radii.T
        square = ((theta - phi) / 2).sinh().square() + theta.sinh() * phi.sinh() * versine / 2
        # The floor gives δ = 0 a gradient of 0.
        return (-2 / s * square.clamp_min(MIN_NORM**2).sqrt().asinh()).to(embedding.dtype)
