"""Every kernel compiles for sm_90.

An operation's test file in this folder defines `launch_every_kernel()`, which runs its Triton backend
forward and backward in each variant that compiles differently.
"""

import pkgutil
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

import hypexp.kernels
from hypexp.kernels.backend import use_kernels
from tests.kernels.compiler import compile_for_sm90
from tests.kernels.harness import KERNEL_TYPE, recorded_launches

# A few spilled values stay in the cache. More means that a tile is too large for its warps.
MAX_SPILLED_BYTES = 256


@pytest.fixture(scope="module")
def launches():
    files = sorted(Path(__file__).parent.glob("test_*.py"))
    modules = [import_module(f"tests.kernels.{file.stem}") for file in files]
    with use_kernels("triton"), recorded_launches() as recorded:
        for module in modules:
            if hasattr(module, "launch_every_kernel"):
                module.launch_every_kernel()
    return recorded


def triton_functions():
    found = pkgutil.walk_packages(hypexp.kernels.__path__, "hypexp.kernels.")
    values = [value for module in found for value in vars(import_module(module.name)).values()]
    return {
        (value.fn.__module__, value.fn.__name__): value.fn for value in values if type(value) is KERNEL_TYPE
    }


def takes_float32(launch):
    return torch.float32 in tree_leaves((launch.args, launch.kwargs))


@pytest.mark.slow
def test_no_kernel_is_left_out(launches):
    functions = triton_functions()
    called = {name for function in functions.values() for name in function.__code__.co_names}
    kernels = {(module, name) for module, name in functions if name not in called}
    assert kernels
    assert kernels - {(launch.module, launch.name) for launch in launches} == set()


@pytest.mark.slow
def test_every_kernel_compiles_for_sm90_and_fits_in_registers(launches):
    usages = compile_for_sm90(launches)
    assert len(usages) == len(launches) > 0
    # Float64 doubles every value's size, and serves accuracy checks rather than speed.
    timed = [usage for usage, launch in zip(usages, launches, strict=True) if takes_float32(launch)]
    assert [usage for usage in timed if usage.spilled_bytes > MAX_SPILLED_BYTES] == []
