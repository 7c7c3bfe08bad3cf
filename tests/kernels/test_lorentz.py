"""The Lorentz layers' CPU backend against their plain backend, in float64."""

import copy
from functools import cache

import pytest
import torch
from torch import nn

from hypexp.kernels.backend import use_kernels
from hypexp.kernels.lorentz import plain
from hypexp.kernels.simd import compiler, launch, tiles
from hypexp.nn import Curvature, LorentzBatchNorm2d, LorentzConv2d
from tests.data.helpers import refused

# Fewer channels than a register holds, whole registers, and a remainder; part of a tile, and several.
SHAPES = [(3, 1, 2, 1), (1, 16, 9, 9), (2, 19, 5, 15), (5, 3, 1, 1)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def make_norm(channels, weight=0.7):
    norm = LorentzBatchNorm2d(channels, c=Curvature(0.4, learnable=True)).double()
    norm.weight.data.fill_(weight), norm.bias.data.normal_(std=0.4)
    norm.running_mean.normal_(), norm.running_var.fill_(1.3)
    return norm


def maps_of(*shape):
    return (torch.randn(shape, dtype=torch.float64) + 0.5).requires_grad_()


def results(kernels, layer, *inputs, order=1, **options):
    """Return the output, the gradients of this `order` and below, and the layer's state afterwards."""
    layer, generator = copy.deepcopy(layer), torch.Generator().manual_seed(1)
    leaves = [leaf for leaf in (*inputs, *layer.parameters()) if leaf.requires_grad]
    with use_kernels(kernels):
        found = last = [layer(*inputs, **options)]
        for remaining in reversed(range(order)):
            loss = sum((each * torch.randn(each.shape, generator=generator)).sum() for each in last)
            last = torch.autograd.grad(loss, leaves, create_graph=remaining > 0, materialize_grads=True)
            found = [*found, *last]
    return found, layer.state_dict()


def assert_backends_agree(layer, *inputs, **options):
    fast, expected = (results(kernels, layer, *inputs, **options) for kernels in ("cpu", "torch"))
    torch.testing.assert_close(fast, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("maps", "relu"), [(1, False), (1, True), (2, True)])
def test_the_norms_output_gradients_and_statistics(shape, training, maps, relu):
    inputs = [maps_of(*shape) for _ in range(maps)]
    assert_backends_agree(make_norm(shape[1]).train(training), *inputs, relu=relu)


@pytest.mark.parametrize("weight", [-0.7, 14.0, -14.0])
def test_a_negative_weight_and_distances_past_the_cap(weight):
    assert_backends_agree(make_norm(5, weight), maps_of(3, 5, 4, 4))


def test_a_bias_of_zero():
    norm = make_norm(5)
    norm.bias.data.zero_()
    assert_backends_agree(norm, maps_of(3, 5, 4, 4))


@pytest.mark.parametrize(
    "geometry", [(3, 1, 1), (7, 2, 3), (1, 2, 0), (3, 1, "same", 2), ((2, 3), (2, 1), (0, 2), 2)], ids=str
)
@pytest.mark.parametrize("shape", SHAPES[1:3], ids=str)
def test_the_convolutions_output_and_gradients(shape, geometry):
    layer = LorentzConv2d(shape[1], 4, *geometry, c=Curvature(0.4, learnable=True)).double()
    assert_backends_agree(layer, maps_of(*shape))


def test_a_convolution_without_a_bias():
    assert_backends_agree(LorentzConv2d(3, 4, 3, bias=False).double(), maps_of(2, 3, 4, 4))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = make_norm(3)
        self.convolution = LorentzConv2d(3, 3, 3, padding=1, c=self.norm.curvature).double()

    def forward(self, maps):
        return self.norm(self.convolution(maps), maps, relu=True)


@pytest.mark.parametrize("training", [True, False])
def test_second_derivatives(training):
    assert_backends_agree(Block().train(training), maps_of(2, 3, 4, 4), order=2)


def test_an_attack_and_a_first_layer_need_only_some_gradients():
    assert_backends_agree(Block().eval().requires_grad_(False), maps_of(2, 3, 4, 4))
    assert_backends_agree(Block(), maps_of(2, 3, 4, 4).detach())


def test_the_cpu_backend_does_not_run_the_plain_one(monkeypatch):
    monkeypatch.delattr(plain, "convolve"), monkeypatch.delattr(plain, "normalise")
    (output, *_), _ = results("cpu", Block(), maps_of(2, 3, 4, 4))
    assert output.any()


def test_the_number_of_threads_changes_no_bit():
    norm, maps, threads, found = make_norm(19), maps_of(7, 19, 9, 9), torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(results("cpu", norm, maps))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("register_bytes", [16, 32])
def test_narrower_registers(register_bytes, monkeypatch):
    narrower = compiler.processor()._replace(register_bytes=register_bytes, register_count=16)
    monkeypatch.setattr(tiles, "processor", lambda: narrower)
    monkeypatch.setattr(launch, "_compiled", cache(launch._compiled.__wrapped__))
    assert_backends_agree(Block(), maps_of(2, 3, 5, 7))


def test_an_empty_batch_is_evaluated():
    assert Block().eval()(maps_of(0, 3, 4, 4)).shape == (0, 3, 4, 4)


def test_a_nan_comes_through_the_relu_without_a_warning(recwarn):
    maps = maps_of(2, 3, 4, 4).detach()
    maps[0, 0, 0, 0] = torch.nan
    assert Block()(maps).isnan().all()
    assert not recwarn


def test_training_may_follow_inference_mode():
    block, maps = Block(), maps_of(2, 3, 11, 3)
    with torch.inference_mode():
        block.eval()(maps)
    assert_backends_agree(block.train(), maps)


def test_a_shortcut_of_another_shape_is_refused():
    with refused("shortcut"):
        make_norm(3)(maps_of(2, 3, 4, 4), maps_of(2, 3, 1, 1))
