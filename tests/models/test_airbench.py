"""The airbench network, its whitening stem, and its form on the ball."""

import pytest
import torch
from torch.nn import functional as F

from hypexp.kernels.backend import use_kernels
from hypexp.models.backbones.airbench import Airbench
from hypexp.models.whitening import EPS, WhiteningStem
from hypexp.nn import Curvature, PoincareConv2d


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_stem_whitens_the_patches_with_both_signs():
    # Neighbouring pixels are alike, as in photographs.
    images = 30 * (F.interpolate(torch.randn(40, 3, 4, 4), 16, mode="bilinear") + torch.randn(40, 3, 16, 16))
    stem = WhiteningStem(3, 16)
    stem.fit(images.split(17))
    first, second = stem(images).movedim(1, -1).flatten(0, 2).chunk(2, dim=1)
    torch.testing.assert_close(first.T @ first / len(first), torch.eye(12), atol=1e-4, rtol=0)
    torch.testing.assert_close(second, -first)


def test_blank_images_give_bounded_filters():
    stem = WhiteningStem(1, 8)
    stem.fit([torch.zeros(2, 1, 8, 8)])
    torch.testing.assert_close(stem.weight.flatten(1).norm(dim=1), torch.full((8,), EPS**-0.5))


@pytest.mark.parametrize("size", [1, 2, 8, 28, 33, 64, 224])
@pytest.mark.parametrize("channels", [1, 3])
def test_it_fits_any_image_size(size, channels):
    network = Airbench(channels, size, (4, 6, 8)).eval()
    images = torch.randn(2, channels, size, size)
    assert network(images).shape == (2, 8)
    assert network.stem(images).shape[-1] == network.stem.output_size < 64
    if size >= 24:
        assert network(F.interpolate(images, scale_factor=0.75)).shape == (2, 8)


@pytest.mark.parametrize("curvature", [None, Curvature(0.5)], ids=["flat", "ball"])
def test_the_fused_network_computes_what_the_plain_one_does(curvature):
    network, images = Airbench(3, 12, (5, 7), curvature).double(), torch.randn(4, 3, 12, 12).double()
    filters = [each for each in network.parameters() if each.requires_grad]
    found = []
    for backend in ("cpu", "torch"):
        with use_kernels(backend):
            features = network(images)
            found.append([features, *torch.autograd.grad(features.square().sum(), filters)])
    torch.testing.assert_close(*found, rtol=1e-8, atol=1e-10)


def test_on_the_ball_every_trained_convolution_is_hyperbolic_and_the_parameters_are_the_twins():
    flat, ball = Airbench(3, 32, (4, 6, 8)), Airbench(3, 32, (4, 6, 8), Curvature())
    assert sum(isinstance(each, PoincareConv2d) for each in ball.modules()) == 6
    shapes = [{name: each.shape for name, each in network.named_parameters()} for network in (flat, ball)]
    assert shapes[0] == shapes[1]
