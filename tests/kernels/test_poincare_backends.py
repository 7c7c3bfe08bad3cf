"""One parity suite: each backend of the Poincaré layer against the plain formulas in float64."""

import math

import pytest
import torch

from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.kernels.poincare import arguments, operation
from hypexp.kernels.poincare.arguments import Operands, Options
from tests.kernels.harness import (
    assert_backends_agree,
    device_of,
    outputs_and_gradients,
    recorded_cpu_kernels,
    relative_error,
)
from tests.kernels.layer_cases import (
    BLOCK,
    CHAINS,
    EDGES,
    FAR_OUT,
    WIDE,
    WIDE_TANGENT_BLOCK,
    layer_inputs,
    run_layer,
)

TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9}
SLOW_TRITON = pytest.param("triton", marks=pytest.mark.slow)
fast_backends = pytest.mark.parametrize("kernels", ["cpu", "triton"])
all_backends = pytest.mark.parametrize("kernels", ["torch", "cpu", "triton"])


@fast_backends
@pytest.mark.parametrize("chain", [chain for chain in CHAINS if "frechet" not in chain])
def test_each_chain(kernels, chain):
    assert_backends_agree(run_layer, layer_inputs(**CHAINS[chain]), TOLERANCE[torch.float64], kernels)


@pytest.mark.parametrize("kernels", ["torch", "cpu"])
@pytest.mark.parametrize("chain", CHAINS)
def test_each_chain_in_float32(kernels, chain):
    inputs = layer_inputs(dtype=torch.float32, **CHAINS[chain])
    assert_backends_agree(run_layer, inputs, TOLERANCE[torch.float32], kernels)


@pytest.mark.parametrize("kernels", ["cpu", SLOW_TRITON])
@pytest.mark.parametrize(("chain", "dtype"), [("frechet block", torch.float32), ("frechet", torch.float64)])
def test_the_frechet_mean(kernels, chain, dtype):
    assert_backends_agree(run_layer, layer_inputs(dtype=dtype, **CHAINS[chain]), TOLERANCE[dtype], kernels)


@fast_backends
@pytest.mark.parametrize("edge", EDGES)
def test_the_edges(kernels, edge):
    assert_backends_agree(run_layer, EDGES[edge](), 1e-8, kernels)


@all_backends
@pytest.mark.parametrize("edge", ["zeros", "a zero filter", "at the mean", "long filters", "tiny variance"])
def test_edges_neither_overflow_nor_cancel_in_float32(kernels, edge):
    assert_backends_agree(run_layer, EDGES[edge](), 1e-3, kernels, torch.float32)


@pytest.mark.parametrize("kernels", ["torch", "cpu", SLOW_TRITON])
@pytest.mark.parametrize("case", FAR_OUT)
def test_float32_does_not_cancel_far_out(kernels, case):
    make, tolerance = FAR_OUT[case]
    inputs = {name: value.detach() if torch.is_tensor(value) else value for name, value in make().items()}
    actual = outputs_and_gradients(run_layer, inputs, kernels, torch.float32)["output"]
    assert relative_error(actual, outputs_and_gradients(run_layer, inputs, "torch")["output"]) < tolerance


@pytest.mark.parametrize("kernels", ["cpu", SLOW_TRITON])
@pytest.mark.parametrize(
    "case",
    [
        BLOCK | {"shape": (1, 5, 7, 3), "channels": 17, "stride": [2, 2]},
        {"shape": (2, 3, 9, 8), "kernel": (2, 3), "stride": [3, 2], "dilation": [2, 1], "padding": [0, 2]},
        {"shape": (1, 3, 9, 9), "channels": 2, "kernel": (7, 7), "stride": [2, 2]},
        {"shape": (3, 130, 1, 1), "channels": 2, "kernel": (1, 1)},
        {"shape": (1, 512, 2, 2), "channels": 2, "kernel": (3, 3)},
        {"shape": (3, 512, 1, 1), "statistics": "midpoint", "shortcut": True},
        BLOCK | {"shape": (2, 3, 1, 2), "channels": 260},
        BLOCK | {"shape": (1, 2, 224, 224), "stride": [4, 4]},
    ],
    ids=str,
)
def test_awkward_shapes(kernels, case):
    assert_backends_agree(
        run_layer, layer_inputs(dtype=torch.float32, **case), TOLERANCE[torch.float32], kernels
    )


@fast_backends
def test_a_single_channel(kernels):
    assert_backends_agree(run_layer, layer_inputs((3, 1, 2, 3), **BLOCK), TOLERANCE[torch.float64], kernels)


@fast_backends
def test_channels_last_filters_without_offsets(kernels):
    inputs = layer_inputs(channels=4, kernel=(3, 2)) | {"offset": None}
    inputs["weight"] = inputs["weight"].contiguous(memory_format=torch.channels_last)
    assert_backends_agree(run_layer, inputs, TOLERANCE[torch.float64], kernels)


