import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from hypexp.geometry import Lorentz, PoincareBall
from tests.geometry.samples import (
    HAND_DERIVED,
    OPERATIONS,
    directions,
    every_curvature,
    every_dtype,
    every_operation,
    points,
    triple,
    value_and_gradients,
)

every_hand_derived = pytest.mark.parametrize("name", HAND_DERIVED)
STRICT = {"atol": 1e-7, "rtol": 1e-6}


def leaves(c, *tensors):
    return [tensor.clone().requires_grad_() for tensor in (torch.tensor(c, dtype=torch.float64), *tensors)]


def test_every_public_method_is_in_the_table():
    def methods(space):
        return {name for name in vars(space) if not name.startswith("_")}

    # cdist reads values, and has a test file of its own.
    assert {*OPERATIONS, "cdist"} == methods(PoincareBall) | {f"lorentz.{name}" for name in methods(Lorentz)}


@every_operation
@every_curvature
def test_gradients_of_points_and_curvature_match_finite_differences(name, c):
    assert gradcheck(OPERATIONS[name], leaves(c, *triple(c, 2, 3)), **STRICT)


@every_hand_derived
def test_gradients_are_summed_over_broadcast_axes(name):
    x, y, z = points(0.7, 2, 1, 2), points(0.7, 3, 2, seed=1), points(0.7, 2)
    assert gradcheck(OPERATIONS[name], leaves(0.7, x, y, z), **STRICT)


@every_hand_derived
def test_second_derivatives_match_finite_differences(name):
    assert gradgradcheck(OPERATIONS[name], leaves(0.7, *triple(0.7, 2, 2)), **STRICT)


@pytest.mark.parametrize("name", sorted(set(OPERATIONS) - {"angle", "defect"}))
def test_gradients_are_right_when_a_point_is_the_origin(name):
    x, y, z = triple(0.7, 2, 2)
    x[0] = y[1] = 0
    assert gradcheck(OPERATIONS[name], leaves(0.7, x, y, z), **STRICT)


@pytest.mark.parametrize(
    "name", ["mobius_add", "logmap", "gyration", "transport", "geodesic", "frechet_mean"]
)
def test_gradients_are_right_for_equal_and_for_opposite_points(name):
    x = points(0.7, 1, 2).repeat(2, 1)
    y = x * torch.tensor([[1], [-1]])
    assert gradcheck(OPERATIONS[name], leaves(0.7, x, y, points(0.7, 2, 2, seed=2)), **STRICT)


@pytest.mark.parametrize("name", ["mobius_add", "logmap0", "expmap", "logmap", "conformal_factor"])
def test_gradients_are_those_of_the_function_past_the_boundary_too(name):
    x, y, z = triple(0.7, 1, 2)

    def relative(*inputs):
        return OPERATIONS[name](*inputs) / OPERATIONS[name](0.7, outside, y, z).norm()

    outside = 1.5 * x / x.norm()
    assert gradcheck(relative, leaves(0.7, outside, y, z), **STRICT)


@pytest.mark.parametrize("name", ["expmap0", "logmap0", "logmap"])
@every_dtype
@pytest.mark.parametrize("length", [1e-9, 1e-4, 0.026, 0.028, 0.19, 0.21])
def test_the_curvature_gradient_keeps_its_digits_for_short_vectors(name, dtype, length):
    """Each map's first-order term does not depend on c, so a closed form would cancel."""
    v = torch.tensor([length], dtype=dtype)
    c = torch.ones((), dtype=dtype, requires_grad=True)
    ball = PoincareBall(c)
    result = ball.logmap(torch.zeros_like(v), v) if name == "logmap" else getattr(ball, name)(v)
    if name == "expmap0":
        taylor = [-1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075]
    else:
        taylor = [1 / (2 * k + 1) for k in range(1, 12)]
    expected = sum(k * term * float(v) ** (2 * k + 1) for k, term in enumerate(taylor, 1))
    tolerance = 5e-5 if dtype == torch.float32 else 1e-9
    assert float(torch.autograd.grad(result, c)[0]) == pytest.approx(expected, rel=tolerance, abs=0)


@every_operation
@every_dtype
@every_curvature
def test_values_and_gradients_are_finite_from_zero_to_past_the_boundary(name, dtype, c):
    radii = torch.tensor([0, 1e-20, 0.5, 1 - 1e-5, 1 - 1e-7, 1, 1.5], dtype=torch.float64) / c**0.5
    axes = directions(2, 4)
    # Every pair of radii, with equal, opposite and unrelated directions.
    ends = (radii[:, None, None] * torch.stack([axes[0], -axes[0], axes[1]])).flatten(0, 1).to(dtype)
    x, y = (tensor.flatten(0, 1) for tensor in torch.broadcast_tensors(ends[:, None], ends))
    for z in (x, y.roll(5, 0)):
        assert all(tensor.isfinite().all() for tensor in value_and_gradients(OPERATIONS[name], c, x, y, z))


@every_dtype
@every_curvature
@pytest.mark.parametrize("length", [1e4, 1e9])
def test_a_long_tangent_vector_lands_inside_the_ball_with_finite_gradients(dtype, c, length):
    x, v = points(c, 5, 4, reach=0.999, dtype=dtype), (length * directions(5, 4, seed=1)).to(dtype)
    for operation in (
        lambda c, x, v: PoincareBall(c).expmap0(v),
        lambda c, x, v: PoincareBall(c).expmap(x, v),
        lambda c, x, v: PoincareBall(c).from_lorentz(Lorentz(c).expmap0(v)),
    ):
        result, *gradients = value_and_gradients(operation, c, x, v)
        assert (result.double().norm(dim=-1) * c**0.5).tolist() == pytest.approx([1 - 1e-5] * 5, abs=5e-7)
        assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("name", ["dist", "lorentz.dist"])
@every_dtype
def test_a_point_is_at_distance_zero_from_itself_with_a_zero_gradient(name, dtype):
    x = torch.cat([points(1.0, 6, 3, reach=0.9999, dtype=dtype), torch.zeros(1, 3, dtype=dtype)])
    assert not any(tensor.any() for tensor in value_and_gradients(OPERATIONS[name], 1.0, x, x, x))


@every_hand_derived
def test_backward_keeps_no_more_than_the_inputs_and_the_unprojected_result(name):
    kept = set()

    def keep(tensor):
        if tensor.dim():
            kept.add(tensor.data_ptr())
        return tensor

    inputs = leaves(0.7, *triple(0.7, 5, 3))
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        result = OPERATIONS[name](*inputs)
    assert result.requires_grad
    # expmap is a step and then a sum, so it keeps the step too.
    assert len(kept - {tensor.data_ptr() for tensor in inputs}) <= (2 if name == "expmap" else 1)


def test_torch_func_transforms_work():
    ball, (x, y, _) = PoincareBall(0.7), triple(0.7, 4, 3)

    def round_trip(x, y):
        return ball.expmap(x, ball.logmap(x, ball.expmap0(ball.logmap0(y))))

    jacobians = torch.func.vmap(torch.func.jacrev(round_trip, argnums=1))(x, y)
    torch.testing.assert_close(jacobians, torch.eye(3, dtype=torch.float64).expand(4, 3, 3))
