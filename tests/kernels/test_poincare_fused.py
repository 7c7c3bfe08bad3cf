"""The Triton form against the PyTorch form, and what must hold of both."""

import math

import pytest
import torch

from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.kernels.poincare import arguments, operation
from hypexp.kernels.poincare.arguments import Operands, Options
from tests.kernels.harness import (
    DEVICE,
    assert_forms_agree,
    outputs_and_gradients,
    recorded_launches,
    relative_error,
)
from tests.kernels.layer_cases import CHAINS, EDGES, FAR_OUT, layer_inputs, run_layer

TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9}
BLOCK = CHAINS["block's second half"]
both_forms = pytest.mark.parametrize("kernels", ["torch", "triton"])


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("chain", [chain for chain in CHAINS if "frechet" not in chain])
def test_forms_agree_on_each_chain(chain):
    assert_forms_agree(run_layer, layer_inputs(**CHAINS[chain]), TOLERANCE[torch.float64])


@pytest.mark.parametrize(
    ("chain", "dtype"),
    [("frechet block", torch.float32), pytest.param("frechet", torch.float64, marks=pytest.mark.slow)],
)
def test_forms_agree_on_the_frechet_mean(chain, dtype):
    assert_forms_agree(run_layer, layer_inputs(dtype=dtype, **CHAINS[chain]), TOLERANCE[dtype])


@pytest.mark.parametrize("edge", EDGES)
def test_forms_agree_at_the_edges(edge):
    assert_forms_agree(run_layer, EDGES[edge](), 1e-8)


@pytest.mark.parametrize("edge", ["zeros", "a zero filter", "at the mean", "long filters", "tiny variance"])
def test_edges_neither_overflow_nor_cancel_in_float32(edge):
    inputs = {
        name: value.float() if torch.is_tensor(value) else value for name, value in EDGES[edge]().items()
    }
    assert_forms_agree(run_layer, inputs, 1e-3)


