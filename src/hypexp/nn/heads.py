"""Classifier heads, which clip the features and turn them into logits."""

import math

import torch
from torch import Tensor, nn

from hypexp import checks
from hypexp.geometry.elementary import at_least_float32, floored_norm
from hypexp.geometry.metric import BallMetric, FlatMetric, Metric
from hypexp.kernels.head.operation import hyperbolic_logits
from hypexp.kernels.head.plain import MAX_THETA
from hypexp.nn.curvature import Curvature, as_curvature

# By about this much a trained linear head's logit leads the next one, on an image that it is sure of.
CONFIDENT_MARGIN = 8.0


class Head(nn.Module):
    """What every head offers. A Euclidean head has no curvature, and so no boundary."""

    # The boundary, as √c times its distance from the origin.
    max_theta: float = MAX_THETA
    # The length of the ball's tangent vector that a feature vector of length 1 stands for.
    tangent_scale = 1.0

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        c: float | Curvature | None = None,
        clip_radius: float | None = None,
    ) -> None:
        super().__init__()
        checks.at_least("in_features", in_features, 1)
        checks.at_least("num_classes", num_classes, 1)
        if clip_radius is not None:
            checks.positive("clip_radius", clip_radius)
        self.in_features = in_features
        self.num_classes = num_classes
        self.clip_radius = clip_radius
        self.curvature = None if c is None else as_curvature(c)

    def embedding(self, features: Tensor) -> Tensor:
        """The ball's tangent vector that the head classifies: after the clip and the boundary's cap."""
        features = at_least_float32(features)
        if self.clip_radius is None and self.curvature is None:
            return features
        norm = floored_norm(features)
        length = self._clipped_length(norm)
        if self.curvature is not None:
            length = torch.minimum(length, self._boundary_length(self.curvature))
        return features * (length / norm)

    def metric(self) -> Metric:
        """Return the model's own distance between embeddings."""
        return FlatMetric() if self.curvature is None else BallMetric(self.curvature())

    def saturation(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether each feature vector is clipped, and whether it then reaches the boundary."""
        norm = floored_norm(at_least_float32(features.detach())).squeeze(-1)
        clipped = norm > (math.inf if self.clip_radius is None else self.clip_radius)
        if self.curvature is None:
            return clipped, torch.zeros_like(clipped)
        return clipped, self._clipped_length(norm) > self._boundary_length(self.curvature)

    def _clipped_length(self, norm: Tensor) -> Tensor:
        return self.tangent_scale * (norm if self.clip_radius is None else norm.clamp_max(self.clip_radius))

    def _boundary_length(self, curvature: Curvature) -> Tensor:
        return self.max_theta / 2 * curvature().rsqrt()

    def _uniform_parameter(self, *shape: int) -> nn.Parameter:
        """Draw a parameter as `torch.nn.Linear` draws its own, so that all heads start alike."""
        bound = self.in_features**-0.5
        return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, num_classes={self.num_classes}, clip_radius={self.clip_radius}"
        )


class LinearHead(Head):
    """A linear layer behind the clip."""

    def __init__(self, in_features: int, num_classes: int, clip_radius: float | None = None) -> None:
        super().__init__(in_features, num_classes, None, clip_radius)
        self.weight = self._uniform_parameter(num_classes, in_features)
        self.bias = self._uniform_parameter(num_classes)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            weight, bias = at_least_float32(self.weight), at_least_float32(self.bias)
            return nn.functional.linear(self.embedding(features), weight, bias)


class SphericalHead(LinearHead):
    """A linear layer on features of length 1. Its logits start as large as `FlatHead`'s at a clip of 1."""

    def embedding(self, features: Tensor) -> Tensor:
        features = at_least_float32(features)
        return features / floored_norm(features)

    def forward(self, features: Tensor) -> Tensor:
        return 4 * super().forward(features)


class FlatHead(Head):
    """Ganea's head in the limit c → 0: logit k is 4⟨features − `point[k]`, `weight[k]`⟩.

    It has that head's parameters, starting values and scale, so the two differ in curvature alone.
    """

    def __init__(self, in_features: int, num_classes: int, clip_radius: float | None = None) -> None:
        super().__init__(in_features, num_classes, None, clip_radius)
        self.weight = self._uniform_parameter(num_classes, in_features)
        self.point = self._uniform_parameter(num_classes, in_features)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            weight, point = at_least_float32(self.weight), at_least_float32(self.point)
            return 4 * nn.functional.linear(self.embedding(features), weight, -(point * weight).sum(1))


class ModuleHead(Head):
    """Any module from features to logits, behind the clip. With a curvature, it gets tangent vectors."""

    def __init__(self, module: nn.Module, in_features: int, num_classes: int, c: Curvature | None) -> None:
        super().__init__(in_features, num_classes, c)
        self.module = module

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.module(self.embedding(features))


class _HyperplaneHead(Head):
    """Logits are 2‖weight‖ times the signed distance from exp₀(features) to each class's hyperplane."""

    curvature: Curvature

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        c: float | Curvature = 1.0,
        clip_radius: float | None = None,
        riemannian_gradient: bool = False,
    ) -> None:
        super().__init__(in_features, num_classes, c, clip_radius)
        self.riemannian_gradient = riemannian_gradient
        self.weight = self._uniform_parameter(num_classes, in_features)
        self._add_position()

    def _add_position(self) -> None:
        raise NotImplementedError

    def _logits(self, features: Tensor, position: Tensor, c: Tensor) -> Tensor:
        riemannian = self.riemannian_gradient and self.training
        return hyperbolic_logits(features, self.weight, position, c, self.clip_radius, riemannian)


class GaneaHead(_HyperplaneHead):
    """Ganea et al.'s head, which the clipped paper uses: class k's hyperplane holds exp₀(`point[k]`).

    `riemannian_gradient` scales the features' gradient by (1 − c‖x‖²)²/4, in training mode only.
    """

    def _add_position(self) -> None:
        self.point = self._uniform_parameter(self.num_classes, self.in_features)

    def forward(self, features: Tensor) -> Tensor:
        return self._logits(features, self.point, self.curvature())

    @torch.no_grad()
    def limit_points(self, max_theta: float = 1.0) -> None:
        """Draw the points back to within `max_theta`/√c of the origin. Call it after each optimiser step.

        The gradient grows exponentially with that distance, so a point that strays runs on to the boundary.
        """
        theta = 2 * self.curvature().sqrt() * floored_norm(self.point)
        self.point.mul_((max_theta / theta).clamp_max(1))


class HNNPPHead(_HyperplaneHead):
    """The head of Hyperbolic Neural Networks++: class k's hyperplane lies `bias[k]` along `weight[k]`.

    `riemannian_gradient` scales the features' gradient by (1 − c‖x‖²)²/4, in training mode only.
    """

    def _add_position(self) -> None:
        self.bias = nn.Parameter(torch.zeros(self.num_classes))

    def forward(self, features: Tensor) -> Tensor:
        return self._logits(features, self.bias, self.curvature())


class LorentzHead(HNNPPHead):
    """Logits are ‖weight‖ times signed distances to hyperplanes of the hyperboloid.

    This is the HNN++ head in other coordinates. A tangent vector of the hyperboloid reaches half as far as
    the same vector of the ball, which is the same as quartering c and the logits.
    """

    tangent_scale = 0.5

    def forward(self, features: Tensor) -> Tensor:
        return self._logits(features, self.bias, self.curvature() / 4) / 4
