import math

import geoopt
import pytest
import torch
from torch.nn.functional import normalize

from hypexp.geometry import hyperboloid
from hypexp.geometry.hyperboloid import capped_sinh, distance_ratio, expmap0, logmap0, midpoint, mobius_add


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def worst_row_error(actual, expected):
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


def near_pairs(theta, spread):
    """Float32 points at θ, and others about `spread` from them."""
    points = math.sinh(theta) * normalize(normal(200, 16))
    steps = spread * normalize(normal(200, 16, seed=1))
    return points.float(), mobius_add(points, steps).float()


@pytest.mark.parametrize("c", [0.1, 1.0, 2.5])
def test_operations_match_geoopt(c):
    ball = geoopt.PoincareBall(torch.tensor(c, dtype=torch.float64))
    v, w = normal(20, 5) / 3, normal(20, 5, seed=1) / 3
    x, y = ball.expmap0(v), ball.expmap0(w)
    first, second = expmap0(v, c), expmap0(w, c)
    torch.testing.assert_close(first / (1 + hyperboloid.time_part(first)) / c**0.5, x)
    torch.testing.assert_close(logmap0(mobius_add(first, second), c), ball.logmap0(ball.mobius_add(x, y)))
    torch.testing.assert_close(logmap0(midpoint(first), c), ball.logmap0(ball.weighted_midpoint(x)))
    weights, vectors = normal(20, 1, seed=2).abs(), normal(20, 5, seed=3)
    weighted = ball.weighted_midpoint(x, weights[:, 0])
    torch.testing.assert_close(logmap0(midpoint(first, weights), c), ball.logmap0(weighted))
    torch.testing.assert_close(hyperboloid.transport(vectors, first, second), ball.gyration(y, -x, vectors))
    delta = c**0.5 * ball.dist(x, y, keepdim=True)
    torch.testing.assert_close(distance_ratio(first, second), delta / delta.sinh())


def test_gradients_are_right_at_the_origin_too():
    v, w = normal(3, 4), normal(3, 4, seed=1)
    v[0] = w[1] = 0
    inputs = [tensor.requires_grad_() for tensor in (v, w, torch.tensor(0.3, dtype=torch.float64))]

    def chain(v, w, c):
        return logmap0(mobius_add(expmap0(v, c), expmap0(w, c)), c), distance_ratio(
            expmap0(v, c), expmap0(w, c)
        )

    assert torch.autograd.gradcheck(chain, inputs)


def test_the_cap_holds_in_both_maps():
    far = 100 * normal(4, 3)
    torch.testing.assert_close(expmap0(far, 1.0, 2.0), math.sinh(2.0) * normalize(far))
    torch.testing.assert_close(logmap0(far, 0.25, 2.0), 2.0 * normalize(far))


@pytest.mark.parametrize("length", [1, 2, 4, 8])
def test_float32_addition_stays_accurate_where_the_ball_has_no_room(length):
    v, w = (length * normalize(normal(50, 16, seed=seed)) for seed in (0, 1))
    exact = logmap0(mobius_add(expmap0(v, 1.0), expmap0(w, 1.0)), 1.0)
    assert (
        worst_row_error(logmap0(mobius_add(expmap0(v.float(), 1.0), expmap0(w.float(), 1.0)), 1.0), exact)
        < 1e-6
    )


def test_nearly_opposed_points_far_out_add_in_float32():
    first, second = near_pairs(6.2, 0.1)
    exact = mobius_add(-first.double(), second.double())
    torch.testing.assert_close(mobius_add(-first, second).double(), exact, rtol=0, atol=5e-5)


def test_a_tight_batch_far_out_has_its_midpoint_in_float32():
    centre = math.sinh(6.0) * normalize(normal(1, 16))
    steps = 0.01 * normal(100, 16, seed=1)
    batch = mobius_add(centre, torch.cat([steps, -steps])).float()
    assert mobius_add(-centre, midpoint(batch).double()).norm() < 5e-5


def test_exponents_that_would_overflow_float32_reach_the_cap():
    exponents = torch.tensor(
        [[120.0, -119.0, 3.0], [50.0, 49.5, -48.0], [0.5, 0.0, -1.0]], requires_grad=True
    )
    exact_exponents = exponents.detach().double().requires_grad_()
    points, exact = capped_sinh(exponents, 6.21), hyperboloid.cap(exact_exponents.sinh(), 6.21)
    assert worst_row_error(points.detach(), exact.detach()) < 1e-6
    points[:, 1].sum().backward()
    exact[:, 1].sum().backward()
    assert worst_row_error(exponents.grad, exact_exponents.grad) < 1e-5
