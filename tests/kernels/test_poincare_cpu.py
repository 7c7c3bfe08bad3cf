"""What is particular to the compiled CPU backend of the Poincaré layer."""

import random
import subprocess
import sys

import pytest
import torch
from llvmlite import binding as llvm

from hypexp.kernels.poincare.cpu import chain
from hypexp.kernels.simd import compiler, direct, launch
from tests.kernels.harness import assert_backends_agree, outputs_and_gradients, recorded_cpu_kernels
from tests.kernels.layer_cases import BLOCK, CHAINS, layer_inputs, run_layer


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


@pytest.mark.parametrize("stages", ["block's second half", "frechet block", "norm"])
def test_the_thread_count_changes_no_bit(stages):
    inputs, results = layer_inputs((37, 5, 9, 11), dtype=torch.float32, **CHAINS[stages]), []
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
        inputs = layer_inputs(shape, 4, (3, 3), c=1e-3, dtype=torch.float32, **bfloat16)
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
            inputs = layer_inputs((3, 5, 9, 7), 6, dtype=dtype, stride=[2, 2], **BLOCK)
            assert_backends_agree(run_layer, inputs, tolerance, "cpu")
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
