import copy
import math

import pytest
import torch
from geoopt.manifolds.stereographic import math as stereographic
from hypll.manifolds.poincare_ball.math.linalg import poincare_hyperplane_dists
from torch.func import functional_call

from hypexp.geometry import Lorentz, PoincareBall
from hypexp.nn.busemann import BusemannHead
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import GaneaHead, HNNPPHead, LinearHead, LorentzHead
from tests.geometry.samples import directions, every_curvature

every_hyperplane_head = pytest.mark.parametrize("kind", [GaneaHead, HNNPPHead, LorentzHead])
every_hyperbolic_head = pytest.mark.parametrize("kind", [GaneaHead, HNNPPHead, LorentzHead, BusemannHead])
with_and_without_clip = pytest.mark.parametrize("r", [None, 1.0])


def build(kind, c, r=None, **options):
    torch.manual_seed(0)
    head = kind(5, 4, Curvature(c, learnable=True), r, **options).double()
    if kind is GaneaHead:
        # Further out, geoopt's form loses digits even in float64.
        head.point.data /= max(c, 1) ** 0.5
    else:
        torch.nn.init.normal_(head.bias, std=0.3)
    return head


def features_of(*lengths):
    lengths = torch.tensor(lengths, dtype=torch.float64)[:, None]
    return (lengths * directions(len(lengths), 5)).requires_grad_()


def logits_and_gradients(function, head, features):
    logits = function(features)
    incoming = torch.randn(logits.shape, generator=torch.Generator().manual_seed(1)).to(logits)
    return logits, *torch.autograd.grad(logits, [features, *head.parameters()], incoming)


def assert_same_function(head, other, features):
    with torch.jit.optimized_execution(False):
        expected = logits_and_gradients(other, head, features)
    torch.testing.assert_close(logits_and_gradients(head, head, features), expected, rtol=1e-8, atol=1e-9)


def clipped(features, r):
    return features if r is None else features * (r / features.norm(dim=-1, keepdim=True)).clamp_max(1)


def ball_point(head, features):
    """Clip, exp₀ and the clipped paper's projection, written out."""
    v, s = clipped(features, head.clip_radius), head.curvature().sqrt()
    length = s * v.norm(dim=-1, keepdim=True)
    return length.tanh().clamp_max(1 - 1e-3) * v / length


def ganea_by_geoopt(head, x):
    k = -head.curvature()
    p = stereographic.expmap0(head.point, k=k)
    a = stereographic.parallel_transport0(p, head.weight, k=k)
    distance = stereographic.dist2plane(x[:, None], p, a, k=k, signed=True, scaled=True)
    return stereographic.lambda_x(p, k=k) * distance


def hnnpp_by_hypll(head, x):
    return poincare_hyperplane_dists(x, head.weight.T, head.bias, head.curvature())


def lorentz_normals(head):
    """Unit normals of hyperplanes that cross the line along each weight at the distance `bias`."""
    theta = head.curvature().sqrt() * head.bias[:, None]
    return torch.cat([theta.sinh(), theta.cosh() * torch.nn.functional.normalize(head.weight)], -1)


# The longest of these lies past the boundary at every curvature.
LENGTHS = (0.01, 0.6, 1.3, 3, 40)


@every_curvature
@with_and_without_clip
@pytest.mark.parametrize(("kind", "peer"), [(GaneaHead, ganea_by_geoopt), (HNNPPHead, hnnpp_by_hypll)])
def test_the_ball_heads_agree_with_their_peers_in_values_and_gradients(kind, peer, c, r):
    head = build(kind, c, r)
    assert_same_function(head, lambda v: peer(head, ball_point(head, v)), features_of(*LENGTHS))


@every_curvature
@with_and_without_clip
def test_the_lorentz_head_is_its_definition_on_the_hyperboloid(c, r):
    head = build(LorentzHead, c, r)

    def definition(features):
        space, s = Lorentz(head.curvature), head.curvature().sqrt()
        products = space.inner(space.expmap0(clipped(features, r))[:, None], lorentz_normals(head))
        return head.weight.norm(dim=-1) * (s * products).asinh() / s

    assert_same_function(head, definition, features_of(0.01, 0.6, 1.3, 2.3))


