"""The heads of `hypexp.nn`, as parts."""

from typing import Annotated

import torch

from hypexp import register
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import GaneaHead, Head, HNNPPHead, LinearHead, LorentzHead
from hypexp.settings.checks import positive


@register.head("linear", "linear")
def linear(in_features: int, num_classes: int) -> Head:
    return LinearHead(in_features, num_classes)


@register.head("ganea", "Ganea's")
def ganea(
    in_features: int,
    num_classes: int,
    curvature: Curvature,
    riemannian_gradient: bool,
    point_lr_factor: Annotated[float, positive] = 1.0,
) -> Head:
    head = GaneaHead(in_features, num_classes, curvature, riemannian_gradient=riemannian_gradient)
    # Adam moves every coordinate by lr, so a class's point moves √in_features times as far as a bias does.
    vars(head)["lr_factors"] = {"point": point_lr_factor}
    return head


@torch.no_grad()
def advice_on(head: Head) -> str:
    """What a trained head shows to have gone wrong, if anything."""
    if not isinstance(head, GaneaHead):
        return ""
    stranded = int((2 * head.curvature().sqrt() * head.point.norm(dim=1) > head.max_theta).sum())
    return bool(stranded) * (
        f"The points of {stranded} of the {head.num_classes} classes ran to the ball's boundary, which costs "
        "accuracy. Lower lr, or slow them alone with model.point_lr_factor=0.05."
    )


@register.head("hnnpp", "HNN++")
def hnnpp(in_features: int, num_classes: int, curvature: Curvature, riemannian_gradient: bool) -> Head:
    return HNNPPHead(in_features, num_classes, curvature, riemannian_gradient=riemannian_gradient)


@register.head("lorentz", "Lorentz")
def lorentz(in_features: int, num_classes: int, curvature: Curvature, riemannian_gradient: bool) -> Head:
    return LorentzHead(in_features, num_classes, curvature, riemannian_gradient=riemannian_gradient)
