"""What only a new process can show: its peak resident memory, and what its first calls cost."""

import multiprocessing
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar
from unittest.mock import patch

T = TypeVar("T")


def in_new_process(function: Callable[[], T], **environment: str) -> T:
    context = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function).result()


def peak_resident_bytes() -> int:
    """Return Linux's count of the peak memory, since `getrusage` would start from the parent's."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
