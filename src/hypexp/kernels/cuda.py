"""What a job needs of a CUDA machine, and the cuDNN flags that it sets."""

import os
import re
import shutil
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import cycle
from pathlib import Path
from typing import Any

import torch

from hypexp.checks import require


def require_supported_gpu(device: torch.device) -> None:
    """Refuse a GPU that is older than all of PyTorch's machine code, before its first operation fails."""
    built_for = [int(number) for number in re.findall(r"_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(device)
    oldest = min(built_for, default=0)
    require(
        10 * major + minor >= oldest,
        f"The {torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, and this build of "
        f"PyTorch ({torch.__version__}) needs {oldest / 10:.1f} or more.\n"
        "Install a build for an older CUDA from pytorch.org/get-started, or pass device=cpu.",
    )


def run_on_streams(calls: Sequence[Callable[[], None]], streams: Sequence[torch.cuda.Stream]) -> None:
    """Deal independent calls out to any streams, so that a CUDA graph runs their kernels side by side."""
    if not streams:
        for call in calls:
            call()
        return
    main, used = torch.cuda.current_stream(), streams[: len(calls)]
    for stream in used:
        stream.wait_stream(main)
    for call, stream in zip(calls, cycle(used)):
        with torch.cuda.stream(stream):
            call()
    for stream in used:
        main.wait_stream(stream)


def missing_build_tool() -> str | None:
    """Name what the machine lacks for Triton to build its launchers in C, and the remedy."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return (
            f"Triton needs a C compiler, and there is no {' or '.join(compilers)}. "
            "Install one (on Debian or Ubuntu: apt install gcc), or name it in CC."
        )
    header = Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h")
    if not header.exists():
        return (
            f"Triton needs Python's headers, and there is no {header}. "
            f"Install them (on Debian or Ubuntu: apt install python{sysconfig.get_python_version()}-dev)."
        )
    return None


def use_tf32(enabled: bool | None) -> AbstractContextManager[None]:
    """Set whether float32 convolutions round their factors to ten bits. None keeps PyTorch's flags."""
    if enabled is None:
        return nullcontext()
    return _flag(torch.backends.cudnn.conv, "fp32_precision", "tf32" if enabled else "ieee")  # type: ignore[attr-defined]


@contextmanager
def flags_for_export() -> Iterator[None]:
    """Set aside the precision that `tf32` or a plugin has chosen, and put it back afterwards.

    torch.export reads cuDNN's older flag `allow_tf32`, which raises an error unless the newer ones agree.
    oneDNN may round float32 products to bfloat16, and the logits would then differ from a runtime's.
    """
    cudnn: Any = torch.backends.cudnn
    with (
        _flag(torch.backends.mkldnn, "enabled", False),
        _flag(cudnn.conv, "fp32_precision", "tf32"),
        _flag(cudnn.rnn, "fp32_precision", "tf32"),
    ):
        try:
            allowed = cudnn.allow_tf32
        except RuntimeError:  # It disagrees with those two.
            allowed = False
        cudnn.allow_tf32 = True
        try:
            yield
        finally:
            cudnn.allow_tf32 = allowed


def uses_tf32() -> bool:
    return bool(torch.backends.cudnn.conv.fp32_precision == "tf32")  # type: ignore[attr-defined]


def cudnn_benchmark() -> AbstractContextManager[None]:
    """Let cuDNN time its algorithms, unless runs must repeat: the winner can differ from run to run."""
    repeatable = torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    return nullcontext() if repeatable else _flag(torch.backends.cudnn, "benchmark", True)


@contextmanager
def _flag(owner: object, name: str, value: object) -> Iterator[None]:
    """Set one flag. `cudnn.flags` would reset all the others."""
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)
