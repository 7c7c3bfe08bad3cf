"""What only a new process can show: the cost of its first calls, and of a whole command."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar
from unittest.mock import patch

T = TypeVar("T")


def in_new_process(function: Callable[[], T], **environment: str) -> T:
    context = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function).result()


def run_hypexp(*words: str) -> None:
    """Run a command on one thread, in a folder that is deleted afterwards."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "hypexp", *words, f"hydra.run.dir={folder}"]
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
