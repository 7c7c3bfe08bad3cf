"""The metrics of embeddings, against geoopt and against the formulas that they must reduce to."""

import geoopt
import pytest
import torch
import torch.nn.functional as F

from hypexp.geometry.metric import BallMetric, FlatMetric


def embeddings(*shape, seed=0):
    return 0.4 * torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def distances(metric, first, second):
    return metric.distances(metric.points(first), metric.points(second))


@pytest.mark.parametrize("c", [0.01, 1.0, 2.5])
def test_distances_are_geoopts(c):
    ball, u, v = (
        geoopt.PoincareBallExact(torch.tensor(c, dtype=torch.float64)),
        embeddings(7, 5),
        embeddings(9, 5, seed=1),
    )
    expected = ball.dist(ball.expmap0(u)[:, None], ball.expmap0(v))
    torch.testing.assert_close(distances(BallMetric(c), u, v), expected)


def test_the_midpoint_is_einsteins():
    c, v = 0.7, embeddings(4, 6, 5)
    length = c**0.5 * v.norm(dim=-1, keepdim=True)
    klein = (2 * length).tanh() * F.normalize(v, dim=-1)
    gamma = (1 - klein.square().sum(-1, keepdim=True)).rsqrt()
    found = BallMetric(c).midpoints(BallMetric(c).points(v))
    torch.testing.assert_close(found[:, 1:] / found[:, :1], (gamma * klein).sum(1) / gamma.sum(1))
    torch.testing.assert_close(found[:, 0].square() - found[:, 1:].square().sum(1), torch.ones(4).double())


def test_the_flat_metric_is_the_balls_limit():
    u, v = embeddings(7, 5), embeddings(3, 4, 5, seed=1)
    for metric in (FlatMetric(), BallMetric(1e-7)):
        found = metric.distances(metric.points(u), metric.midpoints(metric.points(v)))
        torch.testing.assert_close(found, 2 * torch.cdist(u, v.mean(1)), rtol=1e-6, atol=0)


def test_at_one_radius_the_distance_is_a_function_of_the_cosine():
    c, r = 0.1, 2.3
    u, v = F.normalize(embeddings(7, 5)), F.normalize(embeddings(9, 5, seed=1))
    theta, found = torch.tensor(2 * c**0.5 * r).double(), distances(BallMetric(c), r * u, r * v)
    torch.testing.assert_close((c**0.5 * found / 2).sinh(), theta.sinh() * torch.cdist(u, v) / 2)
    torch.testing.assert_close(found, 2 / c**0.5 * (theta.sinh() * ((1 - u @ v.T) / 2).sqrt()).asinh())


@pytest.mark.parametrize("metric", [FlatMetric(), BallMetric(1.0)])
def test_remoteness_orders_as_the_distance_does(metric):
    first, second = metric.points(embeddings(7, 5)), metric.points(embeddings(30, 5, seed=1))
    assert torch.equal(metric.remoteness(first, second).argsort(), metric.distances(first, second).argsort())


@pytest.mark.parametrize("metric", [FlatMetric(), BallMetric(1.0)])
@pytest.mark.parametrize("scale", [0.0, 1.0, 1e4])
def test_gradients_are_finite_where_points_meet(metric, scale):
    u = (scale * embeddings(6, 5)).requires_grad_()
    distances(metric, u, u).sum().backward()
    assert u.grad.isfinite().all()
