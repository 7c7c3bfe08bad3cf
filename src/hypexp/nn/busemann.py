"""Heads whose classes are points of the boundary at infinity, scored by the Busemann function."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypexp import checks
from hypexp.geometry.elementary import at_least_float32, floored_norm
from hypexp.kernels.head.plain import with_riemannian_gradient
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import Head

# The length of the ball's tangent vector that reaches as far as a unit vector of each manifold.
TANGENT_SCALES = {"poincare": 1.0, "lorentz": 0.5}


def busemann(tangents: Tensor, directions: Tensor, c: Tensor) -> Tensor:
    """Return the Busemann function (…, classes) of tangent vectors v (…, n) and directions u (classes, n).

    B = log(e^−θ + sinh θ·(1 − ⟨v̂, û⟩))/√c. Pass float64: near u, e^2θ magnifies the cosine's rounding.
    """
    s, norm = c.sqrt(), floored_norm(tangents)
    theta = 2 * s * norm
    # ‖v‖·(1 − cosine), which has a gradient at v = 0.
    gap = (norm - tangents @ (directions / floored_norm(directions)).T).clamp_min(0)
    return ((-theta).exp() + theta.sinh() / norm * gap).log() / s


class BusemannHead(Head):
    """Chen, Schölkopf and Sebe's head: logit k is `bias[k]` − exp(`log_scale[k]`)·B(`direction[k]`).

    `manifold` is "poincare", or "lorentz", where features reach half as far. `riemannian_gradient` scales
    the features' gradient by (1 − c‖x‖²)²/4, in training mode only.
    """

    reference_only = True
    curvature: Curvature

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        c: float | Curvature = 1.0,
        clip_radius: float | None = None,
        riemannian_gradient: bool = False,
        manifold: str = "poincare",
    ) -> None:
        super().__init__(in_features, num_classes, c, clip_radius)
        checks.one_of("manifold", manifold, tuple(TANGENT_SCALES))
        self.riemannian_gradient, self.tangent_scale = riemannian_gradient, TANGENT_SCALES[manifold]
        directions = torch.randn(num_classes, in_features) * in_features**-0.5
        self.direction = nn.Parameter(directions)
        self.log_scale = nn.Parameter(directions.norm(dim=1).log())
        self.bias = nn.Parameter(torch.zeros(num_classes))

    def forward(self, features: Tensor) -> Tensor:
        checks.float64_on(features.device.type, "BusemannHead")
        c, exact = self.curvature().double(), features.double()
        if self.riemannian_gradient and self.training:
            exact = with_riemannian_gradient(exact, 2 * c.sqrt() * floored_norm(self.embedding(exact)))
        values = busemann(self.embedding(exact), self.direction.double(), c)
        return (self.bias - self.log_scale.exp() * values).to(at_least_float32(features).dtype)


class IdealPrototypeHead(Head):
    """Ghadimi Atigh, Keller-Ressel and Mettes's head: logit k is −B(`prototypes[k]`), which are fixed."""

    reference_only = True
    scale = 1.0  # multiplies the logits
    curvature: Curvature
    prototypes: Tensor

    def __init__(
        self, prototypes: Tensor, c: float | Curvature = 1.0, clip_radius: float | None = None
    ) -> None:
        super().__init__(prototypes.shape[1], prototypes.shape[0], c, clip_radius)
        self.register_buffer("prototypes", F.normalize(prototypes))

    def forward(self, features: Tensor) -> Tensor:
        checks.float64_on(features.device.type, "IdealPrototypeHead")
        values = busemann(
            self.embedding(features.double()), self.prototypes.double(), self.curvature().double()
        )
        return (-self.scale * values).to(at_least_float32(features).dtype)
