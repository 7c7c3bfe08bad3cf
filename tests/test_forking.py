import os
import signal
import sys
from concurrent.futures import BrokenExecutor
from functools import partial

import pytest
import torch

from hypexp import forking

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(forking, "free_cores", lambda: 2)


def test_results_come_in_order_from_other_processes_with_one_thread_each():
    work = [lambda number=number: (number, os.getpid(), torch.get_num_threads()) for number in range(5)]
    numbers, processes, threads = zip(*forking.side_by_side(work), strict=True)
    assert numbers == (0, 1, 2, 3, 4) and os.getpid() not in processes and set(threads) == {1}


def test_an_error_reaches_the_caller_and_ends_the_other_copies():
    with pytest.raises(ZeroDivisionError):
        list(forking.side_by_side([partial(divmod, 1, 0), signal.pause]))


def test_a_killed_copy_is_not_waited_for():
    with pytest.raises(BrokenExecutor):
        list(forking.side_by_side([lambda: os.kill(os.getpid(), signal.SIGKILL), int]))
