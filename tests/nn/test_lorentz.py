"""The Lorentz layers against their paper's definitions, with unfolded patches and geoopt's hyperboloid."""

import copy

import geoopt
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hypexp.kernels.backend import use_kernels
from hypexp.models.modes import refresh_statistics, use_statistics
from hypexp.nn import Curvature, LorentzBatchNorm2d, LorentzConv2d, LorentzMeanPool2d

every_curvature = pytest.mark.parametrize("c", [0.1, 1.0, 3.0])


@pytest.fixture(autouse=True, params=["torch", "cpu"])
def seeded_on_each_backend(request):
    torch.manual_seed(0)
    with torch.jit.optimized_execution(False), use_kernels(request.param):
        yield


def with_time(space, c):
    return torch.cat([(1 / c + space.square().sum(-1, keepdim=True)).sqrt(), space], -1)


def hyperboloid(c):
    return geoopt.Lorentz(torch.tensor(1 / c, dtype=torch.float64))


def centroid(points, c):
    total = points.sum(-2)
    return total / (-c * hyperboloid(c).inner(None, total, keepdim=True)).sqrt()


def norm_by_geoopt(norm, maps, c, statistics=None):
    """Log at the mean, transport to the origin, scale, transport to β, exp."""
    space, x = hyperboloid(c), with_time(maps.flatten(2).mT, c)
    mean, spread = statistics or (centroid(centroid(x, c), c), None)
    tangents = space.transp0back(mean, space.logmap(mean, x))
    spread = tangents.norm(dim=-1).mean() if spread is None else spread
    beta = space.expmap0(F.pad(norm.bias, (1, 0)))
    moved = space.expmap(beta, space.transp0(beta, tangents * norm.weight / (spread + norm.eps)))
    return moved[..., 1:].mT.reshape(maps.shape), mean, spread


def make_norm(c):
    norm = LorentzBatchNorm2d(4, c=c).double()
    norm.weight.data.fill_(0.7), norm.bias.data.normal_(std=0.4)
    return norm


def results(function, layer, maps):
    output = function(maps.requires_grad_())
    incoming = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
    return output, *torch.autograd.grad(output, [maps, *layer.parameters()], incoming)


def maps_of(*shape):
    return torch.randn(shape, dtype=torch.float64) + 0.5


@every_curvature
@pytest.mark.parametrize(
    "geometry", [(3, 1, 1, 1), (3, 2, 1, 1), (1, 2, 0, 1), (1, 2, 1, 1), ((2, 3), (2, 1), (0, 2), 2)], ids=str
)
def test_the_convolution_is_a_linear_map_of_each_unfolded_patchs_point(c, geometry):
    layer, (size, stride, padding, dilation) = LorentzConv2d(3, 4, *geometry, c=c).double(), geometry

    def definition(maps):
        patches = with_time(F.unfold(maps, size, dilation, padding, stride).mT, c)
        weight = torch.cat([layer.time_weight[:, None], layer.weight.flatten(1)], 1)
        return F.linear(patches, weight, layer.bias).mT

    maps = maps_of(2, 3, 6, 5)
    torch.testing.assert_close(
        results(lambda x: layer(x).flatten(2), layer, maps), results(definition, layer, maps)
    )


@every_curvature
def test_the_norm_is_its_definition_in_values_and_gradients(c):
    norm, maps = make_norm(c), maps_of(3, 4, 2, 3)
    expected = results(lambda x: norm_by_geoopt(norm, x, c)[0], norm, maps)
    torch.testing.assert_close(results(norm, norm, maps), expected)


@every_curvature
def test_running_statistics_move_a_tenth_of_the_way_and_serve_in_evaluation(c):
    norm, maps, other = make_norm(c), maps_of(3, 4, 2, 3), maps_of(1, 4, 2, 2)
    norm(maps)
    _, mean, spread = norm_by_geoopt(norm, maps, c)
    running = centroid(torch.stack([0.9 * with_time(torch.zeros(4), c), 0.1 * mean]), c), 0.9 + 0.1 * spread
    torch.testing.assert_close((norm.running_mean, norm.running_var), (running[0][1:], running[1]))
    torch.testing.assert_close(norm.eval()(other), norm_by_geoopt(norm, other, c, running)[0])
    with use_statistics(norm, "batch"):
        torch.testing.assert_close(norm(other), norm_by_geoopt(norm, other, c)[0])


def test_refreshed_statistics_are_the_batchs():
    norm, maps = make_norm(0.5), maps_of(3, 4, 2, 3)
    refresh_statistics(norm, [maps])
    torch.testing.assert_close(norm.eval()(maps), norm.train()(maps))


@every_curvature
def test_the_pool_is_the_centroids_tangent_vector(c):
    maps = maps_of(3, 4, 2, 3)
    expected = hyperboloid(c).logmap0(centroid(with_time(maps.flatten(2).mT, c), c))[:, 1:]
    torch.testing.assert_close(LorentzMeanPool2d(c=c).double()(maps), expected)


def chain(c=0.7):
    c = Curvature(c, learnable=True)
    layers = LorentzConv2d(2, 3, 3, padding=1, c=c), LorentzBatchNorm2d(3, c=c), LorentzMeanPool2d(c=c)
    return nn.Sequential(*layers)


def test_first_and_second_derivatives_are_right_for_a_learned_curvature_and_pixels_at_the_origin():
    network, maps = chain().double(), maps_of(2, 2, 2, 2)
    maps[0, :, 0] = 0

    def features(maps, log_ratio):
        return torch.func.functional_call(network, {"0.curvature.log_ratio": log_ratio}, (maps,))

    inputs = maps.requires_grad_(), torch.zeros((), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(features, inputs)
    assert torch.autograd.gradgradcheck(features, inputs, fast_mode=True)


@pytest.mark.parametrize(("centre", "spread"), [(0.5, 1), (3, 1e-2), (0, 1e-4), (0, 1e4), (30, 30)])
def test_float32_is_accurate_on_tight_and_on_far_batches(centre, spread):
    exact, maps = make_norm(1.0), (centre + spread * torch.randn(8, 4, 4, 4))
    norm = copy.deepcopy(exact).float()
    for ours, theirs in zip(results(norm, norm, maps), results(exact, exact, maps.double()), strict=True):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize("value", [0.0, 2.0, 1e4])
def test_equal_pixels_and_one_outlier_stay_finite(value):
    norm, equal = make_norm(1.0).float(), torch.full((4, 4, 16, 16), value)
    outlier = equal.clone()
    outlier[0, 0, 0, 0] = 1e6
    for maps in (equal, outlier):
        assert all(each.isfinite().all() for each in results(norm, norm, maps))


def test_only_the_convolution_takes_half_precision():
    network, maps = chain(), torch.randn(4, 2, 5, 5)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = network(maps)
    assert mixed.dtype == torch.float32
    assert 0 < (mixed - network(maps)).norm() < 0.03 * mixed.norm()


def test_nothing_as_large_as_an_unfolded_map_is_kept():
    maps, sizes = torch.randn(2, 8, 16, 16, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: sizes.append(kept.numel()), lambda _: None):
        LorentzBatchNorm2d(8)(LorentzConv2d(8, 8, 3, padding=1)(maps))
    assert max(sizes) == maps.numel()
