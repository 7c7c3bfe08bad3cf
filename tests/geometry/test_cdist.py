import math

import pytest
import torch
from geoopt.manifolds.stereographic import math as stereographic
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hypexp.geometry import PoincareBall, pairwise
from tests.geometry.samples import directions, every_curvature, every_dtype, points, value_and_gradients


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(pairwise, "VALUES_AT_ONCE", 200)


def cdist(c, x, y):
    return PoincareBall(c).cdist(x, y)


def broadcast(c, x, y):
    return PoincareBall(c).dist(x.unsqueeze(-2), y.unsqueeze(-3))


@every_curvature
def test_values_and_gradients_are_geoopts(c):
    def theirs(c, x, y):
        return stereographic.dist(x.unsqueeze(-2), y.unsqueeze(-3), k=-c)

    x, y = points(c, 2, 1, 9, 4), points(c, 3, 11, 4, seed=1)
    actual, expected = (value_and_gradients(each, c, x, y) for each in (cdist, theirs))
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-11)


@every_dtype
@pytest.mark.parametrize("radius", [0, 0.5, 0.99])
def test_pairs_of_any_nearness_are_as_accurate_as_dist(dtype, radius):
    steps = torch.logspace(-15, -2.5, 26, dtype=torch.float64)[:, None] * directions(26, 64)
    x = radius * directions(1, 64, seed=1) + torch.cat([0 * steps[:1], steps])
    actual, expected = (value_and_gradients(f, 1.0, x.to(dtype), x.to(dtype)) for f in (cdist, broadcast))
    tolerance = 1e-6 if dtype == torch.float32 else 1e-12
    torch.testing.assert_close(actual[0], expected[0], rtol=tolerance, atol=0)
    assert not actual[0].diagonal().any()
    for gradient, truth in zip(actual[2:], expected[2:], strict=True):
        assert (gradient - truth).norm() <= 100 * tolerance * truth.norm()


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.size = max([self.size, *(leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf))])
        return result


@pytest.mark.parametrize("spread", [1, 0], ids=["apart", "all near"])
def test_neither_pass_holds_more_than_the_result(spread):
    x, kept = (0.01 + spread * points(1.0, 20, 10)).requires_grad_(), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.numel()
        return tensor

    with Largest() as largest:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            distances = cdist(1.0, x, x)
        distances.sum().backward()
    assert largest.size <= 20 * 20
    assert sum(kept.values()) == x.numel() + 1


def test_one_set_against_itself_that_was_computed_from_c():
    def among(distances):
        return lambda c, v: distances(c, *[PoincareBall(c).expmap0(v)] * 2)

    actual, expected = (value_and_gradients(among(f), 0.7, points(1.0, 6, 3)) for f in (cdist, broadcast))
    torch.testing.assert_close(actual, expected)


def test_second_derivatives():
    x = points(1.0, 2, 2).requires_grad_()
    y = torch.cat([x.detach()[:1] + 1e-3, points(1.0, 1, 2, seed=1)]).requires_grad_()
    assert torch.autograd.gradgradcheck(PoincareBall().cdist, (x, y), eps=1e-7)


def test_empty_sets_nan_and_half_precision():
    x = points(1.0, 3, 2, dtype=torch.float32)
    assert (cdist(1.0, x[:0], x).shape, cdist(1.0, x, x[:0]).shape) == ((0, 3), (3, 0))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(cdist(1.0, x.bfloat16(), x), broadcast(1.0, x.bfloat16(), x))
    x[0] = math.nan
    assert torch.equal(cdist(1.0, x, x).isnan(), broadcast(1.0, x, x).isnan())
