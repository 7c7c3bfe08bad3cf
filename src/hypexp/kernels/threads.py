"""How PyTorch's threads wait between operations. This must be settled before PyTorch is imported."""

import os

# GNU OpenMP's default is 300,000 turns of a busy loop.
SPIN_COUNT = 1000


def sleep_when_idle() -> None:
    """Let a waiting thread give up its core, which the thread that it waits for may need.

    This holds for the whole process and its children, so it is for programs to call, and no layer does.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPIN_COUNT))
