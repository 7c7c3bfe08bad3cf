"""What is particular to the Triton backend of the Poincaré layer."""

import pytest
import torch

from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.kernels.cuda import use_tf32
from tests.kernels.harness import DEVICE, assert_backends_agree, outputs_and_gradients, recorded_launches
from tests.kernels.layer_cases import BLOCK, CHAINS, TANGENT_BLOCK, TANGENT_CHAINS, layer_inputs, run_layer


@pytest.mark.slow
def test_programs_walk_over_several_tiles(monkeypatch):
    monkeypatch.setattr("hypexp.kernels.poincare.triton.chain.MAX_WARPS", 16)
    assert_backends_agree(run_layer, layer_inputs((1, 65, 5, 7), statistics="midpoint"), 1e-9)
    monkeypatch.setattr("hypexp.kernels.poincare.triton.chain.MAX_WARPS", 8)
    assert_backends_agree(run_layer, layer_inputs((1, 2, 17, 31), kernel=(1, 1)), 1e-9)
    assert_backends_agree(run_layer, layer_inputs((1, 2, 3, 7), 65, **TANGENT_BLOCK), 1e-9)


@pytest.mark.parametrize("chain", TANGENT_CHAINS)
def test_each_chain_with_the_tangent_norm(chain):
    assert_backends_agree(run_layer, layer_inputs(**TANGENT_CHAINS[chain]), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "tolerance"),
    [
        ({"max_theta": 1.0}, 1e-8),
        ({"length": 3.0}, 1e-8),
        ({"c": 1e-3}, 1e-8),
        ({"relu": False, "shortcut": False}, 1e-9),
        ({"shape": (3, 1, 2, 3)}, 1e-9),
        ({"shape": (1, 5, 7, 3), "channels": 17, "stride": [2, 2], "dtype": torch.float32}, 1e-4),
        ({"relu": False, "dtype": torch.float32, "convolution_dtype": torch.bfloat16}, 5e-2),
    ],
    ids=str,
)
def test_the_tangent_norm_at_the_edges(case, tolerance):
    assert_backends_agree(run_layer, layer_inputs(**TANGENT_BLOCK | case), tolerance)


def test_the_tangent_norms_variance_does_not_cancel_in_float32():
    inputs = layer_inputs(length=1e-2, **TANGENT_BLOCK)
    inputs["offset"].data.fill_(1.0)
    expected = outputs_and_gradients(run_layer, inputs, "torch")["output 1"]
    assert (expected[1] < 1e-4 * expected[0].square()).all()
    actual = outputs_and_gradients(run_layer, inputs, "triton", torch.float32)["output 1"]
    torch.testing.assert_close(actual.double(), expected, rtol=1e-3, atol=0)


def in_bfloat16(**chain):
    rounding = {"convolution_dtype": torch.bfloat16, "output_dtype": torch.bfloat16}
    inputs = layer_inputs(dtype=torch.float32, **chain, **rounding)
    return inputs | {"inputs": inputs["inputs"].bfloat16(), "c": inputs["c"].detach()}


def test_a_lone_convolution_reads_and_writes_bfloat16_at_the_cost_of_one_rounding():
    inputs = in_bfloat16(shape=(3, 19, 7, 5), kernel=(3, 3))
    wide = {"inputs": inputs["inputs"].float(), "options": inputs["options"] | {"output_dtype": None}}
    assert_backends_agree(run_layer, inputs | wide, 5e-2)
    rounded, exact = (outputs_and_gradients(run_layer, each, "triton") for each in (inputs, inputs | wide))
    assert rounded["output"].dtype == rounded["grad inputs"].dtype == torch.bfloat16
    torch.testing.assert_close(rounded, exact, rtol=2**-7, atol=0, check_dtype=False)


def test_a_norm_reads_bfloat16_and_leaves_its_output_unrounded():
    inputs = in_bfloat16(**TANGENT_BLOCK | {"relu": False})
    assert_backends_agree(run_layer, inputs, 5e-2)
    assert outputs_and_gradients(run_layer, inputs, "triton")["output"].dtype == torch.float32


def test_a_demand_for_determinism_is_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with pytest.raises(UserError, match="kernels=torch"):
        outputs_and_gradients(run_layer, layer_inputs(**CHAINS["norm"]), "triton")


def test_too_many_channels_are_refused_with_a_remedy():
    with pytest.raises(UserError, match="kernels=torch"):
        outputs_and_gradients(run_layer, layer_inputs((1, 8193, 1, 1), shortcut=True), "triton")


@pytest.mark.parametrize(("block", "count"), [(BLOCK, 7), (TANGENT_BLOCK, 6)], ids=["midpoint", "tangent"])
def test_a_block_takes_few_launches(block, count):
    with recorded_launches() as launches:
        outputs_and_gradients(run_layer, layer_inputs(**block), "triton")
    assert len(launches) == count


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("shape", [(128, 8, 32, 32), (8, 64, 224, 224), (32, 512, 7, 7)])
@pytest.mark.parametrize("block", [BLOCK, TANGENT_BLOCK], ids=["midpoint", "tangent"])
def test_backends_agree_at_full_size(block, shape):
    # Without ReLU: among millions of outputs, rounding puts a few on the other side of its kink.
    assert_backends_agree(
        run_layer, layer_inputs(shape, dtype=torch.float32, **block | {"relu": False}), 1e-3
    )


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("kernels", ["torch", "triton"])
@pytest.mark.parametrize("chain", ["block's second half", "frechet block", "tangent block's second half"])
def test_a_cuda_graph_replays_on_new_inputs(kernels, chain):
    inputs = layer_inputs(**(CHAINS | TANGENT_CHAINS)[chain])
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


def attacked(chain):
    inputs = layer_inputs((1, 8, 2, 2), convolution_dtype=torch.bfloat16, dtype=torch.float32, **chain)
    for name in set(inputs) - {"inputs", "options"}:
        inputs[name].requires_grad_(False)
    return inputs


def launch_every_kernel():
    single = {"dtype": torch.float32}
    stem = layer_inputs((1, 3, 2, 2), 5, (7, 7), **single) | {"offset": None}
    stem["inputs"].requires_grad_(False), stem["c"].requires_grad_(False)
    variants = [
        layer_inputs((1, 8, 2, 2), **single, **BLOCK),
        layer_inputs((1, 512, 1, 2), 2, (3, 3), **single),
        layer_inputs((1, 512, 1, 2), statistics="midpoint", shortcut=True, **single),
        layer_inputs((1, 3, 2, 2), statistics="frechet", **single),
        layer_inputs((1, 3, 2, 2), shortcut=True),
        layer_inputs((1, 8, 2, 2), **single, **TANGENT_CHAINS["tangent block's first half"]),
        layer_inputs((1, 2, 1, 2), 512, **single, **TANGENT_BLOCK),
        layer_inputs((1, 2, 2, 2), **TANGENT_BLOCK),
        attacked(CHAINS["evaluated block"]),
        attacked(TANGENT_CHAINS["evaluated tangent block"]),
        stem,
        in_bfloat16(shape=(1, 64, 2, 2), kernel=(3, 3)),
    ]
    for inputs in variants:
        outputs_and_gradients(run_layer, inputs, "triton")
