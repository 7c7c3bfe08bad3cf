"""Compile recorded launches for sm_90 with no GPU. The interpreter accepts code that the compiler refuses."""

import json
import os
import pickle
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]
SHARED_MEMORY_BYTES = 227 * 1024


class Usage(NamedTuple):
    """What one thread of a kernel needs. Values that find no register are spilled to slow memory."""

    name: str
    registers: int
    spilled_bytes: int


def compile_for_sm90(launches):
    """Compile each launch in a process without the interpreter, and fail with the compiler's message.

    Returns a `Usage` for each launch.
    """
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    plain = pickle.dumps([tuple(launch) for launch in launches])
    command = [sys.executable, "-m", __name__]
    process = subprocess.run(command, cwd=REPOSITORY, input=plain, env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()[-6000:]
    return [Usage(*json.loads(line)) for line in process.stdout.splitlines()]


class Sm90Driver:
    """Enough of a driver to compile. Going through it specialises arguments as a real launch does."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", 90, 32)


def _compile(launches):
    import torch
    import triton
    from torch.utils._pytree import tree_map_only

    triton.runtime.driver.set_active(Sm90Driver())
    for module, name, *arguments in launches:
        args, kwargs = tree_map_only(torch.dtype, triton.MockTensor, arguments)
        compiled = getattr(import_module(module), name).warmup(*args, grid=(1,), **kwargs)
        assert compiled.asm["cubin"], f"{name} gave no machine code"
        assert compiled.metadata.shared <= SHARED_MEMORY_BYTES, f"{name} needs too much shared memory"
        print(json.dumps([name, *_registers_and_stack(compiled.asm["cubin"])]))


def _registers_and_stack(cubin):
    from triton import knobs

    with NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return map(int, re.search(r"REG:(\d+) STACK:(\d+)", listing).groups())


if __name__ == "__main__":
    _compile(pickle.load(sys.stdin.buffer))
