"""Spreads small pieces of work over the processor's cores, in copies of this process.

A copy starts at once, with every library, plugin and pretrained network that this process has loaded. A new
process would need longer for those than for its work.
"""

import ctypes
import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")
_PR_SET_PDEATHSIG = 1

# What the copies are to do. They inherit it, so it need not be pickled.
_work: Sequence[Callable[[], Any]] = ()


def free_cores() -> int:
    """Return how many copies may run: one for each of PyTorch's threads, where forking is safe."""
    return torch.get_num_threads() if sys.platform == "linux" and not torch.cuda.is_initialized() else 1


def side_by_side(work: Sequence[Callable[[], T]]) -> Iterator[T]:
    """Call each function on one thread, and yield their results in order.

    If a copy is killed, this raises `concurrent.futures.BrokenExecutor`.
    """
    global _work
    copies = min(free_cores(), len(work))
    if copies < 2:
        yield from (piece() for piece in work)
        return
    _work, others = work, multiprocessing.active_children()
    with ProcessPoolExecutor(copies, multiprocessing.get_context("fork"), _start_copy) as pool:
        try:
            yield from pool.map(_do, range(len(work)))
        except BaseException:
            for copy in {*multiprocessing.active_children()} - {*others}:
                copy.kill()
            raise
        finally:
            _work = ()


def _start_copy() -> None:
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its copies.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # So does its own death.


def _do(index: int) -> Any:
    return _work[index]()
