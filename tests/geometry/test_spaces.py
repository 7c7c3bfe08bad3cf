"""How the public classes treat c, dtypes, shapes and compilation."""

import copy
import math

import pytest
import torch

from hypexp.geometry import Lorentz, PoincareBall
from hypexp.nn.curvature import Curvature
from tests.geometry.samples import OPERATIONS, every_operation, triple, value_and_gradients


@pytest.mark.parametrize("space", [PoincareBall, Lorentz])
@pytest.mark.parametrize("c", [-1, 0, math.nan, math.inf, torch.tensor(-1.0)])
def test_a_senseless_c_is_refused_with_the_sign_convention(space, c):
    with pytest.raises(ValueError, match="c=1 means curvature -1"):
        space(c)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: PoincareBall(torch.ones(2)), "one number"),
        (lambda: PoincareBall(margin=1), "margin"),
        (lambda: PoincareBall().clip(torch.ones(2), 0), "r must be"),
        (lambda: PoincareBall().dist(torch.zeros(4, 3), torch.zeros(4, 1)), r"\[3, 1\]"),
        (lambda: PoincareBall().midpoint(torch.zeros(3)), "count"),
        (lambda: PoincareBall().midpoint(torch.zeros(0, 3)), "count"),
        (lambda: PoincareBall().midpoint(torch.zeros(4, 3), torch.ones(4, 1)), "Weights"),
        (lambda: PoincareBall().geodesic(torch.rand(3), torch.zeros(3), torch.zeros(3)), r"t must.*\(3,\)"),
        (lambda: PoincareBall().geodesic(torch.rand(5), torch.zeros(3), torch.zeros(3)), r"t\[..., None\]"),
        (lambda: PoincareBall().mobius_scalar_mul(torch.rand(3), torch.zeros(3, 3)), r"r must.*\(3,\)"),
        (lambda: PoincareBall().cdist(torch.zeros(3), torch.zeros(4, 3)), "count"),
        (lambda: PoincareBall(1e40), "c=1e.40 is beyond float32"),
        (lambda: PoincareBall().frechet_mean(torch.zeros(4, 3), iterations=-1), "iterations"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_column_of_factors_gives_a_point_for_each():
    ball, (x, y, _), factors = PoincareBall(), triple(1.0, 3, 3), torch.tensor([0, 0.25, 1]).double()
    along = ball.dist(x[0], ball.geodesic(factors[..., None], x[0], y[0]))
    torch.testing.assert_close(along, factors * ball.dist(x[0], y[0]))
    scaled = ball.mobius_scalar_mul(factors[..., None], x)
    torch.testing.assert_close(ball.dist(scaled, 0 * x), factors * ball.dist(x, 0 * x))


@pytest.mark.parametrize("mean", [PoincareBall.midpoint, PoincareBall.frechet_mean])
def test_a_row_without_weight_has_the_origin_as_its_mean_and_leaves_the_others_alone(mean):
    def operation(c, points, weights):
        return mean(PoincareBall(c), points, weights).square().sum()

    points, weights = triple(1.0, 2, 3)[0], torch.tensor([[1.0, 1.0], [0.0, 0.0]]).double()
    assert mean(PoincareBall(), points, weights)[1].tolist() == [0, 0, 0]
    *both, by_weights = value_and_gradients(operation, 1.0, points, weights)
    *alone, by_own_weights = value_and_gradients(operation, 1.0, points, weights[:1])
    torch.testing.assert_close(both, alone)
    torch.testing.assert_close(by_weights, torch.cat([by_own_weights, weights[1:]]))


@pytest.mark.parametrize("c", [0.1, Curvature(0.1).double()])
def test_float64_points_meet_a_float64_c(c):
    distance = PoincareBall(c).dist(torch.zeros(1), torch.full((1,), 3.0, dtype=torch.float64))
    assert float(distance) == pytest.approx(2 * math.atanh(3 * 0.1**0.5) / 0.1**0.5, rel=1e-14)


@pytest.mark.parametrize("c", [Curvature(0.5, learnable=True), torch.nn.Parameter(torch.tensor(0.5))])
def test_a_learned_c_is_a_parameter_and_is_used_at_its_current_value(c):
    ball, (x, y, _) = PoincareBall(copy.deepcopy(c)), triple(1.0, 4, 3, dtype=torch.float32)
    ball.dist(x, y).sum().backward()
    torch.optim.SGD(ball.parameters(), lr=0.1).step()
    learned = float(ball.c.detach())
    assert 0 < learned < 0.5
    torch.testing.assert_close(ball.dist(x, y), PoincareBall(learned).dist(x, y))


@pytest.mark.parametrize(("margin", "radius"), [(1e-3, 0.4995), (0, 0.5 * (1 - 2**-20))])
def test_projection_stops_short_of_the_boundary_and_leaves_other_points_alone(margin, radius):
    x = torch.tensor([[0.3, 0.1], [0, 0], [0.5, 0], [0, -70]])
    projected = PoincareBall(4, margin).project(x)
    assert torch.equal(projected[:2], x[:2])
    torch.testing.assert_close(projected[2:], radius * torch.tensor([[1.0, 0], [0, -1]]), rtol=2e-7, atol=0)


@every_operation
def test_half_precision_and_autocast_still_compute_in_float32(name):
    # Sixteenths, so that the table's own arithmetic on its arguments is exact in bfloat16 as well.
    x, y, z = ((16 * tensor).round() / 16 for tensor in triple(1.0, 4, 3, reach=0.5, dtype=torch.float32))
    with torch.autocast("cpu", torch.bfloat16):
        actual = OPERATIONS[name](1.0, x.bfloat16(), y, z.half())
    torch.testing.assert_close(actual, OPERATIONS[name](1.0, x, y, z), rtol=0, atol=0)


@every_operation
def test_a_nan_is_never_hidden(name):
    x, y, z = triple(1.0, 4, 3)
    x[0] = math.nan
    assert OPERATIONS[name](1.0, x, y, z)[0].isnan().all()


@every_operation
def test_nothing_reads_a_tensors_value(name):
    """Tensors on the meta device have no values, so a branch on one, or a copy to the host, would raise."""
    x = torch.empty(4, 3, device="meta", requires_grad=True)
    OPERATIONS[name](0.7, x, x, x).sum().backward()
    assert x.grad.shape == x.shape


@pytest.mark.slow
def test_everything_compiles_as_one_graph():
    def everything(c, x, y, z):
        ball = PoincareBall(c)
        results = [operation(c, x, y, z) for operation in OPERATIONS.values()]
        results += [ball.mobius_add(x, x), ball.expmap(x, x), ball.logmap(x, x)]
        return torch.cat([result.flatten() for result in results])

    # Tracing finds any graph break, in the backward passes too. The next test goes a stage further.
    compiled = torch.compile(everything, fullgraph=True, backend="eager")
    inputs = triple(0.7, 4, 3)
    expected = value_and_gradients(everything, 0.7, *inputs)
    torch.testing.assert_close(value_and_gradients(compiled, 0.7, *inputs), expected)


@pytest.mark.slow
def test_a_compiled_function_takes_other_shapes_and_numbers():
    def distances(ball, v, r):
        return ball.dist(ball.expmap0(ball.clip(v, r)), v[0]).sum()

    compiled = torch.compile(distances, fullgraph=True, backend="aot_eager")
    for c, count, r in [(0.7, 4, 0.3), (0.2, 5, 0.4)]:
        ball, v = PoincareBall(c), triple(c, count, 3)[0].requires_grad_()
        actual, expected = compiled(ball, v, r), distances(ball, v, r)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(torch.autograd.grad(actual, v), torch.autograd.grad(expected, v))
