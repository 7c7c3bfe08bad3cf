import geoopt
import pytest
import torch

from hypexp.trees.embedding.spaces import MAX_RADIUS, Ball, Flat, Hyperboloid, dot

MODELS = pytest.mark.parametrize("space", [Ball(), Hyperboloid()], ids=["ball", "hyperboloid"])


def vectors(seed, length=None):
    drawn = torch.randn(4, 50, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return drawn / 2 if length is None else drawn * length / drawn.norm(dim=0)


def from_origin(space, step):
    return space.expmap_transport(torch.zeros_like(step), step, step)[0]


def distance(space, a, b):
    (x, x_scale), (y, y_scale) = space.chart(a), space.chart(b)
    return space.distance(dot(x - y, x - y) * x_scale * y_scale)[0]


@MODELS
def test_moving_is_geoopts_exponential_map_and_transport(space):
    ball = geoopt.manifolds.stereographic.math
    k = torch.tensor(-1.0, dtype=torch.float64)
    points, step, carried = from_origin(space, vectors(0)), vectors(1), vectors(2)
    moved, transported = space.expmap_transport(points, step, carried)
    (x, x_scale), (y, y_scale) = space.chart(points), space.chart(moved)
    torch.testing.assert_close(y.T, ball.expmap(x.T, (step / x_scale).T, k=k), rtol=0, atol=1e-12)
    expected = ball.parallel_transport(x.T, y.T, (carried / x_scale).T, k=k)
    torch.testing.assert_close((transported / y_scale).T, expected, rtol=0, atol=1e-12)


def test_the_supplements_worked_distance():
    a, b = torch.tensor([[[0.5], [0.55]], [[0.3], [-0.6]]], dtype=torch.float64)
    assert distance(Ball(), a, b).item() == pytest.approx(3.18228, abs=1e-5)
    assert distance(Flat(), a, b).item() == pytest.approx(1.1673, abs=1e-4)


@MODELS
@pytest.mark.parametrize("radius", [0, 3, MAX_RADIUS])
def test_a_step_is_as_long_as_its_vector_even_far_out(space, radius):
    points = from_origin(space, vectors(0, radius))
    moved, carried = space.expmap_transport(points, vectors(1, 0.3), vectors(2, 1))
    assert distance(space, points, moved).tolist() == pytest.approx([0.3] * 50, abs=1e-4)
    assert carried.norm(dim=0).tolist() == pytest.approx([1] * 50, abs=1e-12)


@pytest.mark.parametrize("space", [Flat(), Ball(), Hyperboloid()])
def test_confining_shortens_only_what_lies_beyond(space):
    points = from_origin(space, vectors(0))
    origin, confined = torch.zeros_like(points), space.clip(points, 1)
    before = distance(space, origin, points)
    assert before.min() < 1 < before.max()
    torch.testing.assert_close(distance(space, origin, confined), before.clamp_max(1))
    assert torch.equal(confined[:, before < 1], points[:, before < 1])
