"""The heads of `hypexp.nn`, as parts."""

from hypexp import register
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import GaneaHead, Head, HNNPPHead, LinearHead, LorentzHead


@register.head("linear", "linear")
def linear(in_features: int, num_classes: int) -> Head:
    return LinearHead(in_features, num_classes)


@register.head("ganea", "Ganea's")
def ganea(in_features: int, num_classes: int, curvature: Curvature, riemannian_gradient: bool) -> Head:
    return GaneaHead(in_features, num_classes, curvature, riemannian_gradient=riemannian_gradient)


@register.head("hnnpp", "HNN++")
def hnnpp(in_features: int, num_classes: int, curvature: Curvature, riemannian_gradient: bool) -> Head:
    return HNNPPHead(in_features, num_classes, curvature, riemannian_gradient=riemannian_gradient)


@register.head("lorentz", "Lorentz")
def lorentz(in_features: int, num_classes: int, curvature: Curvature, riemannian_gradient: bool) -> Head:
    return LorentzHead(in_features, num_classes, curvature, riemannian_gradient=riemannian_gradient)
