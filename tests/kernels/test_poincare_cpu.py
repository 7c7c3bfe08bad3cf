"""What is particular to the compiled CPU backend of the Poincaré layer."""

import random
import subprocess
import sys

import pytest
import torch
from llvmlite import binding as llvm

from hypexp.kernels.backend import use_kernels
from hypexp.kernels.poincare.cpu import chain
from hypexp.kernels.simd import compiler, direct, launch
from hypexp.models import PoincareResNet
from hypexp.nn import Curvature, PoincareConv2d, PoincareResidualBlock
from tests.kernels.harness import (
    assert_backends_agree,
    outputs_and_gradients,
    recorded_cpu_kernels,
    relative_error,
)
from tests.kernels.layer_cases import (
    BLOCK,
    CHAINS,
    TANGENT_BLOCK,
    TANGENT_CHAINS,
    WIDE,
    WIDE_TANGENT_BLOCK,
    layer_inputs,
    run_layer,
)


@pytest.fixture(autouse=True)
def no_kept_jobs():
    """Some tests change what jobs are laid out from."""
    for cache in (chain._Forward, chain._Backward):
        cache.cache_clear()
    yield
    for cache in (chain._Forward, chain._Backward):
        cache.cache_clear()


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("own", [True, False], ids=["own convolution", "library convolution"])
def test_random_geometries(seed, own, monkeypatch):
    monkeypatch.setattr(direct, "MAX_CHANNELS", 100 * own)
    draw = random.Random(seed).randint
    kernel, dilation = (draw(1, 4), draw(1, 4)), [draw(1, 2), draw(1, 2)]
    sides = [(size - 1) * spacing + draw(1, 14) for size, spacing in zip(kernel, dilation, strict=True)]
    geometry = {"stride": [draw(1, 2), draw(1, 2)], "padding": [draw(0, 3), draw(0, 3)], "dilation": dilation}
    inputs = layer_inputs(
        (draw(1, 40), draw(1, 7), *sides), draw(1, 10), **BLOCK | {"kernel": kernel}, **geometry
    )
    with recorded_cpu_kernels() as compiled:
        assert_backends_agree(run_layer, inputs, 1e-9, "cpu")
    assert ("convolve" in compiled) == own


