"""Compare an operation's backends with the plain one in float64. Triton runs on CUDA, or else interpreted."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from hypexp.kernels.backend import use_kernels
from hypexp.kernels.cuda import use_tf32
from hypexp.kernels.simd import launch

triton = pytest.importorskip("triton")
from triton.runtime.interpreter import InterpretedFunction  # noqa: E402

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
KERNEL_TYPE = triton.JITFunction if DEVICE.type == "cuda" else InterpretedFunction


class Launch(NamedTuple):
    """Enough to compile a launch again in another process. Each tensor is replaced by its dtype."""

    module: str
    name: str
    args: tuple
    kwargs: dict


@contextmanager
def recorded_launches():
    """Yield a list that grows by one `Launch` for each kernel launched in the block."""
    launches = []
    run = KERNEL_TYPE.run

    def recording_run(kernel, *args, grid, warmup, **kwargs):
        described = tree_map_only(torch.Tensor, lambda tensor: tensor.dtype, (args, kwargs))
        launches.append(Launch(kernel.fn.__module__, kernel.fn.__name__, *described))
        return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)

    with patch.object(KERNEL_TYPE, "run", recording_run):
        yield launches


@contextmanager
def recorded_cpu_kernels():
    """Yield a list that grows by the name of each compiled CPU kernel that runs in the block."""
    names, run = [], launch.Pipeline.__call__

    def recording_run(job, buffers):
        names.extend(kernel.signature.function.__name__ for kernel in job.kernels)
        run(job, buffers)

    with patch.object(launch.Pipeline, "__call__", recording_run):
        yield names


def device_of(kernels):
    return torch.device("cpu") if kernels == "cpu" else DEVICE


@contextmanager
def nan_filled_buffers():
    """Make `torch.empty` and its kin return NaN, so that an element that no kernel wrote shows."""
    before = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warn_only)


def relative_error(actual, expected):
    """‖actual − expected‖/‖expected‖, or the plain norm of the difference if `expected` is all zero."""
    assert actual.shape == expected.shape
    actual, expected = actual.detach().double().cpu(), expected.detach().double().cpu()
    return float((actual - expected).norm() / (expected.norm() or 1.0))


def outputs_and_gradients(operation, inputs, kernels, dtype=None):
    """Run `operation(**inputs)` on copies, then backward from seeded gradients of all its outputs.

    The result's keys are "output" ("output 1", … for more) and "grad NAME" for each input that requires one.
    """

    def copy(tensor):
        floating = dtype if tensor.is_floating_point() else None
        return (
            tensor.detach().to(device_of(kernels), floating, copy=True).requires_grad_(tensor.requires_grad)
        )

    inputs = tree_map_only(torch.Tensor, copy, inputs)
    wanted = {name: value for name, value in inputs.items() if getattr(value, "requires_grad", False)}
    # cuDNN's convolutions default to TF32, whose rounding would drown the kernels' own.
    with use_kernels(kernels), use_tf32(False):
        outputs = [leaf for leaf in tree_leaves(operation(**inputs)) if isinstance(leaf, torch.Tensor)]
        results = {f"output {index}" if index else "output": output for index, output in enumerate(outputs)}
        if wanted:
            outputs = [output for output in outputs if output.requires_grad]
            gradients = _backward(outputs, list(wanted.values()))
            results |= {f"grad {name}": gradient for name, gradient in zip(wanted, gradients, strict=True)}
    return results


def _backward(outputs, inputs):
    generator = torch.Generator().manual_seed(0)
    # Values that bfloat16 holds exactly, so that every dtype receives the same gradient.
    incoming = [torch.randn(output.shape, generator=generator).bfloat16().to(output) for output in outputs]
    originals = [gradient.clone() for gradient in incoming]
    gradients = torch.autograd.grad(outputs, inputs, incoming)
    assert all(map(torch.equal, incoming, originals)), "the backward pass overwrote its incoming gradient"
    return gradients


def assert_backends_agree(operation, inputs, tolerance, kernels="triton", dtype=None):
    """Check a backend, in the inputs' own dtypes or in `dtype`, against the plain backend in float64.

    `operation(**inputs)` must choose its backend through `kernels.backend`. `tolerance` bounds the relative
    error of each output and gradient. Returns the errors by name.
    """
    expected = outputs_and_gradients(operation, inputs, "torch", torch.float64)
    with nan_filled_buffers(), recorded_launches() as launches, recorded_cpu_kernels() as compiled:
        actual = outputs_and_gradients(operation, inputs, kernels, dtype)
    assert (bool(launches), bool(compiled)) == (kernels == "triton", kernels == "cpu"), "another backend ran"
    errors = {name: relative_error(actual[name], expected[name]) for name in expected}
    assert all(error <= tolerance for error in errors.values()), f"past {tolerance}: {errors}"
    return errors
