"""The CPU kernels' elementary functions, and their compiler's cache."""

import ctypes
import math
import os
import subprocess
import sys

import pytest
import torch

from hypexp.kernels.simd import compiler
from hypexp.kernels.simd.functions import asinh, hyperbolic_angle, sinh_and_cosh, sinh_and_versine
from hypexp.kernels.simd.launch import Buffer, Pipeline, bind
from hypexp.kernels.simd.tracing import loop

LANES = 8
ANSWER = "define i64 @answer() {\nret i64 42\n}"


def elementary(x, sinh, cosh, results, count):
    for place in loop(count, step=LANES):
        angle = hyperbolic_angle((sinh + place).load(LANES), (cosh + place).load(LANES))
        for row, value in enumerate([*sinh_and_versine((x + place).load(LANES)), angle]):
            (results + (count * row + place)).store(value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_elementary_functions_are_right_to_a_few_roundings_and_keep_a_nan(dtype):
    x = torch.logspace(-12, math.log10(80), 1000 * LANES, dtype=dtype)
    x[:2] = torch.tensor([0, math.nan])
    exact, results = x.double(), x.new_empty(3, len(x))
    sinh, cosh = exact.sinh().to(dtype), exact.cosh().to(dtype)
    tensors = {"x": x, "sinh": sinh, "cosh": cosh, "results": results}
    Pipeline([bind(elementary, **{name: Buffer(name, dtype) for name in tensors}, count=len(x))], dtype)(
        tensors
    )
    expected = torch.stack([exact.sinh(), 2 * (exact / 2).sinh() ** 2, exact])
    rounding = torch.finfo(dtype).eps
    torch.testing.assert_close(results.double(), expected, rtol=4 * rounding, atol=0, equal_nan=True)


def signed(x, results, count):
    for place in loop(count, step=LANES):
        values = (x + place).load(LANES)
        for row, value in enumerate([*sinh_and_cosh(values), asinh(values)]):
            (results + (count * row + place)).store(value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mixed", [False, True], ids=["sorted", "small beside large"])
def test_the_polynomials_for_small_numbers_are_as_accurate_as_the_general_formulas(dtype, mixed):
    sizes = torch.cat([torch.logspace(-12, math.log10(79), 500 * LANES), torch.linspace(0, 3, 500 * LANES)])
    x = torch.cat([sizes, -sizes]).to(dtype)
    x[0] = math.nan
    if mixed:
        x = x[torch.randperm(len(x))]
    tensors = {"x": x, "results": x.new_empty(3, len(x))}
    Pipeline([bind(signed, **{name: Buffer(name, dtype) for name in tensors}, count=len(x))], dtype)(tensors)
    expected = torch.stack([x.double().sinh(), x.double().cosh(), x.double().asinh()])
    rounding = torch.finfo(dtype).eps
    torch.testing.assert_close(
        tensors["results"].double(), expected, rtol=4 * rounding, atol=0, equal_nan=True
    )


def test_a_branch_on_a_traced_value_is_refused():
    def kernel(count):
        return bool(count > 0)

    with pytest.raises(TypeError, match="when"):
        Pipeline([bind(kernel, count=1)], torch.float32)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(compiler.CACHE_VARIABLE, str(tmp_path / "kernels"))
    compiler._announce.cache_clear()
    return tmp_path / "kernels"


def answer():
    return ctypes.CFUNCTYPE(ctypes.c_int64)(compiler.load_function(ANSWER, "answer"))()


def test_compiling_is_announced_and_cached(cache, capsys, monkeypatch):
    assert answer() == 42
    assert "Compiling" in capsys.readouterr().err
    compiler._announce.cache_clear()
    monkeypatch.setattr(compiler, "_compile", None)
    assert answer() == 42
    assert capsys.readouterr().err == ""


def test_code_for_another_processor_is_not_reused(cache, monkeypatch):
    answer()
    monkeypatch.setattr(compiler, "processor", lambda found=compiler.processor(): found._replace(features=""))  # noqa: B008
    answer()
    assert len(list(cache.iterdir())) == 2


def test_a_damaged_file_is_compiled_again(cache):
    answer()
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    assert answer() == 42
    assert path.read_bytes() == whole


def test_an_unwritable_home_works_and_so_does_its_remedy(cache, tmp_path, capsys, monkeypatch):
    # A file in the way stops root too, as permissions do not.
    (tmp_path / "home").touch()
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(tmp_path / "home"))
        patch.delenv("XDG_CACHE_HOME", raising=False)
        patch.delenv(compiler.CACHE_VARIABLE)
        assert answer() == 42
    assert f"Set {compiler.CACHE_VARIABLE}" in capsys.readouterr().err
    assert answer() == 42
    assert len(list(cache.iterdir())) == 1 and "cannot" not in capsys.readouterr().err


@pytest.mark.slow
def test_two_jobs_compile_at_once_and_a_third_finds_their_work(cache):
    program = """
import torch
from hypexp.nn import PoincareLinear
torch.manual_seed(0)
layer = PoincareLinear(3, 2)
layer(torch.ones(4, 3)).sum().backward()
print(layer.weight.grad.tolist())
"""

    def start():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", program], env=os.environ, **pipes)

    first, second = (job.communicate() for job in [start(), start()])
    third = start().communicate()
    assert first[0] == second[0] == third[0] != ""
    assert "Compiling" in first[1] + second[1] and third[1] == ""
    assert all(path.suffix == ".o" for path in cache.iterdir())
