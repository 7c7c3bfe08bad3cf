"""The GPU that these tests run on: the machine's own if it has one, and otherwise a simulated one."""

from contextlib import contextmanager, nullcontext

import pytest
import torch

from tests.cuda import simulation

IS_REAL = torch.cuda.is_available()


def a_gpu(run_kernels=True):
    """Return a context in which `cuda` is a device. See `simulated_cuda` for `run_kernels`."""
    pytest.importorskip("triton")
    return nullcontext() if IS_REAL else simulation.simulated_cuda(run_kernels)


@contextmanager
def no_waiting():
    """Fail wherever the host would wait for the GPU."""
    if not IS_REAL:
        with simulation.no_waiting():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