@pytest.mark.parametrize(
    "case",
    [
        BLOCK | {"shape": (1, 5, 7, 3), "channels": 17, "stride": [2, 2]},
        {"shape": (2, 3, 9, 8), "kernel": (2, 3), "stride": [3, 2], "dilation": [2, 1], "padding": [0, 2]},
        {"shape": (1, 3, 9, 9), "channels": 2, "kernel": (7, 7), "stride": [2, 2]},
        {"shape": (3, 130, 1, 1), "channels": 2, "kernel": (1, 1)},
        {"shape": (1, 512, 2, 2), "channels": 2, "kernel": (3, 3)},
        {"shape": (3, 512, 1, 1), "statistics": "midpoint", "shortcut": True},
        pytest.param(BLOCK | {"shape": (2, 3, 1, 2), "channels": 260}, marks=pytest.mark.slow),
        pytest.param(BLOCK | {"shape": (1, 2, 224, 224), "stride": [4, 4]}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_forms_agree_on_awkward_shapes(case):
    assert_forms_agree(run_layer, layer_inputs(dtype=torch.float32, **case), TOLERANCE[torch.float32])


def test_forms_agree_on_a_single_channel():
    assert_forms_agree(run_layer, layer_inputs((3, 1, 2, 3), **BLOCK), TOLERANCE[torch.float64])


@pytest.mark.slow
def test_programs_walk_over_several_tiles(monkeypatch):
    monkeypatch.setattr("hypexp.kernels.poincare.triton.chain.MAX_WARPS", 8)
    assert_forms_agree(run_layer, layer_inputs((1, 65, 3, 7), statistics="midpoint"), 1e-9)
    monkeypatch.setattr("hypexp.kernels.poincare.triton.chain.MAX_WARPS", 4)
    assert_forms_agree(run_layer, layer_inputs((1, 2, 17, 31), kernel=(1, 1)), 1e-9)


def test_channels_last_filters_without_offsets():
    inputs = layer_inputs(channels=4, kernel=(3, 2)) | {"offset": None}
    inputs["weight"] = inputs["weight"].contiguous(memory_format=torch.channels_last)
    assert_forms_agree(run_layer, inputs, TOLERANCE[torch.float64])


@both_forms
def test_bfloat16_convolutions_leave_the_geometry_in_float32(kernels):
    inputs = layer_inputs(dtype=torch.float32, convolution_dtype=torch.bfloat16, **BLOCK | {"relu": False})
    actual = outputs_and_gradients(run_layer, inputs, kernels)
    expected = outputs_and_gradients(run_layer, inputs, "torch", torch.float64)
    assert {tensor.dtype for tensor in actual.values()} == {torch.float32}
    assert 1e-4 < relative_error(actual["output"], expected["output"]) < 2e-2
    assert all(relative_error(actual[name], expected[name]) < 5e-2 for name in expected)


@both_forms
@pytest.mark.parametrize("learned", [{"inputs"}, {"weight", "bias"}, {"c"}, {"shortcut"}], ids=min)
def test_only_the_gradients_asked_for_are_computed(kernels, learned):
    inputs = layer_inputs(**CHAINS["evaluated block"])
    expected = outputs_and_gradients(run_layer, inputs, "torch")
    for name in set(inputs) - learned - {"options"}:
        inputs[name].requires_grad_(False)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
    ) as profile:
        actual = outputs_and_gradients(run_layer, inputs, kernels)
    torch.testing.assert_close(actual, {name: expected[name] for name in actual})
    masks = [
        event.concrete_inputs[-1] for event in profile.events() if event.name == "aten::convolution_backward"
    ]
    assert any(mask[1] for mask in masks) == bool(learned & {"weight", "c"})


@both_forms
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_is_not_capped_away(kernels):
    inputs = layer_inputs(**CHAINS["evaluated block"])
    inputs["inputs"].data[1, 0, 0, 0] = math.nan
    output = outputs_and_gradients(run_layer, inputs, kernels)["output"]
    assert output[0].isfinite().all()
    assert output[1, :, 0, 0].isnan().all()


@both_forms
@pytest.mark.parametrize("chain", ["residual", "block's second half", "evaluated block"])
def test_the_compiler_is_told_the_true_shapes_and_strides(kernels, chain):
    tensors = layer_inputs(dtype=torch.float32, **CHAINS[chain])
    options = Options(**tensors.pop("options") | {"convolution_dtype": torch.bfloat16})
    layout = torch.channels_last if kernels == "triton" else torch.contiguous_format
    tensors = {
        name: tensor.detach().to(DEVICE, memory_format=layout if tensor.dim() == 4 else torch.preserve_format)
        for name, tensor in tensors.items()
    }
    operands = Operands(**tensors)
    everything = (*operands, *options, kernels == "triton")
    results = operation._operator(*everything)
    wanted = [
        tensor is not None and name in ("c", *arguments.Gradients._fields)
        for name, tensor in operands._asdict().items()
    ]
    backward = (torch.ones_like(results[0]), results, wanted, *everything)
    for actual, described in [
        (results, operation._describe_forward(*everything)),
        (operation._backward_operator(*backward), operation._describe_backward(*backward)),
    ]:
        assert [(t.shape, t.stride(), t.dtype) for t in actual] == [
            (t.shape, t.stride(), t.dtype) for t in described
        ]


@pytest.mark.parametrize("kernels", ["torch", pytest.param("triton", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", FAR_OUT)
def test_float32_does_not_cancel_far_out(kernels, case):
    make, tolerance = FAR_OUT[case]
    inputs = {name: value.detach() if torch.is_tensor(value) else value for name, value in make().items()}
    actual = outputs_and_gradients(run_layer, inputs, kernels, torch.float32)["output"]
    assert relative_error(actual, outputs_and_gradients(run_layer, inputs, "torch")["output"]) < tolerance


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
def test_forms_agree_at_full_size(shape):
    # Without ReLU: among millions of outputs, rounding puts a few on the other side of its kink.
    assert_forms_agree(run_layer, layer_inputs(shape, dtype=torch.float32, **BLOCK | {"relu": False}), 1e-3)


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@both_forms
@pytest.mark.parametrize("chain", ["block's second half", "frechet block"])
def test_a_cuda_graph_replays_on_new_inputs(kernels, chain):
    inputs = layer_inputs(**CHAINS[chain])
    options = inputs.pop("options")
    inputs = {name: tensor.detach().to(DEVICE).requires_grad_() for name, tensor in inputs.items()}

    def step():
        return torch.autograd.grad(run_layer(options, **inputs)[0].square().sum(), list(inputs.values()))

    with use_kernels(kernels):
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
