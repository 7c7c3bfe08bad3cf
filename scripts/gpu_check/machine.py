"""Refuses a machine on which the check cannot run, and describes one on which it can."""

import platform
import subprocess
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

# What the parts import, beyond PyTorch's own needs.
MODULES = (
    "torch", "torchvision", "triton", "pytest", "hydra", "omegaconf", "hypll", "torchattacks", "platformdirs",
    "python_calamine", "llvmlite", "matplotlib", "pandas", "pyarrow", "rich", "sklearn", "yaml",
)  # fmt: skip
_SECONDS_TO_ANSWER = 10


def require_packages() -> None:
    if missing := [name for name in MODULES if find_spec(name) is None]:
        raise SystemExit(
            f"This Python lacks {', '.join(missing)}, and the check downloads nothing.\n"
            "With a network, run `make develop` first. Without one, see docs/performance.md#check-a-gpu."
        )


def require_gpu() -> None:
    import torch

    from hypexp.check.gpu import gpu_fault

    if fault := gpu_fault():
        raise SystemExit(f"PyTorch cannot use this machine's GPU. {fault}")
    if not torch.cuda.is_available():
        raise SystemExit(
            "This check needs a CUDA GPU, and PyTorch sees none.\n"
            "To try it on the CPU at a tiny size, run: make gpu-check ARGS=--on-cpu"
        )


def describe(repository: Path) -> dict[str, str]:
    """Return the facts that a report needs. They do not include the user's or the machine's name."""
    import torch
    import triton

    gpu = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    return {
        "GPU, memory and driver": _output_of(gpu, repository),
        "Python": platform.python_version(),
        "PyTorch": torch.__version__,
        "Triton": triton.__version__,
        "System": platform.platform(),
        "Commit": _output_of(["git", "describe", "--always", "--dirty"], repository),
    }


def _output_of(command: list[str], folder: Path) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True, timeout=_SECONDS_TO_ANSWER
        )
        return "; ".join(done.stdout.splitlines())
    return "unknown"