@pytest.mark.parametrize("seed", range(20))
def test_random_channels_last_geometries(seed):
    draw = random.Random(seed).randint
    kernel, dilation = (draw(1, 3), draw(1, 3)), [draw(1, 2), draw(1, 2)]
    sides = [(size - 1) * spacing + draw(4, 12) for size, spacing in zip(kernel, dilation, strict=True)]
    geometry = {"stride": [draw(1, 3), draw(1, 3)], "padding": [draw(0, 2), draw(0, 2)], "dilation": dilation}
    case = WIDE_TANGENT_BLOCK | {"shape": (draw(2, 12), draw(2, 20), *sides), "kernel": kernel}
    inputs = layer_inputs(channels=draw(17, 33), **case, **geometry)
    assert_backends_agree(run_layer, inputs, 1e-9, "cpu")
    assert run_layer(**inputs)[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("chain", TANGENT_CHAINS)
@pytest.mark.parametrize(
    ("layout", "dtype", "tolerance"),
    [({}, torch.float64, 1e-9), ({}, torch.float32, 1e-4), (WIDE, torch.float32, 1e-4)],
    ids=["float64", "float32", "channels last"],
)
def test_the_tangent_norm(chain, layout, dtype, tolerance):
    inputs = layer_inputs(dtype=dtype, **TANGENT_CHAINS[chain], **layout)
    assert_backends_agree(run_layer, inputs, tolerance, "cpu")


@pytest.mark.parametrize("edge", [{"max_theta": 1.0}, {"length": 3.0}, {"c": 1e-3}], ids=str)
@pytest.mark.parametrize("layout", [{}, WIDE], ids=["contiguous", "channels last"])
def test_the_tangent_norm_at_the_edges(edge, layout):
    assert_backends_agree(run_layer, layer_inputs(**TANGENT_BLOCK, **edge, **layout), 1e-8, "cpu")


def test_the_tangent_norm_finds_a_small_variance_beside_a_large_mean():
    inputs = layer_inputs((8, 3, 16, 16), dtype=torch.float32, length=1e-3, **TANGENT_BLOCK)
    inputs["offset"].data[:] = 0.5
    expected = outputs_and_gradients(run_layer, inputs, "torch", torch.float64)["output 1"]
    assert (expected[0].square() / expected[1]).min() > 1e5
    assert relative_error(run_layer(**inputs)[1][1], expected[1]) < 1e-3


@pytest.mark.parametrize(
    "chain",
    ["convolution", "residual", pytest.param("frechet block", marks=pytest.mark.slow), "block's second half"],
)
def test_the_other_chains_on_channels_last_maps(chain):
    assert_backends_agree(run_layer, layer_inputs(dtype=torch.float32, **CHAINS[chain], **WIDE), 1e-4, "cpu")


@pytest.mark.parametrize("shape", [(70, 19, 1, 1), (1, 19, 1, 2), (0, 19, 3, 3)], ids=str)
def test_the_smallest_channels_last_maps(shape):
    inputs = layer_inputs(shape, kernel=(3, 3), channels_last=True, dtype=torch.float32)
    assert_backends_agree(run_layer, inputs, 1e-4, "cpu")


def test_a_nan_in_a_channels_last_map_stays_in_its_patches():
    inputs = layer_inputs(kernel=(3, 3), dtype=torch.float32, **WIDE)
    inputs["inputs"].data[-1, 0, -1, -1] = torch.nan
    expected = torch.zeros(3, 19, 7, 5, dtype=torch.bool)
    expected[-1, :, -2:, -2:] = True
    assert torch.equal(run_layer(**inputs)[0].isnan(), expected)


def assert_bfloat16_maps_agree():
    """Check a lone convolution that reads and writes bfloat16, against float64 on the same numbers."""
    rounding = {"convolution_dtype": torch.bfloat16, "output_dtype": torch.bfloat16}
    inputs = layer_inputs(kernel=(3, 3), dtype=torch.float32, **WIDE, **rounding) | {"offset": None}
    inputs |= {"inputs": inputs["inputs"].bfloat16(), "c": inputs["c"].detach()}
    assert_backends_agree(run_layer, inputs, 8e-3, "cpu")
    return outputs_and_gradients(run_layer, inputs, "cpu")


def test_bfloat16_maps_keep_their_precision_and_layout():
    results = assert_bfloat16_maps_agree()
    for name in ("output", "grad inputs"):
        assert results[name].dtype == torch.bfloat16
        assert results[name].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("rounds_output", "learn_c", "expected"),
    [(False, False, torch.float32), (True, False, torch.bfloat16), (True, True, torch.float32)],
)
def test_an_output_is_rounded_only_if_allowed_and_c_is_fixed(rounds_output, learn_c, expected):
    layer = PoincareConv2d(19, 19, 3, bias=False, c=Curvature(0.1, learn_c))
    layer.rounds_output = rounds_output
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(torch.rand(2, 19, 4, 4).to(memory_format=torch.channels_last)).dtype == expected


def test_a_narrow_block_computes_the_same_under_autocast():
    block, images = PoincareResidualBlock(3, 3, norm="tangent"), torch.rand(2, 3, 4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = block(images)
    assert torch.equal(under_autocast, block(images))


@pytest.mark.parametrize("learn_c", [False, True])
def test_an_output_may_be_changed_in_place(learn_c):
    layer, images = PoincareConv2d(3, 3, 3, c=Curvature(0.5, learn_c)), torch.rand(2, 3, 4, 4)
    expected = torch.autograd.grad((2 * layer(images)).sum(), list(layer.parameters()))
    actual = torch.autograd.grad(layer(images).mul_(2).sum(), list(layer.parameters()))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_saved_tensors_may_come_back_in_another_layout():
    inputs = layer_inputs(dtype=torch.float32, **WIDE_TANGENT_BLOCK)
    expected = outputs_and_gradients(run_layer, inputs, "cpu")
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().contiguous(), lambda x: x):
        actual = outputs_and_gradients(run_layer, inputs, "cpu")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_network_that_changes_layout_on_the_way_matches_the_plain_backend():
    images, results = torch.rand(3, 3, 8, 8, dtype=torch.float64), {}
    for backend in ("cpu", "torch"):
        torch.manual_seed(0)
        model = PoincareResNet(3, (4, 33, 34), 8, norm="tangent", learn_c=True).double()
        with use_kernels(backend), recorded_cpu_kernels() as compiled:
            logits = model(images)
            gradients = torch.autograd.grad(logits.square().sum(), list(model.parameters()))
        assert ({"convolve", "add_radial"} <= set(compiled)) == (backend == "cpu")
        results[backend] = logits, gradients, model.state_dict()
    torch.testing.assert_close(results["cpu"], results["torch"])


