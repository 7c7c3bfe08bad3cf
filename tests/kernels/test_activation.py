"""The fused pool, norm and GELU on the CPU, against PyTorch's own functions in float64."""

import pytest
import torch

from hypexp.errors import SINGLE_VALUE, UserError
from hypexp.kernels.activation import plain
from hypexp.kernels.activation.operation import pool_norm_gelu
from hypexp.kernels.activation.plain import Norm
from hypexp.kernels.backend import use_kernels

TOLERANCE = {torch.float64: 1e-13, torch.float32: 2e-6, torch.bfloat16: 8e-3}


def results(function, inputs, pool, training):
    """Return the output, the three gradients and the running statistics."""
    generator = torch.Generator().manual_seed(1)
    dtype = torch.promote_types(inputs.dtype, torch.float32)
    mean, spread, weight, bias = torch.randn(4, inputs.shape[1], generator=generator).to(dtype)
    leaves = [tensor.clone().requires_grad_() for tensor in (inputs, weight, bias)]
    norm = Norm(mean, 1 + spread.square(), *leaves[1:], training, 0.4, 1e-5)
    output = function(leaves[0], pool, norm, 0.7)
    incoming = torch.randn(output.shape, generator=generator).bfloat16().to(output)
    return [output.detach(), *torch.autograd.grad(output, leaves, incoming), *norm[:2]]


def assert_agrees(inputs, pool, training):
    found = results(pool_norm_gelu, inputs, pool, training)
    assert found[0].dtype == inputs.dtype
    for value, truth in zip(found, results(plain.forward, inputs.double(), pool, training), strict=True):
        assert (value - truth).norm() <= TOLERANCE[inputs.dtype] * truth.norm()


def maps(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("pool", [True, False])
@pytest.mark.parametrize("shape", [(19, 5, 7, 6), (3, 64, 4, 5), (9, 33, 3, 3)])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_outputs_gradients_and_statistics(dtype, shape, pool, training):
    assert_agrees(maps(*shape).to(dtype), pool, training)


def test_a_large_mean_and_tied_maxima():
    assert_agrees(maps(4, 5, 6, 6).round().double() + 10, True, True)
    shifted = maps(4, 5, 6, 6) + 1000
    variances = [results(each, shifted, True, True)[-1] for each in (pool_norm_gelu, plain.forward)]
    torch.testing.assert_close(*variances)


@pytest.mark.parametrize("corner", range(4))
def test_a_nan_comes_through_the_pool(corner):
    inputs = maps(2, 5, 2, 2)
    inputs[0, 1].view(-1)[corner] = torch.nan
    outputs = [function(inputs, True, None, 1.0) for function in (pool_norm_gelu, plain.forward)]
    torch.testing.assert_close(*outputs, equal_nan=True)


def test_gelu_holds_far_from_zero():
    inputs = torch.linspace(-200, 200, 4000).view(1, 5, 40, 20)
    torch.testing.assert_close(pool_norm_gelu(inputs, False, None, 1.0), plain.activated(inputs, 1.0))


def test_the_number_of_threads_changes_nothing():
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(results(pool_norm_gelu, maps(40, 5, 7, 6), True, True))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_one_value_a_channel_is_refused_as_by_pytorch():
    with pytest.raises(ValueError, match=SINGLE_VALUE):
        results(pool_norm_gelu, maps(1, 5, 2, 2), True, True)


def test_a_second_derivative_is_refused_and_the_remedy_works():
    def curvature():
        inputs = maps(2, 5, 4, 4).requires_grad_()
        total = pool_norm_gelu(inputs, True, None, 1.0).sum()
        (slope,) = torch.autograd.grad(total, inputs, create_graph=True)
        return torch.autograd.grad(slope.sum(), inputs)[0]

    with pytest.raises(UserError, match="kernels=torch"):
        curvature()
    with use_kernels("torch"):
        assert curvature().abs().sum() > 0
