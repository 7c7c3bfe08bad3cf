"""The simulated GPU refuses what a real one does. On a machine with a GPU, these tests show the real one."""

import io

import numpy as np
import pytest
import torch
from torch import nn

from tests.cuda.gpu import IS_REAL, a_gpu, no_waiting

only_simulated = pytest.mark.skipif(IS_REAL, reason="a real GPU lets this pass in silence")

# Each takes a vector on the GPU.
MIXED_DEVICES = {
    "sum": lambda x: x + torch.ones(3),
    "layer": lambda x: nn.Linear(3, 2)(x),
    "stack": lambda x: torch.stack([x[0], torch.tensor(1.0)]),
    "total on the host": lambda x: torch.zeros(()).add_(x.sum()),
    "index of a host tensor": lambda x: torch.ones(3)[x.long()],
    "index_select": lambda x: x.index_select(0, torch.tensor([0])),
}
WAITS = {
    "item": lambda x: x[0].item(),
    "if": lambda x: bool(x.any()),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "constant": lambda x: torch.tensor([1.0, 2.0], device=x.device),
    "upload": lambda x: torch.ones(3).to(x.device),
    "list as an index": lambda x: x[[0, 2]],
    "inverse": lambda x: torch.linalg.inv((x + 1).diag()),
}
ALLOWED = {
    "number on the host": lambda x: x * torch.tensor(2.0),
    "masked fill": lambda x: x.masked_fill(x > 0, 1.0),
    "gather": lambda x: x[x.long()],
    "draw": lambda x: torch.rand_like(x),
    "one-hot": lambda x: nn.functional.one_hot(x.long(), 3),
}


@pytest.fixture
def x():
    with a_gpu():
        yield torch.arange(3.0, device="cuda")


@pytest.mark.parametrize("mistake", MIXED_DEVICES)
def test_mixed_devices_fail(mistake, x):
    with pytest.raises(RuntimeError, match="device"):
        MIXED_DEVICES[mistake](x)


@pytest.mark.parametrize("convert", [lambda x: x.numpy(), np.asarray], ids=["numpy", "asarray"])
def test_numpy_fails_until_the_tensor_is_on_the_host(convert, x):
    with pytest.raises(TypeError, match="numpy"):
        convert(x)
    assert convert(x.cpu()).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("device", "other"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_generator_serves_only_its_own_device(device, other, x):
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(3, device=device, generator=torch.Generator(other))
    assert torch.rand(3, device=device, generator=torch.Generator(device)).device.type == device


@pytest.mark.parametrize("wait", WAITS)
def test_the_host_may_wait_only_outside_a_step(wait, x):
    WAITS[wait](x)
    with no_waiting(), pytest.raises(RuntimeError, match="synchronizing"):
        WAITS[wait](x)


@pytest.mark.parametrize("operation", ALLOWED)
def test_what_needs_no_wait_stays_on_the_gpu(operation, x):
    with no_waiting():
        assert ALLOWED[operation](x).is_cuda


def test_a_wait_in_the_backward_pass_fails(x):
    x.requires_grad_().register_hook(lambda gradient: gradient * gradient.max().item())
    with no_waiting(), pytest.raises(RuntimeError, match="synchronizing"):
        x.sum().backward()


@only_simulated
def test_a_draw_on_the_host_fails_inside_a_step(x):
    with no_waiting(), pytest.raises(RuntimeError, match="draws on the host"):
        x * torch.rand(())


def test_a_kernel_refuses_a_host_tensor(x):
    from hypexp.kernels.poincare.triton.forward_kernels import distances_kernel

    sizes = {"CHANNELS": 2, "ROWS": 2, "BLOCK": 2, "MAX_THETA": 1.0, "MAX_VERSINE": 1.0}
    with pytest.raises(ValueError, match="cpu tensor"):
        distances_kernel[(1,)](x, torch.zeros(2, 6, dtype=torch.float64), 1, **sizes)


def test_a_graph_repeats_the_gpus_work_and_none_of_the_hosts(x):
    graph, factor = torch.cuda.CUDAGraph(), torch.tensor(2.0)
    with torch.cuda.graph(graph):
        product = x * factor
    graph.replay()
    x += 1
    factor += 1
    graph.replay()
    assert product.tolist() == [2, 4, 6]


def test_a_model_learns_as_on_the_cpu_and_can_be_saved(x):
    def trained(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model.to(device)(torch.randn(5, 3).to(device)).sum().backward()
        optimizer.step()
        file = io.BytesIO()
        torch.save(model.state_dict(), file)
        return torch.load(io.BytesIO(file.getvalue()), map_location="cpu")

    torch.testing.assert_close(trained("cuda"), trained("cpu"))
