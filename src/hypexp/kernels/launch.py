"""Launch Triton kernels, or compile all that a step needs side by side."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from subprocess import CalledProcessError
from typing import Any

import torch

from hypexp.errors import UserError
from hypexp.kernels.cuda import missing_build_tool

_compile_only = False


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **kwargs: Any) -> None:
    try:
        kernel.run(*args, grid=grid, warmup=_compile_only, **kwargs)
    except (CalledProcessError, FileNotFoundError, RuntimeError) as error:
        if missing := missing_build_tool():
            raise UserError(f"{missing}\nOr pass kernels=torch to run without Triton.") from error
        raise


def precompile(step: Callable[[], object]) -> None:
    """Call `step` with each `launch` replaced by a compilation on another thread, and wait for them all.

    A network needs dozens of kernels, and its first real step would compile them one by one. Since none
    runs here, `step` computes rubbish: give it a copy of the model.
    """
    global _compile_only
    from triton import AsyncCompileMode

    _compile_only = True
    try:
        # The mode belongs to this thread, so the backward pass must stay on it.
        with (
            ThreadPoolExecutor() as pool,
            AsyncCompileMode(pool),
            torch.autograd.set_multithreading_enabled(False),
        ):
            step()
    finally:
        _compile_only = False