@every_curvature
def test_a_lorentz_logit_measures_the_way_to_the_nearest_point_of_its_hyperplane(c):
    head, space, features = build(LorentzHead, c), Lorentz(c), features_of(0.3, 1.3)
    x, normals = space.expmap0(features)[:, None], lorentz_normals(head)
    foot = x - space.inner(x, normals)[..., None] * normals
    foot = foot / (-c * space.inner(foot, foot)[..., None]).sqrt()
    torch.testing.assert_close(head(features).abs(), head.weight.norm(dim=-1) * space.dist(x, foot))


@every_curvature
@with_and_without_clip
def test_the_lorentz_head_is_the_hnnpp_head_in_other_coordinates(c, r):
    """The same point, moved to the ball, under HypLL's HNN++ formula with half the weight and bias."""
    head = build(LorentzHead, c, r)

    def through_the_ball(features):
        point = Lorentz(head.curvature).expmap0(clipped(features, r))
        x = PoincareBall(head.curvature, margin=1e-3).from_lorentz(point)
        return poincare_hyperplane_dists(x, head.weight.T / 2, head.bias / 2, head.curvature())

    assert_same_function(head, through_the_ball, features_of(*LENGTHS))


def test_ganeas_head_with_each_point_along_its_weight_is_the_hnnpp_head():
    ganea, hnnpp, features = build(GaneaHead, 0.7), build(HNNPPHead, 0.7), features_of(*LENGTHS)
    ganea.point.data = hnnpp.bias[:, None] * torch.nn.functional.normalize(hnnpp.weight)
    torch.testing.assert_close(ganea(features), hnnpp(features))


@every_hyperbolic_head
def test_gradients_are_right_at_zero_features_and_zero_positions(kind):
    head = build(kind, 0.7, 1.0)
    parameters = dict(head.named_parameters())
    parameters["point" if kind is GaneaHead else "bias"].data[0] = 0

    def logits(features, *values):
        return functional_call(head, dict(zip(parameters, values, strict=True)), (features,))

    assert torch.autograd.gradcheck(logits, [features_of(0, 0.5, 2), *parameters.values()], atol=1e-7)


@every_hyperplane_head
def test_a_zero_weight_learns(kind):
    head = build(kind, 1.0).float()
    torch.nn.init.zeros_(head.weight)
    torch.nn.functional.cross_entropy(head(features_of(0.5, 1).float()), torch.tensor([0, 1])).backward()
    assert all(0.01 < length < 10 for length in head.weight.grad.norm(dim=-1))


@with_and_without_clip
@pytest.mark.parametrize(("kind", "peer"), [(GaneaHead, ganea_by_geoopt), (HNNPPHead, hnnpp_by_hypll)])
def test_the_riemannian_factor_scales_the_gradient_at_the_point_and_no_parameters(kind, peer, r):
    head, features = build(kind, 0.7, r, riemannian_gradient=True), features_of(0.01, 0.6, 1.3, 3)
    head.curvature = Curvature(0.7).double()

    def with_the_papers_hook(features):
        x = ball_point(head, features)
        x.register_hook(lambda grad: grad * (1 - 0.7 * x.square().sum(-1, keepdim=True)) ** 2 / 4)
        return peer(head, x)

    assert_same_function(head, with_the_papers_hook, features)


@every_hyperbolic_head
def test_the_riemannian_factor_leaves_the_curvatures_gradient_alone_and_is_off_in_evaluation(kind):
    head, plain, features = (
        build(kind, 0.7, riemannian_gradient=True),
        build(kind, 0.7),
        features_of(*LENGTHS),
    )
    true = logits_and_gradients(plain, plain, features)
    logits, scaled, *parameters = logits_and_gradients(head, head, features)
    torch.testing.assert_close((logits, *parameters), (true[0], *true[2:]))
    factor = PoincareBall(0.7).conformal_factor(PoincareBall(0.7).expmap0(head.embedding(features))) ** -2
    torch.testing.assert_close(scaled / factor[:, None], true[1])
    torch.testing.assert_close(logits_and_gradients(head.eval(), head, features), true, rtol=0, atol=0)


