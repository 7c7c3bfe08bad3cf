"""What is particular to the Triton backend of the Poincaré layer."""

import pytest
import torch

from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.kernels.cuda import use_tf32
from tests.kernels.harness import DEVICE, assert_backends_agree, outputs_and_gradients, recorded_launches
from tests.kernels.layer_cases import BLOCK, CHAINS, layer_inputs, run_layer


@pytest.mark.slow
def test_programs_walk_over_several_tiles(monkeypatch):
    monkeypatch.setattr("hypexp.kernels.poincare.triton.chain.MAX_WARPS", 8)
    assert_backends_agree(run_layer, layer_inputs((1, 65, 3, 7), statistics="midpoint"), 1e-9)
    monkeypatch.setattr("hypexp.kernels.poincare.triton.chain.MAX_WARPS", 4)
    assert_backends_agree(run_layer, layer_inputs((1, 2, 17, 31), kernel=(1, 1)), 1e-9)


def test_a_demand_for_determinism_is_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with pytest.raises(UserError, match="kernels=torch"):
        outputs_and_gradients(run_layer, layer_inputs(**CHAINS["norm"]), "triton")


def test_too_many_channels_are_refused_with_a_remedy():
    with pytest.raises(UserError, match="kernels=torch"):
        outputs_and_gradients(run_layer, layer_inputs((1, 8193, 1, 1), shortcut=True), "triton")


def test_a_block_takes_few_launches():
    with recorded_launches() as launches:
        outputs_and_gradients(run_layer, layer_inputs(**BLOCK), "triton")
    assert len(launches) == 7


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("shape", [(128, 8, 32, 32), (8, 64, 224, 224), (32, 512, 7, 7)])
def test_backends_agree_at_full_size(shape):
    # Without ReLU: among millions of outputs, rounding puts a few on the other side of its kink.
    assert_backends_agree(
        run_layer, layer_inputs(shape, dtype=torch.float32, **BLOCK | {"relu": False}), 1e-3
    )


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("kernels", ["torch", "triton"])
@pytest.mark.parametrize("chain", ["block's second half", "frechet block"])
def test_a_cuda_graph_replays_on_new_inputs(kernels, chain):
    inputs = layer_inputs(**CHAINS[chain])
    options = inputs.pop("options")
    inputs = {name: tensor.detach().to(DEVICE).requires_grad_() for name, tensor in inputs.items()}

    def step():
        return torch.autograd.grad(run_layer(options, **inputs)[0].square().sum(), list(inputs.values()))

    with use_kernels(kernels), use_tf32(False):
        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = step()
        inputs["inputs"].detach().mul_(0.5)
        graph.replay()
        torch.testing.assert_close(captured, step())


def launch_every_kernel():
    single = {"dtype": torch.float32}
    attack = layer_inputs(
        (1, 8, 2, 2), convolution_dtype=torch.bfloat16, **single, **CHAINS["evaluated block"]
    )
    for name in set(attack) - {"inputs", "options"}:
        attack[name].requires_grad_(False)
    stem = layer_inputs((1, 3, 2, 2), 5, (7, 7), **single) | {"offset": None}
    stem["inputs"].requires_grad_(False), stem["c"].requires_grad_(False)
    variants = [
        layer_inputs((1, 8, 2, 2), **single, **BLOCK),
        layer_inputs((1, 512, 1, 2), 2, (3, 3), **single),
        layer_inputs((1, 512, 1, 2), statistics="midpoint", shortcut=True, **single),
        layer_inputs((1, 3, 2, 2), statistics="frechet", **single),
        layer_inputs((1, 3, 2, 2), shortcut=True),
        attack,
        stem,
    ]
    for inputs in variants:
        outputs_and_gradients(run_layer, inputs, "triton")
