"""The fused pool, norm and GELU in each fast backend, against PyTorch's own functions in float64."""

import pytest
import torch

from hypexp.errors import SINGLE_VALUE, UserError
from hypexp.kernels.activation import plain
from hypexp.kernels.activation.operation import pool_norm_gelu
from hypexp.kernels.activation.plain import Norm
from hypexp.kernels.backend import use_kernels
from tests.kernels.harness import DEVICE, device_of, nan_filled_buffers, recorded_launches

TOLERANCE = {torch.float64: 1e-13, torch.float32: 2e-6, torch.bfloat16: 8e-3}
BACKENDS = ["cpu", "triton"]


def on(kernels):
    """Return the operation as that backend runs it, for tensors on the CPU."""

    def operation(inputs, pool, norm, gain):
        moved = Norm(*(each.to(device_of(kernels)) for each in norm[:4]), *norm[4:])
        with use_kernels(kernels):
            outputs = pool_norm_gelu(inputs.to(device_of(kernels)), pool, moved, gain)
        for running, followed in zip(norm[:2], moved[:2], strict=True):
            running.copy_(followed)
        return outputs.cpu()

    return operation


def unit_norm(channels):
    return Norm(*(torch.full((channels,), value) for value in (0.0, 1.0, 1.0, 0.0)), False, 0.0, 1e-12)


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


def assert_agrees(kernels, inputs, pool, training):
    with nan_filled_buffers():
        found = results(on(kernels), inputs, pool, training)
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
    assert_agrees("cpu", maps(*shape).to(dtype), pool, training)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("pool", [True, False])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 5, 7, 6), torch.float64), ((2, 64, 4, 5), torch.float32), ((5, 33, 3, 3), torch.bfloat16)],
)
def test_the_triton_backend_where_programs_walk_over_several_tiles(shape, dtype, pool, training, monkeypatch):
    monkeypatch.setattr("hypexp.kernels.activation.triton.TILE", 256)
    monkeypatch.setattr("hypexp.kernels.activation.triton.MAX_PROGRAMS", 3)
    monkeypatch.setattr("hypexp.kernels.activation.triton.TOTALS_TILING", {"ROWS": 2, "BLOCK": 32})
    with recorded_launches() as launches:
        assert_agrees("triton", maps(*shape).to(dtype), pool, training)
    assert launches


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("pool", [True, False])
@pytest.mark.parametrize("shape", [(100, 64, 31, 31), (400, 256, 3, 3), (33, 24, 15, 16)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_triton_backend_at_full_size(dtype, shape, pool):
    assert_agrees("triton", maps(*shape).to(dtype), pool, True)


@pytest.mark.parametrize("kernels", BACKENDS)
def test_a_large_mean_and_tied_maxima(kernels):
    assert_agrees(kernels, maps(4, 5, 6, 6).round().double() + 10, True, True)
    shifted = maps(4, 5, 6, 6) + 1000
    variances = [results(each, shifted, True, True)[-1] for each in (on(kernels), plain.forward)]
    torch.testing.assert_close(*variances)


@pytest.mark.parametrize("kernels", BACKENDS)
@pytest.mark.parametrize("corner", range(4))
def test_a_nan_comes_through_the_pool(corner, kernels):
    inputs = maps(2, 5, 2, 2)
    inputs[0, 1].view(-1)[corner] = torch.nan
    found = on(kernels)(inputs, True, unit_norm(5), 1.0)
    torch.testing.assert_close(found, plain.forward(inputs, True, None, 1.0), equal_nan=True)


@pytest.mark.parametrize("kernels", BACKENDS)
def test_gelu_holds_far_from_zero(kernels):
    inputs = torch.linspace(-200, 200, 4000).view(1, 5, 40, 20)
    torch.testing.assert_close(on(kernels)(inputs, False, unit_norm(5), 1.0), plain.activated(inputs, 1.0))


def attacked(operation):
    inputs = maps(2, 5, 4, 5).requires_grad_()
    return torch.autograd.grad(operation(inputs, True, unit_norm(5), 0.7).square().sum(), inputs)[0]


def test_an_attack_pays_for_no_sums():
    with recorded_launches() as launches:
        torch.testing.assert_close(attacked(on("triton")), attacked(plain.forward))
    assert len(launches) == 3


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


def launch_every_kernel():
    for pool in (True, False):
        results(on("triton"), maps(2, 64, 2, 2).bfloat16(), pool, True)
    attacked(on("triton"))