@all_backends
def test_bfloat16_convolutions_leave_the_geometry_in_float32(kernels):
    # The CPU backend rounds only where PyTorch convolves for it, which it does at this stride.
    case = BLOCK | {"relu": False, "stride": [3, 1]}
    inputs = layer_inputs(dtype=torch.float32, convolution_dtype=torch.bfloat16, **case)
    actual = outputs_and_gradients(run_layer, inputs, kernels)
    expected = outputs_and_gradients(run_layer, inputs, "torch", torch.float64)
    assert {tensor.dtype for tensor in actual.values()} == {torch.float32}
    assert 1e-4 < relative_error(actual["output"], expected["output"]) < 2e-2
    assert all(relative_error(actual[name], expected[name]) < 5e-2 for name in expected)


@all_backends
@pytest.mark.parametrize("learned", [{"inputs"}, {"weight", "bias"}, {"c"}, {"shortcut"}], ids=min)
def test_the_filters_gradient_is_computed_only_if_asked_for(kernels, learned):
    inputs = layer_inputs(**CHAINS["evaluated block"])
    expected = outputs_and_gradients(run_layer, inputs, "torch")
    for name in set(inputs) - learned - {"options"}:
        inputs[name].requires_grad_(False)
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True)
    with profiler, recorded_cpu_kernels() as compiled:
        actual = outputs_and_gradients(run_layer, inputs, kernels)
    torch.testing.assert_close(actual, {name: expected[name] for name in actual}, check_device=False)
    backward = [event for event in profiler.events() if event.name == "aten::convolution_backward"]
    computed = "correlate" in compiled or any(event.concrete_inputs[-1][1] for event in backward)
    # The fast backends take c's gradient from all the others.
    assert computed == ("weight" in learned or ("c" in learned and kernels != "torch"))


@all_backends
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_input_is_not_capped_away(kernels, bad):
    inputs = layer_inputs(**CHAINS["evaluated block"])
    inputs["inputs"].data[1, 0, 0, 0] = bad
    output = outputs_and_gradients(run_layer, inputs, kernels)["output"]
    assert output[0].isfinite().all()
    assert output[1, :, 0, 0].isnan().all()


@pytest.mark.parametrize("kernels", ["torch", "cpu"])
@pytest.mark.parametrize("name", ["inputs", "c", "weight", "offset", "gamma", "bias", "shortcut"])
def test_a_nan_in_any_operand_reaches_the_output(kernels, name):
    inputs = layer_inputs(**BLOCK)
    inputs[name].data.view(-1)[0] = math.nan
    assert outputs_and_gradients(run_layer, inputs, kernels)["output"].isnan().any()


@fast_backends
def test_a_second_derivative_is_refused_with_a_remedy(kernels):
    inputs = layer_inputs(shortcut=True)
    tensors = {name: inputs[name].to(device_of(kernels)) for name in ("inputs", "c", "shortcut")}
    with use_kernels(kernels):
        output = run_layer(inputs["options"], **tensors)[0]
    (gradient,) = torch.autograd.grad(output.sum(), tensors["inputs"], create_graph=True)
    with pytest.raises(UserError, match="kernels=torch"):
        (output.sum() + gradient.square().sum()).backward()


@fast_backends
@pytest.mark.parametrize(
    "case",
    [
        CHAINS["residual"],
        BLOCK,
        CHAINS["evaluated block"],
        BLOCK | {"shape": (3, 2, 1, 1), "kernel": (1, 1)},
        WIDE_TANGENT_BLOCK,
        CHAINS["convolution"] | WIDE,
    ],
    ids=["residual", "block", "evaluated block", "single pixels", "wide tangent block", "wide convolution"],
)
def test_the_compiler_is_told_the_true_shapes_and_strides(kernels, case):
    tensors = layer_inputs(dtype=torch.float32, **case)
    options = Options(**tensors.pop("options") | {"convolution_dtype": torch.bfloat16})
    options = options._replace(channels_last=kernels == "triton" or case.get("channels_last", False))
    layouts = {4: options.layout}
    tensors = {
        name: tensor.detach().to(
            device_of(kernels), memory_format=layouts.get(tensor.dim(), torch.preserve_format)
        )
        for name, tensor in tensors.items()
    }
    operands = Operands(**tensors)
    everything = (*operands, *options, kernels)
    results = operation._operator(*everything)
    wanted = [
        tensor is not None and name in ("c", *arguments.Gradients._fields)
        for name, tensor in operands._asdict().items()
    ]
    backward = (torch.ones_like(results[0]), results, wanted, *everything)

    def described(tensor):
        strides = [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
        return tensor.shape, strides, tensor.dtype

    for actual, promised in [
        (results, operation._describe_forward(*everything)),
        (operation._backward_operator(*backward), operation._describe_backward(*backward)),
    ]:
        assert list(map(described, actual)) == list(map(described, promised))
