"""The heads of `hypexp.nn`, as components."""

from functools import partial
from typing import Annotated

from hypexp import register
from hypexp.checks import NotNegative, Positive
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import FlatHead, GaneaHead, Head, HNNPPHead, LinearHead, LorentzHead, SphericalHead

# A step of a class's point moves its logit far more than a step of a bias does: under Adam, because every
# coordinate moves by the rate, and under SGD, because the logit is the point times the class's weight.
POINT_LR_FACTOR = 0.05
PointLrFactor = Annotated[
    Positive,
    "The factor on lr for the classes' points in the heads ganea and flat. A step of a point moves a logit "
    "far more than a step of a bias does. Under SGD, a clip radius r below 1 multiplies it by r².",
]


@register.head("linear", "linear")
def linear(in_features: int, num_classes: int) -> Head:
    return LinearHead(in_features, num_classes)


@register.head("spherical", "spherical")
def spherical(in_features: int, num_classes: int) -> Head:
    return SphericalHead(in_features, num_classes)


@register.head("flat", "Ganea's without curvature")
def flat(in_features: int, num_classes: int, point_lr_factor: PointLrFactor = POINT_LR_FACTOR) -> Head:
    head = FlatHead(in_features, num_classes)
    vars(head)["lr_factors"] = {"point": point_lr_factor}
    return head


@register.head("ganea", "Ganea's")
def ganea(
    in_features: int,
    num_classes: int,
    curvature: Curvature,
    riemannian_gradient: bool,
    point_lr_factor: PointLrFactor = POINT_LR_FACTOR,
    point_limit: Annotated[
        NotNegative,
        "After each step, the classes' points in Ganea's head are drawn back to within this distance of the "
        "origin, times 1/√c, so that they cannot run away to the boundary. 0 leaves them free, and then they "
        "do not shrink with a small r either.",
    ] = 1.0,
) -> Head:
    head = GaneaHead(in_features, num_classes, curvature, riemannian_gradient=riemannian_gradient)
    vars(head)["lr_factors"] = {"point": point_lr_factor}
    if point_limit:
        vars(head)["after_step"] = partial(head.limit_points, point_limit)
    return head


def fit_points_to_clip(head: Head) -> None:
    """Shrink the classes' points, and their steps under SGD, along with a clip radius below 1.

    The head then trains as it would at a radius of 1 on a flatter ball. Otherwise the points lie far outside
    the features, and steps of SGD, which unlike Adam's grow with the gradient, make the logits diverge.
    """
    factors, radius = vars(head).get("lr_factors", {}), head.clip_radius or 1
    if "point" in factors and radius < 1:
        head.get_parameter("point").data *= radius
        factors["point"] *= radius**2


@register.head("hnnpp", "HNN++")
def hnnpp(in_features: int, num_classes: int, curvature: Curvature, riemannian_gradient: bool) -> Head:
    return HNNPPHead(in_features, num_classes, curvature, riemannian_gradient=riemannian_gradient)


@register.head("lorentz", "Lorentz")
def lorentz(in_features: int, num_classes: int, curvature: Curvature, riemannian_gradient: bool) -> Head:
    return LorentzHead(in_features, num_classes, curvature, riemannian_gradient=riemannian_gradient)
