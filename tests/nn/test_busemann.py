import copy
import math

import pytest
import torch
from torch.nn import functional as F

from hypexp.errors import UserError
from hypexp.geometry import Lorentz, PoincareBall
from hypexp.models.busemann import busemann_loss, nearest_others, spread
from hypexp.nn import BusemannHead, Curvature, IdealPrototypeHead, LinearHead
from hypexp.nn.busemann import busemann
from tests.geometry.samples import directions, every_curvature
from tests.nn.test_heads import (
    LENGTHS,
    assert_same_function,
    ball_point,
    build,
    clipped,
    features_of,
    logits_and_gradients,
    with_and_without_clip,
)

ONE = torch.tensor(1.0, dtype=torch.float64)


def test_the_worked_example():
    ideal_points = torch.tensor([[1.0, 0], [0, 1], [-1, 0]]).double()
    assert busemann(ideal_points[0] / 2, ideal_points, ONE).tolist() == pytest.approx(
        [-1, 0.4338, 1], abs=5e-5
    )


def test_flat_space_gives_a_linear_function():
    v, u = features_of(0.3, 2), directions(4, 5)
    torch.testing.assert_close(busemann(v, u, 1e-12 * ONE), -2 * v @ u.T, rtol=0, atol=1e-5)


def test_it_is_the_distance_to_a_far_point_less_that_points_own():
    v, u, space = features_of(0.3, 2), directions(4, 5), Lorentz(0.5)
    distances = space.dist(space.expmap0(2 * v)[:, None], space.expmap0(30 * u))
    torch.testing.assert_close(busemann(v, u, ONE / 2), distances - 30)


@every_curvature
@with_and_without_clip
def test_the_head_is_its_definition_on_the_ball(c, r):
    head = build(BusemannHead, c, r)

    def definition(features):
        s = head.curvature().sqrt()
        x = s * ball_point(head, features)[:, None]
        ratio = (F.normalize(head.direction) - x).square().sum(-1) / (1 - x.square().sum(-1))
        return head.bias - head.log_scale.exp() * ratio.log() / s

    assert_same_function(head, definition, features_of(*LENGTHS))


@every_curvature
@with_and_without_clip
def test_the_head_is_its_definition_on_the_hyperboloid(c, r):
    head = build(BusemannHead, c, r, manifold="lorentz")

    def definition(features):
        s, x = head.curvature().sqrt(), Lorentz(head.curvature).expmap0(clipped(features, r))
        return (
            head.bias
            - head.log_scale.exp() * (s * (x[:, :1] - x[:, 1:] @ F.normalize(head.direction).T)).log() / s
        )

    assert_same_function(head, definition, features_of(0.01, 0.6, 1.3, 2.3))


@pytest.mark.parametrize("manifold", ["poincare", "lorentz"])
@pytest.mark.parametrize("length", [1, 3, 3.8, 4.5, 1e4])
def test_features_along_a_classs_direction_keep_their_accuracy(manifold, length):
    head = build(BusemannHead, 1.0, manifold=manifold).float()
    features = (length * F.normalize(head.direction.detach())).requires_grad_()
    theta = min(2 * head.tangent_scale * length, head.max_theta)
    torch.testing.assert_close(head(features).diag(), head.bias + head.log_scale.exp() * theta)
    exact = copy.deepcopy(head).double()
    expected = logits_and_gradients(exact, exact, features.double())
    for ours, theirs in zip(logits_and_gradients(head, head, features), expected, strict=True):
        assert (ours - theirs).norm() <= 2e-5 * theirs.norm()


@pytest.mark.parametrize(
    ("count", "dimensions", "cosine"),
    [(2, 1, -1), (5, 2, math.cos(2 * math.pi / 5)), (4, 3, -1 / 3), (12, 3, 5**-0.5), (10, 64, -1 / 9)],
)
def test_prototypes_spread_to_the_known_best_packings(count, dimensions, cosine):
    torch.manual_seed(0)
    vectors = spread(count, dimensions)
    torch.testing.assert_close(vectors.norm(dim=1), torch.ones(count))
    assert (vectors @ vectors.T).fill_diagonal_(-1).max() == pytest.approx(cosine, abs=2e-3)


def test_the_nearest_prototype_is_found_across_blocks():
    vectors = torch.nn.functional.normalize(torch.randn(150, 5).double())
    assert torch.equal(nearest_others(vectors), (vectors @ vectors.T).fill_diagonal_(-2).argmax(1))


@pytest.mark.parametrize("c", [0.25, 1.0])
@pytest.mark.parametrize("kappa", [0.9, 1.25, 4])
def test_the_loss_is_least_on_the_prototype_at_one_over_kappa_or_at_the_boundary(c, kappa):
    head = IdealPrototypeHead(spread(3, 2), Curvature(c)).double()
    radii, angles = torch.meshgrid(torch.arange(1, 100) / 100, torch.arange(12) * math.pi / 6, indexing="ij")
    points = torch.view_as_real(torch.polar(radii, angles)).flatten(0, 1).double()
    features, labels = PoincareBall(c).logmap0(points / c**0.5), torch.ones(len(points), dtype=torch.int64)
    losses = busemann_loss(head(features), labels, features, head, kappa / 2)
    expected = min(1 / kappa, 0.99) * head.prototypes[1]
    torch.testing.assert_close(points[losses.argmin()], expected, rtol=0, atol=1e-6)
    as_probabilities = busemann_loss(head(features), F.one_hot(labels, 3).double(), features, head, kappa / 2)
    torch.testing.assert_close(as_probabilities, losses)


def test_the_loss_refuses_a_head_that_could_lower_it_without_end():
    with pytest.raises(UserError, match="model=ideal_prototypes"):
        busemann_loss(torch.zeros(1, 2), torch.tensor([0]), torch.zeros(1, 2), LinearHead(2, 2))
