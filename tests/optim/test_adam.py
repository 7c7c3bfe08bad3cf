import copy
import io

import geoopt
import pytest
import torch
from torch import nn

from hypexp.geometry import PoincareBall
from hypexp.nn import Curvature
from hypexp.optim import RiemannianAdam
from tests.geometry.samples import every_curvature, points

SETTINGS = {"lr": 0.05, "betas": (0.8, 0.95), "eps": 1e-4, "weight_decay": 0.1}


def descend(optimizer, steps=20):
    """On a loss that couples all the parameters, so that an error in one shows in the others."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]

    def closure():
        optimizer.zero_grad()
        loss = sum((3 * parameter).cos().sum() + parameter.sum() for parameter in parameters).square()
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return [parameter.detach().as_subclass(torch.Tensor) for parameter in parameters]


def mixed(c=1.0, ball=None):
    on_ball, ordinary = nn.Parameter(points(c, 2, 5, 3)), nn.Parameter(points(1.0, 4, 2, seed=1))
    return RiemannianAdam(
        [{"params": [on_ball], "ball": ball or PoincareBall(c)}, {"params": [ordinary]}], **SETTINGS
    )


@every_curvature
def test_points_and_ordinary_parameters_follow_geoopts_adam(c):
    manifold = geoopt.PoincareBallExact(torch.tensor(c, dtype=torch.float64))
    parameters = [
        geoopt.ManifoldParameter(points(c, 2, 5, 3), manifold),
        nn.Parameter(points(1.0, 4, 2, seed=1)),
    ]
    expected = descend(geoopt.optim.RiemannianAdam(parameters, **SETTINGS))
    assert (expected[0] - points(c, 2, 5, 3)).norm() > 0.1
    torch.testing.assert_close(descend(mixed(c)), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("settings", [{}, SETTINGS])
def test_without_a_ball_it_is_torchs_adam(settings):
    parameters = [nn.Parameter(torch.randn(shape, dtype=torch.float64)) for shape in [(), (3,), (2, 4)]]
    ours, theirs = (
        kind(copy.deepcopy(parameters), **settings) for kind in (RiemannianAdam, torch.optim.Adam)
    )
    torch.testing.assert_close(descend(ours), descend(theirs), rtol=1e-12, atol=0)


def test_a_scheduler_sets_the_distance_of_a_step():
    ball, x = PoincareBall(0.5), nn.Parameter(points(0.5, 6, 3))
    optimizer, before = RiemannianAdam([x], lr=1.0, ball=ball), x.detach().clone()
    torch.optim.lr_scheduler.ConstantLR(optimizer, factor=0.25)
    x.grad = torch.randn_like(x)
    optimizer.step()
    assert ball.dist(x, before).tolist() == pytest.approx([0.25] * 6, rel=1e-6)


def test_a_saved_state_resumes_exactly_on_the_models_own_ball():
    first, ball, file = mixed(), PoincareBall(), io.BytesIO()
    reached = descend(first, 5)
    torch.save(first.state_dict(), file)
    second = mixed(ball=ball)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for group, values in zip(second.param_groups, reached, strict=True):
        group["params"][0].data.copy_(values)
    assert second.param_groups[0]["ball"] is ball
    torch.testing.assert_close(descend(second, 5), descend(first, 5), rtol=0, atol=0)


def test_points_stay_inside_a_ball_that_shrinks():
    curvature = Curvature(1.0, learnable=True)
    ball, x, idle = PoincareBall(curvature), nn.Parameter(torch.eye(2) / 2), nn.Parameter(torch.eye(2) / 2)
    optimizer = RiemannianAdam([{"params": curvature.parameters()}, {"params": [x, idle], "ball": ball}], 0.5)
    for _ in range(20):
        optimizer.zero_grad()
        (-x.sum() - curvature().log()).backward()
        optimizer.step()
        assert (curvature() * torch.cat([x, idle]).square().sum(1) < 1).all()
    assert curvature() > 100


@pytest.mark.parametrize(
    ("tensor", "settings", "message"),
    [
        (torch.ones(3, 2), {"ball": PoincareBall()}, "outside the ball.*expmap0"),
        (torch.zeros(3, 2).half(), {"ball": PoincareBall()}, "float16"),
        (torch.zeros(()), {"ball": PoincareBall()}, "axis of coordinates"),
        (torch.zeros(2), {"ball": 1.0}, "PoincareBall"),
        (torch.zeros(2), {"lr": -1}, "lr"),
        (torch.zeros(2), {"betas": (0.9, 1)}, "betas"),
    ],
)
def test_mistakes_are_named(tensor, settings, message):
    with pytest.raises(ValueError, match=message):
        RiemannianAdam([nn.Parameter(tensor)], **settings)


def test_a_sparse_gradient_is_refused():
    table = nn.Embedding(3, 2, sparse=True)
    table(torch.tensor([1])).sum().backward()
    with pytest.raises(ValueError, match="sparse=False"):
        RiemannianAdam(table.parameters()).step()