@pytest.mark.parametrize(
    "case",
    [
        BLOCK,
        CHAINS["frechet block"],
        CHAINS["norm"],
        TANGENT_BLOCK,
        CHAINS["norm"] | WIDE | {"shape": (37, 19, 9, 11)},
    ],
    ids=["block", "frechet block", "norm", "tangent block", "channels-last norm"],
)
def test_the_thread_count_changes_no_bit(case):
    inputs, results = layer_inputs(dtype=torch.float32, **{"shape": (37, 5, 9, 11)} | case), []
    inputs["c"].requires_grad_(False)
    try:
        for threads in (1, 3, 3):
            torch.set_num_threads(threads)
            results.append(outputs_and_gradients(run_layer, inputs, "cpu"))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_in_bfloat16_the_gradient_of_a_small_c_is_as_accurate_as_the_plain_backends():
    """It is a difference of nearly equal sums, so none may carry the backward convolution's rounding."""
    errors = {"cpu": 0.0, "torch": 0.0}
    for side in range(4, 12):
        shape, bfloat16 = (4, 3, side, 5), {"convolution_dtype": torch.bfloat16}
        inputs = layer_inputs(shape, 17, (3, 3), channels_last=True, c=1e-3, dtype=torch.float32, **bfloat16)
        exact = outputs_and_gradients(run_layer, inputs, "torch", torch.float64)["grad c"]
        for backend in errors:
            errors[backend] += abs(outputs_and_gradients(run_layer, inputs, backend)["grad c"] - exact).item()
    assert errors["cpu"] < 2 * errors["torch"]


@pytest.mark.parametrize("name", ["weight", "offset", "bias", "shortcut", "mean"])
def test_an_operand_of_the_wrong_shape_is_refused_before_a_kernel_reads_it(name):
    inputs = layer_inputs(**CHAINS["evaluated block"])
    inputs[name] = inputs[name][:, :2] if inputs[name].dim() > 1 else inputs[name][:2]
    with pytest.raises(ValueError, match=name):
        run_layer(**inputs)


def test_other_sizes_compile_nothing():
    outputs_and_gradients(run_layer, layer_inputs((2, 3, 4, 5), **BLOCK), "cpu")
    before = launch._compiled.cache_info().misses
    outputs_and_gradients(run_layer, layer_inputs((7, 11, 9, 6), 13, max_theta=4.0, **BLOCK), "cpu")
    assert launch._compiled.cache_info().misses == before


@pytest.mark.slow
@pytest.mark.parametrize(("name", "feature"), [("haswell", "avx2"), ("x86-64", "sse2")])
def test_processors_with_narrower_registers(name, feature, monkeypatch):
    if not llvm.get_host_cpu_features().get(feature):
        pytest.skip(f"needs {feature}")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: name)
    features = llvm.FeatureMap(dict.fromkeys({"avx", "avx2", "fma"} if feature == "avx2" else {"sse2"}, True))
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
    caches = (compiler.processor, launch._compiled)
    try:
        for cache in caches:
            cache.cache_clear()
        for dtype, tolerance in ((torch.float32, 1e-4), (torch.float64, 1e-9)):
            narrow = {"shape": (3, 5, 9, 7), "channels": 6}
            for case in (BLOCK | narrow | {"stride": [2, 2]}, TANGENT_BLOCK | narrow, WIDE_TANGENT_BLOCK):
                assert_backends_agree(run_layer, layer_inputs(dtype=dtype, **case), tolerance, "cpu")
        assert_bfloat16_maps_agree()
    finally:
        for cache in caches:
            cache.cache_clear()


@pytest.mark.slow
def test_the_other_backends_do_not_import_the_compiler():
    program = """
import sys, torch
from hypexp.cli import status
from hypexp.kernels.backend import use_kernels
from hypexp.nn import PoincareLinear
for backend in ("torch", "triton"):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with use_kernels(backend):
        PoincareLinear(2, 2, device=device)(torch.ones(1, 2, device=device)).sum().backward()
assert "llvmlite" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
