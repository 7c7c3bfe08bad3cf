"""The one place that chooses between an operation's plain backend and its fast backends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from hypexp.checks import one_of
from hypexp.errors import UserError

KERNELS = ("auto", "cpu", "triton", "torch")
_FAST_BACKENDS = {"cpu": "cpu", "cuda": "triton"}
_TRITON_INSTALLED = find_spec("triton") is not None
# Process-wide, not a context variable: autograd runs CUDA backward passes on threads of its own.
_choice = "auto"


@contextmanager
def use_kernels(choice: str) -> Iterator[None]:
    """Run the block with `cpu`, `triton` or `torch` kernels, or with `auto`, which chooses by the device."""
    global _choice
    one_of("kernels", choice, KERNELS)
    previous, _choice = _choice, choice
    try:
        yield
    finally:
        _choice = previous


def chosen_backend(device: torch.device) -> str:
    """Return the backend for `device`: "cpu", "triton" or "torch". A choice that cannot run is an error."""
    backend = _FAST_BACKENDS.get(device.type, "torch") if _choice == "auto" else _choice
    if backend == "cpu" and device.type != "cpu":
        raise UserError(f"kernels=cpu cannot run on {device.type}. Pass kernels=auto.")
    if backend == "triton" and device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise UserError("kernels=triton needs a CUDA device. Pass kernels=auto to run on the CPU.")
    if backend == "triton" and not _TRITON_INSTALLED:
        raise UserError(
            "The fused kernels need Triton, which is not installed. Install it, or pass kernels=torch."
        )
    return backend


def uses_triton(device: torch.device) -> bool:
    return chosen_backend(device) == "triton"
