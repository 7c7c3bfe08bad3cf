"""Values and gradients against HypLL's, in float64."""

import pytest
import torch

from hypexp import nn
from hypexp.kernels.backend import use_kernels
from hypexp.models import PoincareResNet
from scripts.benchmark.peer import FLOAT64_MAX_THETA, Peer, as_theirs

TOLERANCE = 1e-6


def ball():
    return {"c": nn.Curvature(0.3, learnable=True), "max_theta": FLOAT64_MAX_THETA}


def assert_parity(ours, *shapes, perturb=True, scale=0.4):
    ours = ours.double()
    with torch.no_grad():
        for parameter in ours.parameters() if perturb else []:
            parameter += 0.05 * torch.randn_like(parameter)
    theirs = Peer(ours)
    inputs = [(scale * torch.randn(shape, dtype=torch.float64)).requires_grad_() for shape in shapes]
    actual, expected = ours(*inputs), theirs(*inputs)
    log_ratio = next(value for name, value in ours.named_parameters() if name.endswith("log_ratio"))
    own = [log_ratio, *(parameter for parameter, _ in theirs.pairs)]
    assert len(own) == len(list(ours.parameters()))

    incoming, c = torch.randn_like(actual), theirs.ball.c.value
    gradients = list(torch.autograd.grad(actual, [*own, *inputs], incoming))
    gradients[: len(own)] = [gradients[0] / c, *map(as_theirs, gradients[1 : len(own)])]
    references = torch.autograd.grad(expected, [c, *theirs.leaves(), *inputs], incoming)
    for value, reference in zip([actual, *gradients], [expected, *references], strict=True):
        assert (value - reference).abs().max() <= TOLERANCE * max(1, reference.abs().max())


@pytest.fixture(autouse=True, params=["torch", "cpu"])
def backend(request):
    with use_kernels(request.param):
        yield


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 1, 1), (3, 2, 1), (1, 2, 0), (5, 1, 0)])
def test_convolution(size, stride, padding):
    assert_parity(nn.PoincareConv2d(3, 5, size, stride, padding, **ball()), (2, 3, 7, 6))


def test_convolution_with_the_zero_filters_of_the_papers_initialisation():
    assert_parity(nn.PoincareConv2d(2, 5, 1, init="identity", **ball()), (2, 2, 3, 3), perturb=False)


def test_linear():
    assert_parity(nn.PoincareLinear(6, 4, **ball()), (5, 6))


@pytest.mark.parametrize("method", ["midpoint", "frechet"])
def test_batch_norm(method):
    assert_parity(nn.PoincareBatchNorm2d(4, method=method, **ball()), (3, 4, 5, 2))


@pytest.mark.parametrize("relu", [False, True])
def test_residual(relu):
    assert_parity(nn.MobiusResidual(relu, **ball()), (2, 4, 3, 3), (2, 4, 3, 3))


@pytest.mark.parametrize(
    ("norm", "stem"), [("midpoint", "cifar"), ("frechet", "cifar"), ("midpoint", "imagenet")]
)
def test_whole_network(norm, stem):
    model = PoincareResNet(5, (3, 4, 6), 8, learn_c=True, norm=norm, stem=stem, max_theta=FLOAT64_MAX_THETA)
    side = 40 if stem == "imagenet" else 10
    assert_parity(model, (4, 3, side, side))