@every_hyperbolic_head
@every_curvature
@with_and_without_clip
@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16], ids=str)
def test_extreme_features_give_finite_and_accurate_logits_and_gradients(kind, c, r, autocast):
    head = build(kind, c, r, riemannian_gradient=True).float()
    features = features_of(0, 1e-20, 0.99, 1e4).to(autocast or torch.float32)
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        logits = head(features)
    assert logits.dtype == torch.float32
    actual = logits_and_gradients(lambda _: logits, head, features)
    exact = copy.deepcopy(head).double()
    expected = logits_and_gradients(exact, exact, features.double())
    for ours, theirs in zip(actual, expected, strict=True):
        # The features' gradient comes back in the features' own dtype.
        assert (ours - theirs).norm() <= max(2e-5, torch.finfo(ours.dtype).eps) * theirs.norm()


@every_hyperbolic_head
def test_no_tensor_is_batch_by_classes_by_features(kind):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: sizes.append(tensor.numel()), lambda _: None
    ):
        kind(20, 20)(torch.ones(20, 20, requires_grad=True))
    assert max(sizes) == 20 * 20


@with_and_without_clip
def test_the_linear_head_is_a_linear_layer_on_clipped_features(r):
    torch.manual_seed(0)
    head = LinearHead(5, 4, r).double()
    torch.manual_seed(0)
    torch.testing.assert_close(head.state_dict(), torch.nn.Linear(5, 4).double().state_dict())
    assert_same_function(head, lambda v: clipped(v, r) @ head.weight.T + head.bias, features_of(*LENGTHS))


@every_hyperbolic_head
@with_and_without_clip
def test_the_embedding_is_what_the_head_classifies(kind, r):
    head, features = build(kind, 0.7, r), features_of(0, *LENGTHS)
    embedding = head.embedding(features)
    assert PoincareBall(0.7).expmap0(embedding).norm(dim=-1).max() * 0.7**0.5 <= 1 - 1e-3 + 1e-12
    torch.testing.assert_close(build(kind, 0.7)(embedding / head.tangent_scale), head(features))


@pytest.mark.parametrize(
    ("head", "is_clipped", "at_boundary"),
    [
        (LinearHead(5, 4), [0, 0, 0, 0], [0, 0, 0, 0]),
        (LinearHead(5, 4, 1.0), [0, 1, 1, 1], [0, 0, 0, 0]),
        (GaneaHead(5, 4, 1.0, 1.0), [0, 1, 1, 1], [0, 0, 0, 0]),
        (GaneaHead(5, 4, 1.0), [0, 0, 0, 0], [0, 0, 1, 1]),
        (HNNPPHead(5, 4, 4.0, 5.0), [0, 0, 0, 1], [0, 1, 1, 1]),
        (LorentzHead(5, 4, 1.0), [0, 0, 0, 0], [0, 0, 0, 1]),
    ],
)
def test_saturation_tells_clipping_from_the_boundary(head, is_clipped, at_boundary):
    # At c = 1 the boundary is at atanh(0.999) = 3.8, or twice that on the hyperboloid.
    flags = head.saturation(features_of(0.5, 3.7, 3.9, 7.7))
    assert [flag.tolist() for flag in flags] == [is_clipped, at_boundary]


@pytest.mark.parametrize("kind", [LinearHead, GaneaHead])
@pytest.mark.parametrize(
    "mistake", [{"clip_radius": 0}, {"clip_radius": math.nan}, {"in_features": 0}, {"num_classes": 0}]
)
def test_mistakes_are_named(kind, mistake):
    with pytest.raises(ValueError, match=next(iter(mistake))):
        kind(**{"in_features": 2, "num_classes": 2} | mistake)
